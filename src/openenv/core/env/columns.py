"""Many members' observations as columns: one for each part of a space that has no parts itself.

A column is an array whose first axis runs over the members. Where the part has no fixed shape, as
text has none, it is a list.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import lz4.block
import numpy as np

from openenv.core.env import spaces
from openenv.core.env.arrays import NDArray

#: Below this, sending the bytes costs less than compressing them.
_COMPRESS_FROM = 8192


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


def to_wire(column: NDArray, compress: bool) -> Any:
    """Return a column as a reply holds it: a list, its bytes, or an LZ4 block that is shorter."""
    if column.dtype == object:
        return column.tolist()
    data = np.ascontiguousarray(column).reshape(-1).view(np.uint8).data
    if compress and len(data) >= _COMPRESS_FROM:
        return min(data, lz4.block.compress(data, store_size=False), key=len)
    return data


def from_wire(data: Any, size: int) -> Any:
    """Return the ``size`` bytes of a column of arrays, given what ``to_wire`` returned."""
    return lz4.block.decompress(data, size) if len(data) < size else data
