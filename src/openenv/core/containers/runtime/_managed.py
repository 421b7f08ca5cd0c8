"""The life cycle that the built-in providers share: start, wait, list the live, and remove."""

from __future__ import annotations

import atexit
import os
import secrets
import threading
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from openenv._hints import unknown_name
from openenv.core.containers.failures import LOG_LINES, why_it_ended, with_log
from openenv.core.containers.healthcheck import healthy
from openenv.core.containers.labels import GROUP_LABEL, OWNER_LABEL, current_owner
from openenv.core.containers.runtime._options import Options
from openenv.core.containers.runtime.base import ContainerProvider, Provider, RuntimeProvider
from openenv.errors import OpenEnvError, ProviderError

STOP_GRACE_S = 5
_SHARED_OPTIONS = ("replicas", "cpu_limit", "memory_limit")
_ENDPOINTS_FRESH_S = 0.5


class NotReady(ProviderError, TimeoutError):
    """Also a ``TimeoutError``, which is what code written for OpenEnv catches."""


@dataclass(frozen=True)
class Replica:
    """One server as its engine sees it."""

    name: str
    url: str | None = None
    failure: str | None = None
    """Why it ended or cannot start, and what to do about it."""
    status: str = "it is starting"


class ManagedProvider(Provider):
    """The base of the built-in providers. A subclass creates, lists and removes replicas.

    Args:
        replicas: How many servers to run, from 1 to 1024.
        cpu_limit: Cores for each, such as ``2``, ``0.5`` or ``"500m"``.
        memory_limit: Memory for each, in bytes or such as ``"512m"`` or ``"2Gi"``.
        env_vars: Environment variables for the servers.
        start_timeout_s: The most seconds that a start may take.

    Raises:
        ProviderError: An option is not valid.
    """

    _engine: str
    _own_options: tuple[str, ...] = ()
    _poll_s = 0.1
    _checks_directly = True

    def __init__(
        self,
        *,
        replicas: int = 1,
        cpu_limit: float | str | None = None,
        memory_limit: int | str | None = None,
        env_vars: Mapping[str, Any] | None = None,
        start_timeout_s: float = 300.0,
    ) -> None:
        self._defaults = self._options = Options().updated(
            replicas, cpu_limit, memory_limit, env_vars
        )
        self._start_timeout_s = start_timeout_s
        self._group = ""
        self._owner_pid: int | None = None
        self._lock = threading.RLock()
        self._live: list[str] = []
        self._ended: list[Replica] = []
        self._listed_at = 0.0

    @abstractmethod
    def _create(self, subject: str, **own_options: Any) -> None:
        """Ask the engine for ``self._options.replicas`` servers of an image or a target."""

    @abstractmethod
    def _replicas(self) -> list[Replica]:
        """List the replicas that exist now, in a stable order."""

    @abstractmethod
    def _log(self, replica: Replica) -> str:
        """Return the end of a replica's output."""

    @abstractmethod
    def _remove(self) -> None:
        """Remove whatever ``_create`` made, and return once it is gone."""

    def _revive(self, replica: Replica) -> None:
        """Start again a replica that has a ``failure``, unless its engine does that by itself."""

    def revive(self) -> float:
        """Start again the replicas that have ended, and return ``start_timeout_s``.

        Raises:
            ProviderError: A replica cannot be started again.
        """
        with self._lock:
            if self._owner_pid != os.getpid():
                return 0.0
            self.endpoints()
            ended, self._ended = self._ended, []
            with self._as_provider_error("start the server again"):
                for replica in ended:
                    self._revive(replica)
            return self._start_timeout_s

    def endpoints(self) -> list[str]:
        """Return one URL for each live replica."""
        with self._lock:
            stale = time.monotonic() - self._listed_at > _ENDPOINTS_FRESH_S
            # A forked child must not talk over its parent's connection to the engine.
            if stale and self._owner_pid == os.getpid():
                # Servers outlive an engine's API that is briefly down, so keep the last answer.
                with suppress(Exception):
                    self._refresh()
            return list(self._live)

    def logs(self) -> list[str]:
        """Return the last lines that each replica printed, a dead one's too.

        Raises:
            ProviderError: The provider is not running, or its engine did not answer.
        """
        with self._lock, self._as_provider_error("read the logs"):
            return ["\n".join(self._last_lines(replica)) for replica in self._refresh()]

    def _start(
        self,
        subject: str,
        port: int | None,
        env_vars: Mapping[str, Any] | None,
        kwargs: Mapping[str, Any],
    ) -> str:
        known = _SHARED_OPTIONS + self._own_options
        for name in kwargs.keys() - known:
            # OpenEnv's providers ignore these, so refusing would break scripts written for them.
            warnings.warn(f"Ignored: {unknown_name('option', name, known)}", stacklevel=3)
        with self._lock:
            if self._owner_pid is not None:
                raise ProviderError(f"This {type(self).__name__} is already running.")
            shared = {name: kwargs.get(name) for name in _SHARED_OPTIONS}
            self._options = self._defaults.updated(env_vars=env_vars, port=port, **shared)
            self.token = self._options.env_vars.get("OPENENV_TOKEN") or None
            self._group = f"openenv-{secrets.token_hex(5)}"
            self._owner_pid = os.getpid()
        atexit.register(self._stop)
        with self._removing_on_failure():
            with self._lock:
                self._create(subject, **{n: kwargs[n] for n in self._own_options if n in kwargs})
            # Registered again, so as to run before the exit handlers of the engine's client.
            atexit.unregister(self._stop)
            atexit.register(self._stop)
            return self._await_replicas(self._start_timeout_s, lambda url: True)[0]

    def _wait(self, timeout_s: float | None) -> None:
        with self._removing_on_failure():
            self._await_replicas(
                self._start_timeout_s if timeout_s is None else timeout_s,
                lambda url: healthy(urlsplit(url).netloc),
            )

    def _stop(self) -> None:
        with self._lock:
            if self._owner_pid != os.getpid():
                return
            self._live = []
            with self._as_provider_error("remove its servers (`openenv clean` tries again)"):
                self._remove()
            self._owner_pid = None
            atexit.unregister(self._stop)

    def _require_token(self) -> None:
        """Call this before listening beyond loopback."""
        self.token = self.token or secrets.token_urlsafe(32)
        variables = {**self._options.env_vars, "OPENENV_TOKEN": self.token}
        self._options = replace(self._options, env_vars=variables)

    def _labels(self) -> dict[str, str]:
        return {OWNER_LABEL: current_owner(), GROUP_LABEL: self._group}

    def _refresh(self) -> list[Replica]:
        with self._lock:
            if self._owner_pid is None:
                raise ProviderError(f"This {type(self).__name__} is not running.")
            replicas = self._replicas()
            self._live = [r.url for r in replicas if r.url and not r.failure]
            self._ended = [r for r in replicas if r.failure]
            self._listed_at = time.monotonic()
            return replicas

    def _await_replicas(self, timeout_s: float, accept: Callable[[str], bool]) -> list[str]:
        deadline = time.monotonic() + timeout_s
        accepted: set[str] = set()
        while True:
            replicas = self._refresh()
            for replica in replicas:
                if replica.failure:
                    raise ProviderError(why_it_ended(replica.failure, self._last_lines(replica)))
                if replica.url and replica.url not in accepted and accept(replica.url):
                    accepted.add(replica.url)
            ready = [r.url for r in replicas if r.url and r.url in accepted]
            if len(ready) >= self._options.replicas:
                return ready
            if time.monotonic() > deadline:
                late = next((r for r in replicas if r.url not in accepted), None)
                raise NotReady(f"The server was not ready after {timeout_s:g} s: {self._why(late)}")
            time.sleep(self._poll_s)

    def _why(self, late: Replica | None) -> str:
        if late is None:
            return f"{self._engine} has not created every replica."
        cause = late.status.rstrip(".")
        if late.url:
            cause = f"nothing answers at {late.url}/health. Check the address that it listens on"
        return with_log(
            f"{cause}. If it is only slow, raise start_timeout_s.", self._last_lines(late)
        )

    def _last_lines(self, replica: Replica) -> list[str]:
        with suppress(Exception):  # The failure itself matters more than a missing log.
            return self._log(replica).splitlines()[-LOG_LINES:]
        return []

    @contextmanager
    def _removing_on_failure(self) -> Iterator[None]:
        try:
            with self._as_provider_error("start the server"):
                yield
        except BaseException as failure:
            try:
                self._stop()
            except ProviderError as second_failure:
                failure.add_note(str(second_failure))
            raise

    @contextmanager
    def _as_provider_error(self, action: str) -> Iterator[None]:
        try:
            yield
        except ProviderError:
            raise
        except OpenEnvError as error:
            raise ProviderError(str(error)) from error
        except Exception as error:
            message = f"{self._engine} could not {action}: {self._explain(error)}"
            raise ProviderError(message) from error

    def _explain(self, error: Exception) -> str:
        return str(error) or type(error).__name__


