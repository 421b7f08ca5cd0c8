"""A client's WebSocket, once the front has handed it to the worker."""

from __future__ import annotations

import socket

from openenv.core import polling
from openenv.core.protocol import frames


class Link:
    """It never blocks: a stalled client must not keep the worker from its replacement link."""

    def __init__(self, sock: socket.socket, limit: int, buffered: bytes = b"") -> None:
        sock.setblocking(False)
        self.sock = sock
        self.reader = frames.FrameReader(limit, buffered)
        #: The part of a frame that the socket has not taken yet.
        self.unsent: memoryview | None = None

    def read(self) -> None:
        try:
            data = self.sock.recv(self.reader.wanted)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionResetError
        self.reader.buffer += data

    def send(self, opcode: int, payload: bytes | bytearray) -> None:
        self.unsent = memoryview(frames.frame(opcode, payload, masked=False))
        self.flush()

    def drain(self, patience: float) -> None:
        """Finish sending, by blocking. Raise ``TimeoutError`` if the client stops reading."""
        while self.unsent is not None:
            if not polling.ready([(self.sock, True)], patience):
                raise TimeoutError
            self.flush()

    def flush(self) -> None:
        assert self.unsent is not None
        try:
            sent = self.sock.send(self.unsent)
        except BlockingIOError:
            return
        self.unsent = self.unsent[sent:] if sent < len(self.unsent) else None
