"""The order of a set, which its history decides. ``pop`` and ``choice(list(cells))`` show it.

CPython has no call that gives its table, so that is read from memory. It is rebuilt by ordinary
insertions, around placeholders. Workers share a seed for the hashes of text, so that this works.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import operator
import sys
from collections.abc import Sequence
from typing import Any

_SMALLEST, _LARGEST = 8, 2**22
_POINTER = ctypes.sizeof(ctypes.c_void_p)
#: Tells whether two processes give text the same hashes.
HASHES = hash("openenv")


class _Table(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("entries", ctypes.POINTER(ctypes.c_ssize_t)),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
    )


class _Placeholder:
    def __init__(self, slot: int) -> None:
        self.slot, self.stops = slot, False

    def __hash__(self) -> int:
        return self.slot + 2**60  # Far from any item's, which is then never compared with this.

    def __eq__(self, other: object) -> bool:
        if self.stops:
            raise StopIteration
        return self is other


def _is_readable() -> bool:
    sample = set(range(5))
    table = _Table.from_address(id(sample)) if sys.implementation.name == "cpython" else None
    return table is not None and (table.fill, table.used, table.mask) == (5, 5, 31)


_READABLE = _is_readable()


def layout(value: Any) -> bytes:
    """Return the table's size, where ``pop`` resumes, and the slots of items and removed ones."""
    table = _Table.from_address(id(value)) if _READABLE else None
    if table is None or table.mask >= _LARGEST:
        return b""
    entries = table.entries[: 2 * (table.mask + 1)]
    slots = [(at, code) for at, (key, code) in enumerate(zip(entries[::2], entries[1::2])) if key]
    order = [at for at, code in slots if code != -1] + [at for at, code in slots if code == -1]
    return array.array("q", [table.mask + 1, table.finger, *order]).tobytes()


def fill(value: Any, items: Sequence[Any], saved: bytes) -> None:
    """Make a set hold these items, laid out as ``layout`` found them."""
    set.clear(value)
    size, finger, *slots = array.array("q", saved) if _READABLE and saved else (0, 0)
    holders = [_Placeholder(slot) for slot in slots]
    if holders and _SMALLEST < size <= _LARGEST:
        # An update sizes the table for all of a dict before it adds any, and this one then stops.
        many = dict.fromkeys([holders[0], _Placeholder(slots[0]), *range(max(5, size // 4) - 2)])
        holders[0].stops = True
        with contextlib.suppress(StopIteration):
            set.update(value, many)
        holders[0].stops = False
    for holder in holders:
        set.add(value, holder)
    for holder, item in zip(holders, items):
        set.discard(value, holder)
        set.add(value, item)
    for holder in holders[len(items) :]:
        set.discard(value, holder)
    if not in_order(value, items):
        set.clear(value)  # The hashes are others here, or this is Python 3.9, which reuses no slot.
        set.update(value, items)
    if size:
        _Table.from_address(id(value)).finger = finger  # It is masked wherever it is used.


def frozen(cls: Any, items: Sequence[Any], saved: bytes) -> Any:
    """Return a frozenset of these items, laid out as ``layout`` found them."""
    made = frozenset.__new__(cls, items)
    if _READABLE and len(made) > 1 and not (in_order(made, items) and layout(made) == saved):
        # The two types have one structure, and nothing else has seen this object yet.
        kind = ctypes.c_void_p.from_address(id(made) + object.__basicsize__ - _POINTER)
        kind.value = id(set)
        try:
            fill(made, items, saved)
        finally:
            kind.value = id(cls)
    return made


def in_order(value: Any, items: Sequence[Any]) -> bool:
    """Whether a set or a frozenset gives just these items, in this order."""
    base: Any = set if isinstance(value, set) else frozenset
    return len(items) == base.__len__(value) and all(map(operator.is_, base.__iter__(value), items))