class ManagedContainers(ManagedProvider, ContainerProvider):
    """The public methods of the built-in container providers."""

    def start_container(
        self,
        image: str,
        port: int | None = None,
        env_vars: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> str:
        """Start the replicas.

        Args:
            image: The image's name.
            port: The first replica's port. The next ones count up from it. The default is any free
                ones.
            env_vars: Environment variables for the servers, added to the constructor's.
            **kwargs: ``replicas``, ``cpu_limit``, ``memory_limit`` and the provider's own options,
                which override the constructor's. Any other gives a warning.

        Returns:
            The first replica's URL.

        Raises:
            ProviderError: It is already running, an option is not valid, or a replica did not
                start. What this call started is removed.
        """
        return self._start(image, port, env_vars, kwargs)

    def wait_for_ready(self, base_url: str, timeout_s: float | None = None) -> None:
        """Wait until every replica answers ``/health``.

        Args:
            base_url: Unused, since every replica is checked.
            timeout_s: The most seconds to wait. The default is ``start_timeout_s``.

        Raises:
            ProviderError: A replica ended or was late, and all were removed. If it was late, the
                error is also a ``TimeoutError``.
        """
        self._wait(timeout_s)

    def stop_container(self) -> None:
        """Remove the replicas. Safe to repeat.

        Raises:
            ProviderError: The engine could not remove them.
        """
        self._stop()


class ManagedRuntime(ManagedProvider, RuntimeProvider):
    """The public methods of the built-in runtime providers."""

    def __init__(self, target: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._target = target

    @property
    def base_url(self) -> str:
        """The first live replica's URL."""
        if not (urls := self.endpoints()):
            raise ProviderError(f"This {type(self).__name__} is not running.")
        return urls[0]

    def start(
        self, port: int | None = None, env_vars: dict[str, str] | None = None, **kwargs: Any
    ) -> str:
        """Start the replicas.

        Args:
            port: The first replica's port. The next ones count up from it. The default is any free
                ones.
            env_vars: Environment variables for the servers, added to the constructor's.
            **kwargs: ``replicas``, ``cpu_limit``, ``memory_limit`` and the provider's own options,
                which override the constructor's. Any other gives a warning.

        Returns:
            The first replica's URL.

        Raises:
            ProviderError: It is already running, an option is not valid, or a replica did not
                start. What this call started is removed.
        """
        if not (target := self._target or self.default_target):
            raise ProviderError(
                f"{type(self).__name__} runs code, not an image, and this client has no "
                "openenv.yaml beside it. Give the provider the environment's folder or name."
            )
        return self._start(os.fspath(target), port, env_vars, kwargs)

    def wait_for_ready(self, timeout_s: float | None = None) -> None:
        """Wait until every replica answers ``/health``.

        Args:
            timeout_s: The most seconds to wait. The default is ``start_timeout_s``.

        Raises:
            ProviderError: A replica ended or was late, and all were removed. If it was late, the
                error is also a ``TimeoutError``.
        """
        self._wait(timeout_s)

    def stop(self) -> None:
        """End the replicas. Safe to repeat.

        Raises:
            ProviderError: They could not be ended.
        """
        self._stop()
