"""A Unix socket beside a server's port, for clients on the same Linux machine.

A message through it costs less than one through TCP's loopback. Its name is abstract, so it belongs
to the same network namespace as the port, and goes when its process does.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys

from openenv.core._util.addresses import is_loopback

_PREFIX = b"\0openenv "
#: What SO_PEERCRED gives: a process, its user and its group.
_PEER = struct.Struct("iII")
#: Inside a user namespace, every user from outside it has this number.
_NOBODY = 65534


def _name(host: str, port: int) -> bytes:
    return _PREFIX + f"{host} {port}".encode()


def address_of(name: bytes) -> tuple[str, int]:
    """Return the host and the port that the socket of this name stands beside."""
    host, port = name.removeprefix(_PREFIX).decode().split()
    return host, int(port)


def is_own_users(sock: socket.socket) -> bool:
    """Whether the other end of a Unix socket belongs to this process's user."""
    peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    return bool(_PEER.unpack(peer)[1] == os.geteuid() != _NOBODY)


def listen_beside(listener: socket.socket) -> list[socket.socket]:
    """Return the socket that goes with a TCP listener, if it can have one."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if sys.platform == "linux" and is_loopback(host):
        with contextlib.suppress(OSError):
            return [socket.create_server(_name(host, port), family=socket.AF_UNIX)]
    return []


def prefer(tcp: socket.socket) -> socket.socket:
    """Return a link to the socket beside the port that ``tcp`` has reached, or else ``tcp``."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as unwanted:
        host, port = tcp.getpeername()[:2]
        if sys.platform == "linux" and is_loopback(host):
            unix = unwanted.enter_context(socket.socket(socket.AF_UNIX))
            unix.setblocking(False)  # With a full backlog, it then fails at once.
            unix.connect(_name(host, port))
            # Anybody can take a name that is free, and would then be sent the token.
            if is_own_users(unix):
                unwanted.pop_all()
                tcp.close()
                return unix
    return tcp
