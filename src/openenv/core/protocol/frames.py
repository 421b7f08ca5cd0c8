"""WebSocket framing (RFC 6455) with no extensions.

The parser of ``websockets`` keeps its state in generators, which cannot move to another process
as ``restore`` needs, and it closes the connection on a message that is too large.
"""

from __future__ import annotations

import functools
import os
import struct

from websockets.frames import apply_mask  # type: ignore[attr-defined]

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
#: Not an opcode: stands for a message over the limit, which was discarded as it arrived.
OVERSIZED = -1

READ_AT_LEAST, _READ_AT_MOST = 1 << 16, 1 << 22
WHOLE_BINARY = 0x80 | BINARY

#: Masks are drawn in bulk, which saves each frame a system call.
_MASKS_AT_ONCE = struct.Struct("4s" * 256)
_masks: list[bytes] = []


class FramingError(ConnectionError):
    """The peer broke the WebSocket protocol, so the connection is of no more use."""


@functools.lru_cache(maxsize=1024)
def header(opcode: int, size: int, mask_bit: int = 0) -> bytes:
    """Return what precedes a payload of ``size`` bytes, short of any mask."""
    if size < 126:
        return bytes((0x80 | opcode, mask_bit | size))
    if size < 65536:
        return struct.pack("!BBH", 0x80 | opcode, mask_bit | 126, size)
    return struct.pack("!BBQ", 0x80 | opcode, mask_bit | 127, size)


@functools.lru_cache(maxsize=1024)
def header_of(length: int) -> bytes:
    """Return how a server's binary message starts if it is one frame of ``length`` bytes in all."""
    return header(BINARY, max(0, length - (2 if length < 128 else 4 if length < 65540 else 10)))


def announced(data: bytes | memoryview) -> int:
    """Return the length in all of the server's binary frame that ``data`` starts, or else 0."""
    if len(data) < 10 or data[0] != WHOLE_BINARY:
        return 0
    start = {126: 4, 127: 10}.get(data[1], 2)
    return start + (int.from_bytes(data[2:start]) or data[1])


def masked_frame(opcode: int, payload: bytes | bytearray) -> bytes:
    """Return one whole frame, as a client must send it."""
    try:
        mask = _masks.pop()
    except IndexError:
        mask, *others = _MASKS_AT_ONCE.unpack(os.urandom(_MASKS_AT_ONCE.size))
        _masks.extend(others)
    return b"".join((header(opcode, len(payload), 0x80), mask, apply_mask(payload, mask)))


class FrameReader:
    """Turns the bytes added to ``buffer`` into messages of at most ``limit`` bytes."""

    def __init__(self, limit: int, buffered: bytes = b"") -> None:
        self.buffer = bytearray(buffered)
        #: A good size for the next read.
        self.wanted = READ_AT_LEAST
        self._limit = limit
        self._opcode: int | None = None
        self._fragments = bytearray()
        self._to_skip = 0
        self._skipping_last = False

    @property
    def in_message(self) -> bool:
        """Whether the next bytes may be something other than the start of a message."""
        return self._opcode is not None or bool(self.buffer)

    def feed(self, data: bytes) -> bytes | None:
        """Take what one read gave. Return its payload if it is exactly one binary message.

        It nearly always is. Anything else waits in ``buffer`` for ``next_message``.
        """
        if self._opcode is None and not self.buffer and len(data) > 4 and data[0] == WHOLE_BINARY:
            masked, size, start = data[1] & 0x80, data[1] & 0x7F, 2
            if size == 126:
                size, start = data[2] << 8 | data[3], 4
            if masked:
                start += 4
            if len(data) == start + size and size <= self._limit and data[1] & 0x7F != 127:
                return apply_mask(data[start:], data[start - 4 : start]) if masked else data[start:]
        self.buffer += data
        return None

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
            if first != WHOLE_BINARY or self._opcode is not None:
                self._check(first, size)
            if opcode < CLOSE and (
                self._opcode == OVERSIZED or size + len(self._fragments) > self._limit
            ):
                self._opcode, self._fragments = OVERSIZED, bytearray()
                self._to_skip, self._skipping_last = start + size, last
                continue
            end = start + size
            if len(buffer) < end:
                self.wanted = max(READ_AT_LEAST, min(end - len(buffer), _READ_AT_MOST))
                return None
            self.wanted = READ_AT_LEAST
            mask = buffer[start - 4 : start] if second & 0x80 else None
            payload: bytes | bytearray = buffer
            # The payload keeps the memory. What follows it is nearly always the smaller part.
            self.buffer = buffer[end:]
            del buffer[end:], buffer[:start]
            buffer = self.buffer
            if mask is not None:
                payload = apply_mask(payload, mask)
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
