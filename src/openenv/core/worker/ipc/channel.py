"""Messages, with sockets attached, between the front, the template and the workers."""

from __future__ import annotations

import array
import enum
import socket
import struct
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

_HEADER = struct.Struct("<BQ")
#: The kernel passes at most 253 descriptors with one message.
MAX_SOCKETS = 200
#: The advice when the front can open no more files.
MORE_DESCRIPTORS = "Close some sessions, or raise the server's limit on open files (ulimit -n)."


class Kind(enum.IntEnum):
    """What a channel's message asks for or reports."""

    READY = 1  # template to front: the environment is imported
    FAILED = 2  # why the template, or a fork, cannot go ahead
    SPAWN = 3  # front to template, with the new worker's channel
    EXITED = 4  # template to front: a pid and its exit code
    START = 5  # front to worker: its WorkerConfig
    CALL = 6  # front to worker: a relayed request
    REPLY = 7  # worker to front
    ATTACH = 8  # front to worker, with the client's socket
    CLOSE = 9  # front to worker: close the environment and exit. Worker to front: asks for that
    FORK = 10  # worker to front, with the channel of a fork that needs a session
    WAKE = 11  # worker to snapshot, with a channel for the takeover
    TAKEOVER = 12  # the worker being replaced, to its replacement


class Message(NamedTuple):
    """One message of a channel, with the sockets that came with it."""

    kind: Kind
    payload: bytearray
    sockets: list[socket.socket]


class Channel:
    """One end of a stream socket, blocking or not.

    It never reads past the end of a message, so another process can take it over between two.
    """

    # The message being read: its kind once the header is in, and the part being filled.
    _kind: Kind | None
    _part: bytearray
    _filled: int

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._passes_sockets = sock.family == getattr(socket, "AF_UNIX", None)
        self._outbox: deque[tuple[memoryview, Sequence[socket.socket]]] = deque()
        self._start_message()

    def send(self, kind: Kind, payload: bytes = b"", sockets: Sequence[socket.socket] = ()) -> bool:
        """Queue a message and flush. The channel closes ``sockets`` once they are sent."""
        self._outbox.append((memoryview(_HEADER.pack(kind, len(payload)) + payload), sockets))
        return self.flush()

    def flush(self) -> bool:
        """Write what the socket will take. Return whether that was everything."""
        while self._outbox:
            data, sockets = self._outbox[0]
            try:
                if sockets:
                    sent = socket.send_fds(self.sock, [data], [one.fileno() for one in sockets])
                else:
                    sent = self.sock.send(data)
            except BlockingIOError:
                return False
            for one in sockets:
                one.close()
            if sent == len(data):
                self._outbox.popleft()
            else:
                self._outbox[0] = (data[sent:], ())
        return True

    def receive(self) -> Message:
        """Raise ``EOFError`` if the peer is gone, or ``BlockingIOError`` if it is too early."""
        while True:
            if self._filled < len(self._part):
                self._filled += self._read(memoryview(self._part)[self._filled :])
            elif self._kind is None:
                kind, size = _HEADER.unpack(self._part)
                self._kind, self._part, self._filled = Kind(kind), bytearray(size), 0
            else:
                message = Message(self._kind, self._part, self._sockets)
                self._start_message()
                return message

    def close(self) -> None:
        for _, sockets in self._outbox:
            for one in sockets:
                one.close()
        self._outbox.clear()
        self.sock.close()

    def _start_message(self) -> None:
        self._kind = None
        self._part = bytearray(_HEADER.size)
        self._filled = 0
        self._sockets: list[socket.socket] = []

    def _read(self, into: memoryview) -> int:
        try:
            if self._kind is not None or not self._passes_sockets:
                count = self.sock.recv_into(into)
            else:
                count, extras, _, _ = self.sock.recvmsg_into(
                    [into], socket.CMSG_SPACE(4 * MAX_SOCKETS)
                )
                for _, _, data in extras:
                    for descriptor in array.array("i", data):
                        self._sockets.append(socket.socket(fileno=descriptor))
                        self._sockets[-1].set_inheritable(False)
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        return count
