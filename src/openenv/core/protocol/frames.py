"""WebSocket framing (RFC 6455) with no extensions.

The parser of ``websockets`` keeps its state in generators, which cannot move to another process
as ``restore`` needs, and it closes the connection on a message that is too large.
"""

from __future__ import annotations

import os
import struct

from websockets.frames import apply_mask  # type: ignore[attr-defined]

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
#: Not an opcode: stands for a message over the limit, which was discarded as it arrived.
OVERSIZED = -1

_READ_AT_LEAST, _READ_AT_MOST = 1 << 16, 1 << 22


class FramingError(ConnectionError):
    """The peer broke the WebSocket protocol, so the connection is of no more use."""


def frame(opcode: int, payload: bytes | bytearray, *, masked: bool) -> bytes:
    """Return one whole frame. Clients mask theirs and servers do not."""
    size, mask_bit = len(payload), 0x80 if masked else 0
    if size < 126:
        header = bytes((0x80 | opcode, mask_bit | size))
    elif size < 65536:
        header = struct.pack("!BBH", 0x80 | opcode, mask_bit | 126, size)
    else:
        header = struct.pack("!BBQ", 0x80 | opcode, mask_bit | 127, size)
    if not masked:
        return header + payload
    mask = os.urandom(4)
    return b"".join((header, mask, apply_mask(payload, mask)))


class FrameReader:
    """Turns the bytes added to ``buffer`` into messages of at most ``limit`` bytes."""

    def __init__(self, limit: int, buffered: bytes = b"") -> None:
        self.buffer = bytearray(buffered)
        #: A good size for the next read.
        self.wanted = _READ_AT_LEAST
        self._limit = limit
        self._opcode: int | None = None
        self._fragments = bytearray()
        self._to_skip = 0
        self._skipping_last = False

    def next_message(self) -> tuple[int, bytes | bytearray] | None:
        """Return the next opcode and payload, or None until more bytes arrive."""
        buffer = self.buffer
        while True:
            if self._to_skip:
                skipped = min(self._to_skip, len(buffer))
                del buffer[:skipped]
                self._to_skip -= skipped
                if self._to_skip:
                    return None
            if self._skipping_last:
                self._skipping_last, self._opcode = False, None
                return OVERSIZED, b""
            if len(buffer) < 2:
                return None
            first, second = buffer[0], buffer[1]
            size, start = second & 0x7F, 2
            if size >= 126:
                start = 4 if size == 126 else 10
                size = int.from_bytes(buffer[2:start], "big")
            if second & 0x80:
                start += 4
            if len(buffer) < start:
                return None
            opcode, last = first & 0x0F, first >= 0x80
            if first != 0x80 | BINARY or self._opcode is not None:
                self._check(first, size)
            if opcode < CLOSE and (
                self._opcode == OVERSIZED or size + len(self._fragments) > self._limit
            ):
                self._opcode, self._fragments = OVERSIZED, bytearray()
                self._to_skip, self._skipping_last = start + size, last
                continue
            end = start + size
            if len(buffer) < end:
                self.wanted = max(_READ_AT_LEAST, min(end - len(buffer), _READ_AT_MOST))
                return None
            self.wanted = _READ_AT_LEAST
            payload: bytes | bytearray = buffer[start:end]
            if second & 0x80:
                payload = apply_mask(payload, buffer[start - 4 : start])
            del buffer[:end]
            if last and opcode != CONTINUATION:
                return opcode, payload
            self._fragments += payload
            if self._opcode is None:
                self._opcode = opcode
            if last:
                message = self._opcode, self._fragments
                self._opcode, self._fragments = None, bytearray()
                return message

    def _check(self, first: int, size: int) -> None:
        opcode = first & 0x0F
        if first & 0x70 or opcode not in (CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG):
            raise FramingError("a WebSocket frame of an unknown kind")
        if opcode >= CLOSE:
            if first < 0x80 or size > 125:
                raise FramingError("a fragmented or oversized WebSocket control frame")
        elif (opcode == CONTINUATION) != (self._opcode is not None):
            raise FramingError("a WebSocket fragment out of place")
