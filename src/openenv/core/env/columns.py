"""Many members' observations as columns: one for each part of a space that has no parts itself.

A column is an array whose first axis runs over the members. Where the part has no fixed shape, as
text has none, it is a list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from openenv.core.env import spaces
from openenv.core.env.arrays import NDArray

Column: TypeAlias = NDArray | list[Any]


def leaves(space: spaces.Space) -> list[spaces.Space]:
    """Return the parts of a space that are neither a ``Dict`` nor a ``Tuple``, in order."""
    if isinstance(space, spaces.Dict):
        return [leaf for part in space.spaces.values() for leaf in leaves(part)]
    if isinstance(space, spaces.Tuple):
        return [leaf for part in space.spaces for leaf in leaves(part)]
    return [space]


def flatten(space: spaces.Space, value: Any) -> list[Any]:
    """Return the parts of a member of the space, or of a batch, in the order of ``leaves``."""
    if isinstance(space, spaces.Dict):
        return [
            one
            for key, part in space.spaces.items()
            for one in flatten(part, value[space.key(key)])
        ]
    if isinstance(space, spaces.Tuple):
        return [one for at, part in enumerate(space.spaces) for one in flatten(part, value[at])]
    return [value]


def unflatten(space: spaces.Space, parts: Iterator[Any]) -> Any:
    """Undo ``flatten``."""
    if type(space) is spaces.Dict:
        return {space.key(key): unflatten(part, parts) for key, part in space.spaces.items()}
    if type(space) is spaces.Tuple:
        return tuple([unflatten(part, parts) for part in space.spaces])
    return next(parts)


def array_type(leaf: spaces.Space) -> tuple[tuple[int, ...], str] | None:
    """Return the shape and dtype of every member of ``leaf``, or None if they have none."""
    match leaf:
        case spaces.Box():
            return leaf.shape, leaf.dtype
        case spaces.Discrete():
            return (), leaf.dtype
        case spaces.Choice():
            return (), "int64"
        case spaces.MultiDiscrete():
            return np.shape(leaf.nvec), leaf.dtype
        case spaces.MultiBinary():
            return (leaf.n,) if isinstance(leaf.n, int) else leaf.n, "int8"
    return None


def new_column(leaf: spaces.Space, count: int) -> Column:
    """Return a column of zeros, or of None, for ``count`` members."""
    fixed = array_type(leaf)
    return [None] * count if fixed is None else np.zeros((count, *fixed[0]), fixed[1])


def take(column: Column, rows: Sequence[int]) -> Column:
    """Return a new column of these rows."""
    return [column[at] for at in rows] if isinstance(column, list) else column.take(rows, axis=0)


def from_cell(leaf: spaces.Space, cell: Any) -> Any:
    """Return an item of an array column as the member of ``leaf`` that it stands for."""
    if isinstance(leaf, spaces.Choice):
        return int(cell)
    return leaf.from_field(cell)
