"""Reads and replaces what one mutable object holds directly, with none of its class's own code."""

from __future__ import annotations

import array
import collections
import operator
import random
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import sets
from .kinds import attributes_of, native_base, set_attributes

CELL = types.CellType
#: Mutable containers, which a Python class may extend.
MUTABLE: dict[type, str] = {
    object: "object",
    list: "list",
    dict: "dict",
    set: "set",
    collections.deque: "deque",
    collections.OrderedDict: "ordered",
    collections.defaultdict: "default",
    bytearray: "bytearray",
    types.SimpleNamespace: "namespace",
    CELL: "cell",
    random.Random.__mro__[1]: "random",
}
IMMUTABLE: dict[type, str] = {
    tuple: "tuple",
    frozenset: "frozenset",
    int: "int",
    float: "float",
    str: "str",
    bytes: "bytes",
}
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_RANDOM: Any = random.Random.__mro__[1]


def items_of(value: Any, base: Any) -> list[Any]:
    """Return a container's items. A mapping gives its keys and then its values."""
    if base is object or base is types.SimpleNamespace:
        return []
    if base in MAPPINGS:
        items = [*base.keys(value), *base.values(value)]
        return [*items, value.default_factory] if base is collections.defaultdict else items
    if base is collections.deque:
        return [*base.__iter__(value), value.maxlen]
    if base is set or base is frozenset:
        return [*base.__iter__(value), sets.layout(value)]
    if base is CELL:
        try:
            return [value.cell_contents]
        except ValueError:
            return []
    if base is _RANDOM:
        return [array.array("I", base.getstate(value)).tobytes()]
    if base in (bytearray, bytes):
        return [bytes(memoryview(value))]
    if base in (int, float, str):
        return list(base.__getnewargs__(value))
    return list(base.__iter__(value))


def set_items(value: Any, base: Any, items: Sequence[Any]) -> None:
    """Undo ``items_of``."""
    if base is list:
        list.__setitem__(value, slice(None), items)
    elif base in MAPPINGS:
        if base is collections.defaultdict:
            *items, value.default_factory = items
        half = len(items) // 2
        base.clear(value)
        if base is collections.OrderedDict:
            for key, item in zip(items[:half], items[half:]):
                base.__setitem__(value, key, item)
        else:
            dict.update(value, zip(items[:half], items[half:]))
    elif base is set:
        sets.fill(value, items[:-1], items[-1])
    elif base is collections.deque:
        base.__init__(value, items[:-1], items[-1])
    elif base is CELL and items:
        (value.cell_contents,) = items
    elif base is CELL:
        value.cell_contents = None
        del value.cell_contents
    elif base is _RANDOM:
        base.setstate(value, tuple(array.array("I", items[0])))
    elif base is bytearray:
        bytearray.__setitem__(value, slice(None), memoryview(items[0]))


def held_by(value: Any) -> list[Any]:
    """Return all that an object holds, in a form that ``same`` compares and ``put_back`` takes."""
    base = native_base(type(value))
    if base is np.ndarray:
        return [np.ndarray.copy(value)]
    attributes = attributes_of(value)
    return [*items_of(value, base), *attributes, *attributes.values(), len(attributes)]


def put_back(value: Any, held: list[Any]) -> None:
    """Undo whatever has happened to an object since ``held_by``."""
    base = native_base(type(value))
    if base is np.ndarray:
        if not same([value], held):
            value[...] = held[0]
        return
    names = len(held) - 1 - 2 * held[-1]
    set_items(value, base, held[:names])
    set_attributes(value, dict(zip(held[names:], held[names + held[-1] : -1])))


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two lists hold the same objects, or equal numbers, text and arrays."""
    return len(first) == len(second) and (
        all(map(operator.is_, first, second)) or all(map(_equal, first, second))
    )


def _equal(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, (np.ndarray, np.generic)):
        return bool(first.shape == second.shape and first.tobytes() == second.tobytes())
    if type(first) is float:
        return bool(first.hex() == second.hex())
    return type(first) in (int, str, bytes) and bool(first == second)
