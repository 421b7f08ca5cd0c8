"""A client's WebSocket, once the front has handed it to the worker."""

from __future__ import annotations

import socket

from openenv.core._util import polling
from openenv.core.protocol import frames


class Link:
    """It never blocks: a stalled client must not keep the worker from its replacement link."""

    def __init__(self, sock: socket.socket, limit: int, buffered: bytes = b"") -> None:
        sock.setblocking(False)
        self.sock = sock
        self.reader = frames.FrameReader(limit, buffered)
        #: The part of a frame that the socket has not taken yet.
        self.unsent: memoryview | None = None

    def read(self) -> bytes | None:
        """Read once. Return a request that came whole, and leave anything else to ``reader``."""
        try:
            data = self.sock.recv(self.reader.wanted)
        except BlockingIOError:
            return None
        if not data:
            raise ConnectionResetError
        return self.reader.feed(data)

    def send(self, opcode: int, payload: bytes | bytearray) -> None:
        self.write(frames.header(opcode, len(payload)), payload)

    def write(self, header: bytes, payload: bytes | bytearray) -> None:
        try:
            sent = self.sock.sendmsg((header, payload)) - len(header)
        except BlockingIOError:
            sent = -len(header)
        if sent < 0:
            self.unsent = memoryview(header[sent:] + payload)
        elif sent < len(payload):
            self.unsent = memoryview(payload)[sent:]

    def drain(self, timeout: float) -> None:
        """Finish sending, by blocking. Raise ``TimeoutError`` if the client stops reading."""
        while self.unsent is not None:
            if not polling.ready([(self.sock, True)], timeout):
                raise TimeoutError
            self.flush()

    def flush(self) -> None:
        assert self.unsent is not None
        try:
            sent = self.sock.send(self.unsent)
        except BlockingIOError:
            return
        self.unsent = self.unsent[sent:] if sent < len(self.unsent) else None
