"""Waits on sockets, with no limit on the size of their descriptors."""

from __future__ import annotations

import os
import select
import socket
import sys
import time
from collections.abc import Iterable
from time import monotonic
from typing import Generic, TypeVar

KeyT = TypeVar("KeyT")


def _poller(wanted: Iterable[tuple[socket.socket, bool]]) -> select.poll:
    poller = select.poll()
    for sock, write in wanted:
        poller.register(sock, select.POLLOUT if write else select.POLLIN)
    return poller


def _milliseconds(timeout: float | None) -> float | None:
    # poll takes at most a 32-bit count. Callers wait again after a timeout.
    return None if timeout is None else min(max(timeout, 0), 86_400) * 1000


def ready(wanted: Iterable[tuple[socket.socket, bool]], timeout: float | None) -> list[int]:
    """Return the descriptors that can be read, or written where the flag is true."""
    if hasattr(select, "poll"):
        return [descriptor for descriptor, _ in _poller(wanted).poll(_milliseconds(timeout))]
    pairs = list(wanted)
    readers = [sock for sock, write in pairs if not write]
    writers = [sock for sock, write in pairs if write]
    found = select.select(readers, writers, [], None if timeout is None else max(timeout, 0))
    return [sock.fileno() for group in found for sock in group]


class Watchlist(Generic[KeyT]):
    """Sockets to wait on again and again, each under a key."""

    def __init__(self) -> None:
        self._poller = select.poll() if hasattr(select, "poll") else None
        self._watched: dict[KeyT, tuple[int, socket.socket, bool]] = {}
        self._keys: dict[int, KeyT] = {}

    def add(self, key: KeyT, sock: socket.socket, write: bool) -> None:
        descriptor = sock.fileno()
        self._watched[key], self._keys[descriptor] = (descriptor, sock, write), key
        if self._poller is not None:
            self._poller.register(descriptor, select.POLLOUT if write else select.POLLIN)

    def discard(self, key: KeyT) -> None:
        if watched := self._watched.pop(key, None):
            del self._keys[watched[0]]
            if self._poller is not None:
                self._poller.unregister(watched[0])

    def ready(self, timeout: float) -> list[KeyT]:
        if self._poller is not None:
            return [self._keys[found] for found, _ in self._poller.poll(_milliseconds(timeout))]
        wanted = [(sock, write) for _, sock, write in self._watched.values()]
        if not wanted:  # Windows's select refuses to wait on nothing.
            time.sleep(min(timeout, 1))
            return []
        return [self._keys[found] for found in ready(wanted, min(timeout, 86_400))]


class Waiter:
    """Waits like ``ready``, but stays awake while what it waits for keeps coming quickly.

    Waking a sleeping core can cost more than a whole step. Between looks it gives way to any
    other process, and after one slow wait it sleeps again until a quick one has been seen.
    """

    def __init__(self, quick_seconds: float) -> None:
        self._quick = quick_seconds if _may_spin() else 0.0
        self._was_quick = False

    def ready(
        self, wanted: Iterable[tuple[socket.socket, bool]], timeout: float | None
    ) -> list[int]:
        if not self._quick:
            return ready(wanted, timeout)
        poller = _poller(wanted)
        until = monotonic() + self._quick
        if self._was_quick:
            while monotonic() < until:
                if events := poller.poll(0):
                    return [descriptor for descriptor, _ in events]
                os.sched_yield()
        events = poller.poll(_milliseconds(timeout))
        self._was_quick = monotonic() < until
        return [descriptor for descriptor, _ in events]


def _may_spin() -> bool:
    if sys.platform != "linux" or os.environ.get("OPENENV_SPIN", "").lower() in ("0", "false"):
        return False
    return len(os.sched_getaffinity(0)) > 1


def tune(sock: socket.socket) -> None:
    """Send small messages at once, and let the kernel notice a peer that has vanished."""
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
