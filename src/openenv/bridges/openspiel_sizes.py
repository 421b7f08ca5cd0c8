"""Measures what OpenSpiel's positions take in memory, which it does not say."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

#: Positions are measured once for each stretch of this many moves, by so many copies.
_STRETCH, _COPIES = 8, 32


class _Heap(ctypes.Structure):
    """The GNU C library's ``struct mallinfo2``."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


_heap: Any = getattr(ctypes.CDLL(None), "mallinfo2", None) if os.name == "posix" else None
if _heap is not None:
    _heap.restype = _Heap


class Sizes:
    """The sizes of one game's positions. Each has its whole history, so they grow."""

    def __init__(self) -> None:
        self._by_stretch: dict[int, int] = {}

    def of(self, position: Any) -> int:
        """Return the bytes to allow for a position."""
        stretch = position.move_number() // _STRETCH
        if (size := self._by_stretch.get(stretch)) is None:
            # A move doubles the room for a copy's history, and adds up to about 100 bytes.
            size = self._by_stretch[stretch] = 2 * _measure(position) + 100 * _STRETCH
        return size


@functools.lru_cache(64)
def sizes_of(game: str) -> Sizes:
    """Return those of a game with its parameters, which all its members share."""
    return Sizes()


def _measure(position: Any) -> int:
    if _heap is None:  # It is more than nearly every game was measured to take.
        return 16_000 + 100 * int(position.move_number())
    before = _heap()
    copies = [position.clone() for _ in range(_COPIES)]
    after = _heap()
    grown: int = after.in_use + after.mapped - before.in_use - before.mapped
    return max(grown, 0) // len(copies)
