"""Keeps a provider's servers up for as long as some client uses them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from openenv.core.containers.launch import launch, release
from openenv.core.containers.runtime.base import Provider
from openenv.errors import ConnectionFailed


def _release_if_ours(provider: Provider, pid: int) -> None:
    if os.getpid() == pid:  # A forked child must not stop its parent's servers.
        release(provider)


class Lease:
    """Counts the clients of a provider's servers, and stops them when the last one leaves."""

    def __init__(
        self, provider: Provider, started: bool, arguments: Mapping[str, Any] | None = None
    ) -> None:
        """A provider that has not ``started`` is launched with ``arguments`` on first use."""
        self._provider = provider
        self._arguments = arguments or {}
        self._holders = 0
        self._sessions = 0
        self._mutex = threading.RLock()
        self._ended = False
        self._release: Callable[[], object] | None = None
        if started:
            self._arrange_release()

    @property
    def token(self) -> str | None:
        variables = self._arguments.get("env_vars") or {}
        token: str | None = variables.get("OPENENV_TOKEN") or getattr(self._provider, "token", None)
        return token

    def start(self) -> str:
        url = launch(self._provider, **self._arguments)
        self._arrange_release()
        return url

    def hold(self, client: object) -> Callable[[], object]:
        """Count a client until it is collected, or calls what this returns."""
        with self._mutex:
            self._holders += 1
        return weakref.finalize(client, self._leave)

    def _leave(self) -> None:
        with self._mutex:
            self._holders -= 1
            if self._holders == 0:
                self.end()

    def end(self) -> None:
        with self._mutex:
            self._ended = True
            if self._release is not None:
                self._release()

    def urls(self) -> Sequence[str]:
        """Return the live replicas, starting from a different one each time."""
        with self._mutex:
            if self._ended:
                raise ConnectionFailed("This client's server stopped when the client was closed.")
            if self._release is None:
                self.start()
            turn, self._sessions = self._sessions, self._sessions + 1
        urls = self._provider.endpoints()
        first = turn % max(1, len(urls))
        return urls[first:] + urls[:first]

    def revive(self) -> float:
        """Have ended replicas started again, and return the most seconds that this may take."""
        with self._mutex:
            return 0.0 if self._ended or self._release is None else self._provider.revive()

    def _arrange_release(self) -> None:
        # Also runs at exit, so that a client nobody closed leaves nothing behind.
        self._release = weakref.finalize(self, _release_if_ours, self._provider, os.getpid())
