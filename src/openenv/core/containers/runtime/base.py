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

    def revive(self) -> float:
        """Start again the replicas that have ended, without waiting. A recovering client calls it.

        Returns:
            The most seconds that a replica may take to come back, at any address. 0 if none will.

        Raises:
            ProviderError: A replica cannot be started again.
        """
        return 0.0

    @abstractmethod
    def close(self) -> None:
        """Remove everything that was started. Safe to repeat."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def set_launched_url(provider: Provider, url: str | None) -> None:
    """Set what the default ``endpoints`` returns, for a provider that does not list its own."""
    provider._launched_url = url


def is_direct(provider: object) -> bool:
    """Whether its servers are checked without a proxy, and so are known to need none."""
    return getattr(provider, "_checks_directly", False)


class ContainerProvider(Provider):
    """Runs an image. Subclass it to support another container engine."""

    @abstractmethod
    def start_container(
        self,
        image: str,
        port: int | None = None,
        env_vars: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> str:
        """Start servers from an image.

        Args:
            image: The image's name.
            port: The port that clients use. The default is any free one.
            env_vars: Environment variables for the servers.
            **kwargs: The provider's own options.

        Returns:
            A server's URL.
        """

    @abstractmethod
    def wait_for_ready(self, base_url: str, timeout_s: float = 30.0) -> None:
        """Return once the servers answer ``/health``, or raise.

        Args:
            base_url: What ``start_container`` returned.
            timeout_s: The most seconds to wait.
        """

    @abstractmethod
    def stop_container(self) -> None:
        """Remove what ``start_container`` started, even if it failed halfway."""

    def close(self) -> None:
        """Call ``stop_container``. Leaving a ``with`` block does this."""
        self.stop_container()


class RuntimeProvider(Provider):
    """Runs an environment's code, with no image. Subclass it to start servers another way."""

    default_target: str | Path | None = None
    """The environment of the client that is starting this provider, for when it was given none."""

    @abstractmethod
    def start(
        self, port: int | None = None, env_vars: dict[str, str] | None = None, **kwargs: Any
    ) -> str:
        """Start the environment's server.

        Args:
            port: The port that clients use. The default is any free one.
            env_vars: Environment variables for the servers.
            **kwargs: The provider's own options.

        Returns:
            A server's URL.
        """

    @abstractmethod
    def wait_for_ready(self, timeout_s: float = 30.0) -> None:
        """Return once the servers answer ``/health``, or raise.

        Args:
            timeout_s: The most seconds to wait.
        """

    @abstractmethod
    def stop(self) -> None:
        """Remove what ``start`` started, even if it failed halfway."""

    def close(self) -> None:
        """Call ``stop``. Leaving a ``with`` block does this."""
        self.stop()
