"""Joins the members' infos into the arrays that Gymnasium's vectors return."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openenv.core.env.plain_data import with_scalars

_NUMBERS = (int, float, bool)


def join_some_infos(infos: Mapping[int, Mapping[Any, Any]], count: int) -> dict[Any, Any]:
    """Return one array of ``count`` for each key, and under ``_key`` a mask of who gave it.

    Gymnasium fills these in one value at a time, which costs more than a fast simulator's step.
    """
    joined: dict[Any, Any] = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(infos.values())):
        found = {at: info[key] for at, info in infos.items() if key in info}
        places, values = np.fromiter(found, np.intp, len(found)), list(found.values())
        kinds: set[type] = {object} if key == "final_obs" else set(map(type, values))
        if kinds == {dict}:
            joined[key] = join_some_infos(found, count)
        else:
            column = _column(values, kinds)
            blank = None if column.dtype == object else 0
            joined[key] = np.full((count, *column.shape[1:]), blank, column.dtype)
            joined[key][places] = column
        joined[f"_{key}"] = np.zeros(count, bool)
        joined[f"_{key}"][places] = True
    return joined


def split_info(info: Mapping[Any, Any], count: int) -> dict[int, dict[Any, Any]]:
    """Undo ``join_some_infos``. A value that is not one for each member goes to all of them."""
    infos: dict[int, dict[Any, Any]] = {}
    for key, value in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        each = isinstance(value, np.ndarray) and value.shape[:1] == (count,)
        inner = split_info(value, count) if isinstance(value, dict) else None
        for at in np.flatnonzero(info.get(f"_{key}", np.ones(count))).tolist():
            own = value[at] if each else value if inner is None else inner.get(at, {})
            infos.setdefault(at, {})[key] = bool(own) if type(own) is np.bool_ else own
    return infos


def with_object_arrays(info: dict[Any, Any], count: int) -> dict[Any, Any]:
    """Return a batch's ``info``, in which an array of objects has travelled as a list."""
    for key, value in info.items():
        if isinstance(value, dict):
            with_object_arrays(value, count)
        elif isinstance(value, list) and len(value) == count:
            info[key] = objects(with_scalars(value))
        else:
            info[key] = with_scalars(value)
    return info


def _column(values: list[Any], kinds: set[type]) -> Any:
    """Unlike Gymnasium, never cut a value down to the type that the first member gave."""
    if all(kind in _NUMBERS or issubclass(kind, np.number) for kind in kinds):
        return np.array(values)
    if kinds == {np.ndarray} and len({value.shape for value in values}) == 1:
        return np.array(values)
    return objects(values)


def objects(values: Sequence[Any]) -> Any:
    """Return an array of one axis whose items are these very values."""
    return np.fromiter(values, object, len(values))
