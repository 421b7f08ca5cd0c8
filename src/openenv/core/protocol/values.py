"""Keeps tuples, sets and complex numbers what they are, and finds what cannot be kept.

MessagePack has one kind of sequence. Any other travels as a list whose first item is a marker,
so that its contents count toward a message's limits like those of any list.
"""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Callable, Iterator
from gc import get_referents
from typing import Any

import msgspec
import numpy as np

from openenv.core.env.arrays import NUMERIC_KINDS, is_tensor

MARKER = 4

_BUILDERS: dict[bytes, Callable[[Any], Any]] = {
    b"t": tuple,
    b"s": set,
    b"f": frozenset,
    b"c": lambda parts: complex(*map(float, parts)),
    b"d": lambda parts: dict(zip(*parts, strict=True)),
}
_TUPLE, _SET, _FROZENSET, _COMPLEX, _DICT = (
    msgspec.msgpack.Ext(MARKER, name) for name in _BUILDERS
)

_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bhilqBHILQefd"}
_SCALARS = frozenset({type(None), bool, int, float, str, bytes, *_NUMPY_NUMBERS})
_LEAVES = _SCALARS | {np.ndarray}
_UNMARKED = _LEAVES | {list, dict}
#: A level this wide may belong to a list that holds itself, so the quick search stops there.
_WIDE = 4096


def needs_no_marks(*level: Any) -> bool:
    """Return True only if these values are lists and dicts of scalars and arrays.

    This is on the step path, so it takes a whole level of nesting at a time, in C.
    """
    for _ in range(16):
        if not _UNMARKED.issuperset(map(type, level)):
            return False
        if len(level) > _WIDE:
            return _LEAVES.issuperset(map(type, level))
        if not (level := get_referents(*level)):  # type: ignore[assignment]
            return True
    return False


def mark(value: Any, others: list[type]) -> Any:
    """Return ``value`` with markers, and append to ``others`` the class of each other object."""
    kind = type(value)
    if kind in _LEAVES:
        return value
    if isinstance(value, dict):
        if not _SCALARS.issuperset(map(type, value)):
            before = len(others)
            keys = [mark(key, others) for key in value]
            if len(others) == before:
                return [_DICT, keys, [mark(item, others) for item in value.values()]]
        return {key: mark(item, others) for key, item in value.items()}
    if isinstance(value, complex | np.complexfloating):
        return [_COMPLEX, float(value.real), float(value.imag)]
    if not isinstance(value, list | tuple | set | frozenset):
        others.append(kind)
        return value
    before = len(others)
    flat = _LEAVES.issuperset(map(type, value))
    items = value if flat else [mark(item, others) for item in value]
    if isinstance(value, list):
        return items
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            others.append(kind)
        return [_TUPLE, *items]
    if len(others) > before:  # Its members may arrive as dicts, which no set can hold.
        return list(items)
    return [_SET if isinstance(value, set) else _FROZENSET, *items]


class Marker:
    """A marker as it is decoded. It raises ``ValueError`` if ``name`` is not a marker's."""

    def __init__(self, name: bytes) -> None:
        if name not in _BUILDERS:
            raise ValueError(f"unknown marker {name[:8]!r}")
        self.build = _BUILDERS[name]


def unmark(value: Any) -> Any:
    """Undo ``mark`` on what was decoded.

    Raises:
        ValueError, TypeError: A marker is out of place, or its items do not fit it.
    """
    kind = type(value)
    if kind is dict:
        return {
            key if type(key) is str else unmark(key): one if type(one) in _LEAVES else unmark(one)
            for key, one in value.items()
        }
    if kind is list or kind is tuple:
        build: Callable[[Any], Any] = kind
        if value and type(value[0]) is Marker:
            build, value = value[0].build, value[1:]
        return build(value if _LEAVES.issuperset(map(type, value)) else map(unmark, value))
    if kind is Marker:
        raise ValueError("a marker must be the first item of a list")
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **unmark(msgspec.structs.asdict(value)))
    return value


def conversions(value: Any, path: str, plain: bool = False) -> Iterator[tuple[str, str]]:
    """Yield the place of each part of ``value`` that arrives as something else, and what it is.

    With ``plain``, the reader asked for JSON, and so expects sequences to be lists.
    """
    if isinstance(value, bytes | bytearray):
        if plain:
            yield path, "bytes, which JSON makes text"
    elif isinstance(value, np.ndarray):
        if not plain and (hasattr(value, "mask") or value.dtype.kind not in NUMERIC_KINDS):
            yield path, f"a {type(value).__name__} of dtype {value.dtype}, which arrives as a list"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from conversions(key, f"a key of {path}", plain)
            yield from conversions(item, f"{path}[{key!r:.40}]", plain)
    elif isinstance(value, list | tuple | set | frozenset):
        if not plain and hasattr(value, "_fields"):
            yield path, f"a {type(value).__name__}, which arrives as a tuple with no names"
        if not {int, float, str, bool}.issuperset(map(type, value)):
            for item in value:
                yield from conversions(item, f"{path}[...]", plain)
    elif not (plain or _arrives_equal(value)):
        form = "a dict" if dataclasses.is_dataclass(value) else "its JSON form"
        yield path, f"a {type(value).__name__}, which arrives as {form}"


def _arrives_equal(value: Any) -> bool:
    if isinstance(value, datetime.datetime):
        return value.tzinfo is not None
    if isinstance(value, np.generic):
        return value.dtype.kind in NUMERIC_KINDS + "U"
    return value is None or isinstance(value, int | float | complex | str) or is_tensor(value)
