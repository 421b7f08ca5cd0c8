"""The calls that rebuild native state, from a point that is known to decide it."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .writing import ATTRIBUTES, DETAIL, ITEMS, TAG, children

#: The memory that the calls may take, and what Python adds to each.
MAX_BYTES, _OVERHEAD = 64 * 2**20, 250
#: Where native objects outlive resets, a replay runs through every episode, up to this many calls.
MAX_CALLS_ACROSS_EPISODES = 20_000


def _leaves(value: Any, depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, (Mapping, list, tuple)) and depth < 32:
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(one, depth + 1)
    elif isinstance(value, str):
        yield value.encode("utf-8", "replace")
    elif isinstance(value, bytes):
        yield value
    else:
        yield ascii(value if isinstance(value, (int, float)) else None).encode()


def checksum(value: Any) -> int:
    """Return a checksum of the numbers, text and arrays in a value."""
    total = 0
    for leaf in _leaves(value):
        total = zlib.crc32(leaf, total)
    return total


class Stretch:
    """The calls since a reset, and the state that it found."""

    def __init__(self, start: dict[str, Any] | None, natives: list[Any], first: bool) -> None:
        self.start = start
        #: The native objects of that moment. If none is left, the calls decide all that there is.
        self.natives = natives
        #: Whether it starts with a new environment.
        self.first = first
        self.calls: list[list[Any]] = []
        self.checksums: list[int] = []
        self.size = 0

    def add(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Note a call that is about to be made. The environment may change its arguments."""
        size = sum(len(leaf) + 8 for leaf in _leaves((arguments, keywords)))
        kept = [one.copy() if type(one) is np.ndarray else copy.deepcopy(one) for one in arguments]
        self.calls.append([name, kept, copy.deepcopy(keywords) if keywords else None])
        self.size += size + _OVERHEAD


def first_difference(ours: list[Any], theirs: list[Any]) -> str | None:
    """Return the path of a value that differs between two lists of nodes."""
    pairs, seen = [(0, 0, "env")], {(0, 0)}
    for left, right, path in pairs:
        one, other = ours[left], theirs[right]
        if (one[TAG], one[DETAIL], len(one[ITEMS])) != (
            other[TAG],
            other[DETAIL],
            len(other[ITEMS]),
        ):
            return path
        mine, yours = one[ATTRIBUTES] or {}, other[ATTRIBUTES] or {}
        for name in mine.keys() ^ yours.keys():
            return f"{path}.{name}"
        labels = {index: label for label, index in children(one)}
        parts = [(f".{name}", mine[name], yours[name]) for name in mine]
        if one[TAG] not in ("set", "frozenset"):
            parts += [("", a, b) for a, b in zip(one[ITEMS], other[ITEMS])]
        for label, a, b in parts:
            if type(a) is not type(b) or (type(a) is not list and checksum(a) != checksum(b)):
                return path + label
            if type(a) is list and (a[0], b[0]) not in seen:
                seen.add((a[0], b[0]))
                pairs.append((a[0], b[0], (path + (label or labels[a[0]]))[-200:]))
    return None
