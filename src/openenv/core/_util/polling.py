"""Waits on sockets, with no limit on the size of their descriptors."""

from __future__ import annotations

import os
import select
import socket
import sys
import time
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Generic, TypeAlias, TypeVar

KeyT = TypeVar("KeyT")
#: Sockets to wait on, each to be written if its flag is true and otherwise read.
Wanted: TypeAlias = Sequence[tuple[socket.socket, bool]]

_HAS_POLL = hasattr(select, "poll")


def _poller(wanted: Wanted) -> select.poll:
    poller = select.poll()
    for sock, write in wanted:
        poller.register(sock, select.POLLOUT if write else select.POLLIN)
    return poller


def reader_poll(sock: socket.socket) -> Callable[[float], object] | None:
    """Return what waits so many milliseconds for ``sock`` to be readable, if there is a poll."""
    return _poller(((sock, False),)).poll if _HAS_POLL else None


def _milliseconds(timeout: float | None) -> float | None:
    # poll takes at most a 32-bit count. Callers wait again after a timeout.
    return None if timeout is None else min(max(timeout, 0), 86_400) * 1000


def ready(wanted: Wanted, timeout: float | None) -> list[int]:
    """Return the descriptors that can be read or written, as wanted."""
    if _HAS_POLL:
        return [descriptor for descriptor, _ in _poller(wanted).poll(_milliseconds(timeout))]
    readers = [sock for sock, write in wanted if not write]
    writers = [sock for sock, write in wanted if write]
    found = select.select(readers, writers, [], None if timeout is None else max(timeout, 0))
    return [sock.fileno() for group in found for sock in group]


class Watchlist(Generic[KeyT]):
    """Sockets to wait on again and again, each under a key."""

    def __init__(self) -> None:
        self._poller = select.poll() if _HAS_POLL else None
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
    """Waits on the same sockets time after time, awake while messages keep coming quickly.

    Waking a sleeping core can cost more than a whole step. Between looks it gives way to any
    other process. After one slow wait it sleeps until two quick ones have come in a row, since
    among many workers one is quick by chance. It serves one thread.
    """

    def __init__(self, quick_seconds: float) -> None:
        self._quick = quick_seconds if _may_spin() else 0.0
        self._quick_waits = 0
        self._wanted: Wanted = ()
        self._poll = _poller(()).poll if _HAS_POLL else None

    def first_ready(self, wanted: Wanted, timeout: float | None) -> int | None:
        """Return the first descriptor, in the order given, that ``ready`` would."""
        poll = self._poll
        if poll is None:
            found = ready(wanted, timeout)
            return next((sock.fileno() for sock, _ in wanted if sock.fileno() in found), None)
        if wanted is not self._wanted:
            if wanted != self._wanted:
                poll = self._poll = _poller(wanted).poll
            self._wanted = wanted
        until = monotonic() + self._quick
        while self._quick_waits > 1 and monotonic() < until:
            if events := poll(0) or poll(0) or poll(0):  # Giving way takes longer than a look.
                return events[0][0]
            os.sched_yield()
        events = poll(None if timeout is None else _milliseconds(timeout))
        self._quick_waits = self._quick_waits + 1 if monotonic() < until else 0
        return events[0][0] if events else None


def _may_spin() -> bool:
    if sys.platform != "linux" or os.environ.get("OPENENV_SPIN", "").lower() in ("0", "false"):
        return False
    return len(os.sched_getaffinity(0)) > 1


def tune(sock: socket.socket) -> None:
    """Send small messages at once, and let the kernel notice a peer that has vanished."""
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        # TCP's buffer grows to this by itself. The kernel gives as much as it allows.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # TCP_KEEPALIVE is macOS's name for TCP_KEEPIDLE.
    timing = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
    for name, value in timing.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
