"""The interface between a client and whatever starts its server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self


class Provider(ABC):
    """What both kinds of provider share. Subclasses need not call ``super().__init__``."""

    token: str | None = None
    """The token that the started servers ask for, if any."""

    _launched_url: str | None = None

    def endpoints(self) -> list[str]:
        """Return one URL for each live replica. Override it to run more than one."""
        return [self._launched_url] if self._launched_url else []

    @abstractmethod
    def close(self) -> None:
        """Remove everything that was started. Safe to repeat."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class ContainerProvider(Provider):
    """Runs an image."""

    @abstractmethod
    def start_container(
        self,
        image: str,
        port: int | None = None,
        env_vars: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> str:
        """Start ``image`` and return a server's URL. ``port`` is the one that clients use."""

    @abstractmethod
    def wait_for_ready(self, base_url: str, timeout_s: float = 30.0) -> None:
        """Return once the servers answer ``/health``, or raise."""

    @abstractmethod
    def stop_container(self) -> None:
        """Remove what ``start_container`` started, even if it failed halfway."""

    def close(self) -> None:
        self.stop_container()


class RuntimeProvider(Provider):
    """Runs an environment's code, with no image."""

    default_target: str | Path | None = None
    """The environment of the client that is starting this provider, for when it was given none."""

    @abstractmethod
    def start(
        self, port: int | None = None, env_vars: dict[str, str] | None = None, **kwargs: Any
    ) -> str:
        """Start the environment's server and return its URL."""

    @abstractmethod
    def wait_for_ready(self, timeout_s: float = 30.0) -> None:
        """Return once the servers answer ``/health``, or raise."""

    @abstractmethod
    def stop(self) -> None:
        """Remove what ``start`` started, even if it failed halfway."""

    def close(self) -> None:
        self.stop()
