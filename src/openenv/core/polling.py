"""Waits on sockets, with no limit on the size of their descriptors."""

from __future__ import annotations

import select
import socket
from collections.abc import Iterable


def ready(wanted: Iterable[tuple[socket.socket, bool]], timeout: float | None) -> list[int]:
    """Return the descriptors that can be read, or written where the flag is true."""
    if hasattr(select, "poll"):
        poller = select.poll()
        for sock, write in wanted:
            poller.register(sock, select.POLLOUT if write else select.POLLIN)
        # poll takes at most a 32-bit count of milliseconds. Callers wait again after a timeout.
        wait = None if timeout is None else min(max(timeout, 0), 86_400) * 1000
        return [descriptor for descriptor, _ in poller.poll(wait)]
    pairs = list(wanted)
    readers = [sock for sock, write in pairs if not write]
    writers = [sock for sock, write in pairs if write]
    found = select.select(readers, writers, [], None if timeout is None else max(timeout, 0))
    return [sock.fileno() for group in found for sock in group]


def tune(sock: socket.socket) -> None:
    """Send small messages at once, and let the kernel notice a peer that has vanished."""
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
