"""Tells data, which can travel, from other objects."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from gc import get_referents
from typing import Any

import numpy as np

from openenv.core.env.arrays import NUMERIC_KINDS, is_tensor

#: The types that hold nothing else, and that every wire keeps as they are.
_FLAT = frozenset({str, bool, int, float, type(None)})
_FLAT_OR_LIST = _FLAT | {list}


def to_data(value: Any, other: Callable[[Any], Any]) -> Any:
    """Return a value as None, numbers, text, bytes, arrays, lists, tuples, sets and dicts.

    A NumPy scalar keeps its dtype as an array of no axes. Any other object, at any depth, is
    replaced with what ``other`` returns for it.
    """
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return array if array.dtype.kind in NUMERIC_KINDS else to_data(array.tolist(), other)
    if isinstance(value, str | bytes | int | float | complex) or value is None:
        return value
    if isinstance(value, Mapping):
        return {_key(key): to_data(one, other) for key, one in value.items()}
    if isinstance(value, tuple):
        return tuple(to_data(one, other) for one in value)
    if isinstance(value, set | frozenset) and all(isinstance(one, str | int) for one in value):
        return value
    if isinstance(value, list | deque | set | frozenset):
        return [to_data(one, other) for one in value]
    if is_tensor(value):
        return value
    return other(value)


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    plain = key.item() if isinstance(key, np.generic) else key
    return plain if type(plain) is int else str(plain)


def other_objects(value: Any) -> list[Any]:
    """Return the objects in a value that are not data."""
    found: list[Any] = []
    to_data(value, found.append)
    return found


def is_flat(info: dict[Any, Any]) -> bool:
    """Whether a dict holds only text, Python's numbers and lists of those. It is all done in C."""
    parts = get_referents(info)
    shallow = _FLAT_OR_LIST.issuperset(map(type, parts))
    return shallow and _FLAT.issuperset(map(type, get_referents(*parts)))


def with_scalars(value: Any) -> Any:
    """Turn the arrays of no axes that ``to_data`` made back into NumPy's scalars."""
    kind = type(value)
    if kind is dict:
        if is_flat(value):
            return value.copy()
        return {key: with_scalars(one) for key, one in value.items()}
    if kind is list or kind is tuple:
        return kind(value if _FLAT.issuperset(map(type, value)) else map(with_scalars, value))
    return value[()] if kind is np.ndarray and not value.ndim else value
