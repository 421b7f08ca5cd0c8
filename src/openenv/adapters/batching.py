"""Joins the members' observations and infos into the arrays that Gymnasium's vectors return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openenv.bridges.gym_import import gymnasium

_NUMBERS = (int, float, bool)


def stack(space: gymnasium.Space[Any], observations: Sequence[Any]) -> Any:
    """Return new arrays, which no later step touches."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: stack(part, [one[key] for one in observations]) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(
            stack(part, [one[at] for one in observations]) for at, part in enumerate(space)
        )
    if space.shape is None:
        return tuple(observations)
    return np.array(observations, space.dtype).reshape(len(observations), *space.shape)


def join_infos(infos: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Return one array for each key, and under ``_key`` a mask of the members that gave it.

    Gymnasium fills these in one value at a time, which costs more than a fast simulator's step.
    """
    joined: dict[Any, Any] = {}
    count = len(infos)
    for key in {key: None for info in infos for key in info}:
        values = [info[key] for info in infos if key in info]
        if len(values) == count:
            given = np.ones(count, bool)
        else:
            given = np.array([key in info for info in infos])
        if key != "final_obs" and set(map(type, values)) == {dict}:
            joined[key] = join_infos([info.get(key, {}) for info in infos])
        else:
            column = _objects(values) if key == "final_obs" else _column(values)
            if len(values) < count:
                blank = None if column.dtype == object else 0
                full = np.full((count, *column.shape[1:]), blank, column.dtype)
                full[given] = column
                column = full
            joined[key] = column
        joined[f"_{key}"] = given
    return joined


def _column(values: list[Any]) -> Any:
    """Unlike Gymnasium, never cut a value down to the type that the first member gave."""
    kinds = set(map(type, values))
    if all(kind in _NUMBERS or issubclass(kind, np.number) for kind in kinds):
        return np.array(values)
    if kinds == {np.ndarray} and len({value.shape for value in values}) == 1:
        return np.array(values)
    return _objects(values)


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, object, len(values))
