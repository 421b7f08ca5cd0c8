"""Converts between Gymnasium's spaces and ours."""

from __future__ import annotations

import copy
import math
import string
from typing import Any

import numpy as np

from openenv.bridges.gym_import import gymnasium
from openenv.core.env import spaces
from openenv.core.env.plain_data import other_objects, to_data
from openenv.errors import Unsupported

_EXAMPLES = 16
_LONGEST_TEXT = 4096


class CustomSpace(gymnasium.Space[Any]):
    """Stands in for a space whose class only the server has. It holds any plain data."""

    def __init__(self, described: spaces.Custom) -> None:
        super().__init__()
        self.described = described

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """Return one of the examples that the server drew."""
        return self.described.sample(self.np_random)

    def contains(self, x: Any) -> bool:
        return not other_objects(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSpace) and other.described.name == self.described.name

    def __repr__(self) -> str:
        return f"CustomSpace({self.described.name})"


def from_gym(
    space: gymnasium.Space[Any], where: str = "space", *, acted: bool = False
) -> spaces.Space:
    """Describe a Gymnasium space.

    Args:
        space: Any space whose members are plain data.
        where: Names the space if it has to be refused.
        acted: It is an action space, so its samples must be members of the original.

    Raises:
        Unsupported: Its members are not plain data.
    """
    theirs = gymnasium.spaces

    def part(inner: gymnasium.Space[Any], place: str) -> spaces.Space:
        return from_gym(inner, where + place, acted=acted)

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
        case theirs.Tuple() | theirs.OneOf():
            kind = spaces.Tuple if isinstance(space, theirs.Tuple) else spaces.OneOf
            return kind(spaces=[part(one, f"[{at}]") for at, one in enumerate(space.spaces)])
        case theirs.Dict():
            keys: list[Any] = list(space.spaces)
            int_keys = not all(isinstance(key, str) for key in keys)
            if int_keys and not all(type(key) is int for key in keys):
                raise Unsupported(f"The {where} is a Dict whose keys are not all str or all int.")
            named = {str(key): part(one, f"[{key!r}]") for key, one in space.spaces.items()}
            return spaces.Dict(spaces=named, int_keys=int_keys)
        case theirs.Sequence():
            return spaces.Sequence(space=part(space.feature_space, "'s item"), stack=space.stack)
        case theirs.Graph():
            edges = None if space.edge_space is None else part(space.edge_space, "'s edge")
            return spaces.Graph(node_space=part(space.node_space, "'s node"), edge_space=edges)
    return _custom(space, where, acted)


def _custom(space: gymnasium.Space[Any], where: str, acted: bool) -> spaces.Space:
    name = type(space).__name__
    scratch = copy.deepcopy(space)  # Sampling must not advance the environment's own generator.
    scratch.seed(0)
    try:
        examples = [scratch.sample() for _ in range(_EXAMPLES)]
    except NotImplementedError:
        examples = []
    if other_objects(examples):
        raise Unsupported(
            f"The {where} is a {name}, whose members are not plain data. Wrap the environment "
            "so that they are numbers, text, arrays, or lists and dicts of these."
        )
    if examples and not acted and all(isinstance(one, str) for one in examples):
        return spaces.Text(min_length=0, max_length=_LONGEST_TEXT, charset=string.printable)
    return spaces.Custom(name=name, examples=examples)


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
            return theirs.Dict([(space.key(k), to_gym(part)) for k, part in space.spaces.items()])
        case spaces.Sequence():
            return theirs.Sequence(to_gym(space.space), stack=space.stack)
        case spaces.Graph():
            edges = None if space.edge_space is None else to_gym(space.edge_space)
            return theirs.Graph(to_gym(space.node_space), edges)
        case spaces.OneOf():
            return theirs.OneOf([to_gym(part) for part in space.spaces])
        case spaces.Custom():
            return CustomSpace(space)


def _box(space: spaces.Box) -> gymnasium.spaces.Box:
    low, high = (np.array(one, space.dtype).reshape(space.shape) for one in space.limits())
    box = gymnasium.spaces.Box(low, high, space.shape, low.dtype.type)
    if low.dtype.kind == "i":
        box.bounded_below &= np.isfinite(np.resize(np.array(space.low, float), space.shape))
        box.bounded_above &= np.isfinite(np.resize(np.array(space.high, float), space.shape))
    return box


def with_undeclared(space: Any, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    """Keep in ``info`` what the space leaves out, as old MiniGrid's does its mission."""
    rest = _undeclared(space, observation)
    return {**info, "undeclared": to_data(rest, repr)} if rest else info


def _undeclared(space: Any, observation: Any) -> dict[Any, Any]:
    rest: dict[Any, Any] = {}
    if isinstance(observation, dict) and isinstance(space, gymnasium.spaces.Dict):
        for key, one in observation.items():
            if key not in space.spaces:
                rest[key] = one
            elif isinstance(one, dict) and (inner := _undeclared(space.spaces[key], one)):
                rest[key] = inner
    return rest
