"""Converts between Gymnasium's spaces and ours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from openenv.bridges.gym_import import gymnasium
from openenv.core.env import spaces
from openenv.errors import Unsupported

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, Text, Tuple and Dict"


def from_gym(space: gymnasium.Space[Any], where: str = "space") -> spaces.Space:
    """Describe a Gymnasium space. ``where`` names it if it has to be refused."""
    theirs = gymnasium.spaces
    match space:
        case theirs.Box():
            # A box of integers keeps an infinite bound as its dtype's limit and a flag.
            low = np.where(space.bounded_below, space.low.astype(object), -math.inf)
            high = np.where(space.bounded_above, space.high.astype(object), math.inf)
            return spaces.Box(low=low, high=high, shape=space.shape, dtype=str(space.dtype))
        case theirs.Discrete():
            return spaces.Discrete(n=int(space.n), start=int(space.start), dtype=str(space.dtype))
        case theirs.MultiDiscrete():
            return spaces.MultiDiscrete(nvec=space.nvec, start=space.start, dtype=str(space.dtype))
        case theirs.MultiBinary():
            return spaces.MultiBinary(n=space.n)
        case theirs.Text():
            return spaces.Text(
                min_length=space.min_length,
                max_length=space.max_length,
                charset="".join(space.character_list),
            )
        case theirs.Tuple():
            parts = enumerate(space.spaces)
            return spaces.Tuple(spaces=[from_gym(part, f"{where}[{at}]") for at, part in parts])
        case theirs.Dict():
            if not all(isinstance(key, str) for key in space.spaces):
                raise Unsupported(f"The {where} is a Dict whose keys are not all strings.")
            named = space.spaces.items()
            return spaces.Dict(spaces={k: from_gym(part, f"{where}[{k!r}]") for k, part in named})
    raise Unsupported(
        f"The {where} is a {type(space).__name__}, which cannot be served. These can: {_SUPPORTED}."
    )


def to_gym(space: spaces.Space) -> gymnasium.Space[Any]:
    """Build the Gymnasium space that one of ours describes."""
    theirs = gymnasium.spaces
    match space:
        case spaces.Box():
            return _box(space)
        case spaces.Discrete():
            # Older versions of Gymnasium take no dtype.
            typed: dict[str, Any] = {} if space.dtype == "int64" else {"dtype": space.dtype}
            return theirs.Discrete(space.n, start=space.start, **typed)
        case spaces.Choice():
            return theirs.Discrete(len(space.values))
        case spaces.MultiDiscrete():
            start = np.broadcast_to(space.start, np.shape(space.nvec))
            return theirs.MultiDiscrete(np.array(space.nvec), space.dtype, start=start)
        case spaces.MultiBinary():
            return theirs.MultiBinary(space.n)
        case spaces.Text():
            return theirs.Text(space.max_length, min_length=space.min_length, charset=space.charset)
        case spaces.Tuple():
            return theirs.Tuple([to_gym(part) for part in space.spaces])
        case spaces.Dict():
            # Given pairs, Gymnasium keeps the order, on which flattening depends.
            return theirs.Dict([(name, to_gym(part)) for name, part in space.spaces.items()])


def _box(space: spaces.Box) -> gymnasium.spaces.Box:
    low, high = (np.array(one, space.dtype).reshape(space.shape) for one in space.limits())
    box = gymnasium.spaces.Box(low, high, space.shape, low.dtype.type)
    if low.dtype.kind == "i":
        box.bounded_below &= np.isfinite(np.resize(np.array(space.low, float), space.shape))
        box.bounded_above &= np.isfinite(np.resize(np.array(space.high, float), space.shape))
    return box
