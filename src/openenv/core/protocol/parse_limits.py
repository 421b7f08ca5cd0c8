"""Refuses a request that would cost far more memory parsed than it does as bytes."""

from __future__ import annotations

import itertools
import re

from openenv.core.protocol.messages import TOO_LARGE
from openenv.errors import InvalidRequest

#: Each list or map costs some 80 bytes once parsed, for as little as one byte on the wire.
MAX_CONTAINERS = 2_000_000
#: Each string, a key included, costs some 60 bytes.
MAX_STRINGS = 2_000_000

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

# MessagePack is a flat run of values, each known by its first byte. These have a fixed size.
_FIXED_SIZES = {0xCA: 4, 0xCB: 8, 0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8}
_FIXED_SIZES |= {0xD0: 1, 0xD1: 2, 0xD2: 4, 0xD3: 8, 0xD4: 2, 0xD5: 3, 0xD6: 5, 0xD7: 9, 0xD8: 17}
_FIXED_VALUES = rb"(?s)(?:[\x00-\x7f\xc0-\xc3\xe0-\xff]++|%s)*+" % b"|".join(
    rb"\x%02x.{%d}" % pair for pair in _FIXED_SIZES.items()
)
#: Bytes, extensions and strings: the size of the length, and of what else precedes the content.
_SIZED = {0xC4: (1, 0), 0xC5: (2, 0), 0xC6: (4, 0), 0xC7: (1, 1), 0xC8: (2, 1), 0xC9: (4, 1)}
_SIZED |= {0xD9: (1, 0), 0xDA: (2, 0), 0xDB: (4, 0)}
_CONTAINER_HEADERS = {0xDC: 3, 0xDD: 5, 0xDE: 3, 0xDF: 5}


def _too_many() -> InvalidRequest:
    return InvalidRequest(
        f"The message has more than {MAX_CONTAINERS:,} lists and objects. "
        "Send large arrays flat, or as arrays on the binary wire."
    )


def _too_many_strings() -> InvalidRequest:
    return InvalidRequest(
        f"The message has more than {MAX_STRINGS:,} strings. Join them, or send them in parts."
    )


def out_of_memory() -> InvalidRequest:
    """Return the refusal of a message that is within the limits, but did not fit in memory."""
    return InvalidRequest(
        "The server has too little memory to read this message. Send it in parts, or give the "
        "server more memory.",
        code=TOO_LARGE,
    )


def check_json(text: bytes | bytearray) -> None:
    """Raise ``InvalidRequest`` if JSON text has too many strings, or lists and objects."""

    def crowded(data: bytes | bytearray) -> bool:
        return len(data) > MAX_CONTAINERS and data.count(b"[") + data.count(b"{") > MAX_CONTAINERS

    if len(text) > MAX_STRINGS and text.count(b'"') > 2 * MAX_STRINGS:
        beyond = itertools.islice(_JSON_STRING.finditer(text), MAX_STRINGS, None)
        if next(beyond, None):
            raise _too_many_strings()
    if crowded(text) and crowded(_JSON_STRING.sub(b"", text)):
        raise _too_many()


def check_messagepack(message: bytes | bytearray) -> None:
    """Raise ``InvalidRequest`` if a message has too many strings, or lists and maps."""
    if len(message) <= MAX_CONTAINERS:
        return
    skip_fixed = re.compile(_FIXED_VALUES).match
    position = containers = strings = 0
    while (skipped := skip_fixed(message, position)) and skipped.end() < len(message):
        position = skipped.end()
        marker = message[position]
        if 0xA0 <= marker < 0xC0:
            position += 1 + marker - 0xA0
            strings += 1
        elif marker in _SIZED:
            strings += 1
            width, extra = _SIZED[marker]
            length = int.from_bytes(message[position + 1 : position + 1 + width], "big")
            position += 1 + width + extra + length
        else:
            position += _CONTAINER_HEADERS.get(marker, 1)
            containers += 1
            if containers > MAX_CONTAINERS:
                raise _too_many()
        if strings > MAX_STRINGS:
            raise _too_many_strings()
