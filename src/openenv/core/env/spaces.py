"""Gymnasium's spaces as plain data, and how an environment's fields map to them.

An environment can declare its spaces without Gymnasium.
"""

from __future__ import annotations

import math
import reprlib
import string
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from openenv.core.env.arrays import NDArray
from openenv.core.env.space_values import Bound, DType, Integers, as_array, expected, whole
from openenv.errors import Unsupported

__all__ = [
    "Box",
    "Choice",
    "Custom",
    "Dict",
    "Discrete",
    "Graph",
    "MultiBinary",
    "MultiDiscrete",
    "OneOf",
    "Sequence",
    "Space",
    "Spaces",
    "Text",
    "Tuple",
]


class _Space(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        """Return a field's value as a member of the space, or raise ``ValueError``."""
        raise NotImplementedError

    def to_field(self, member: Any) -> Any:
        """Return what a field holds for a member of the space, or raise ``ValueError``."""
        return self.from_field(member, keep_dtype=True)

    def sample(self, rng: np.random.Generator) -> Any:
        """Draw a member of the space."""
        raise NotImplementedError


class Box(_Space):
    """An array. ``low`` and ``high`` are each one number, or one for every element.

    As in Gymnasium, a value outside the bounds is passed on: many environments clip it.
    """

    kind: Literal["box"] = "box"
    low: Bound = -math.inf
    high: Bound = math.inf
    shape: tuple[int, ...]
    dtype: DType = "float32"
    #: The field holds a bare number, which trainers see as an array of one.
    scalar: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        for bound in (self.low, self.high):
            if isinstance(bound, list) and len(bound) != math.prod(self.shape):
                raise ValueError(f"{len(bound)} bounds do not fit the shape {self.shape}")
        if np.any(np.greater(self.low, self.high)):
            raise ValueError("low is above high")
        return self

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return as_array(value, self.shape, self.dtype, keep_dtype)

    def to_field(self, member: Any) -> Any:
        array = self.from_field(member, keep_dtype=True)
        return array.item() if self.scalar else array

    def limits(self) -> tuple[NDArray, NDArray]:
        """Return each element's least and greatest value, as flat arrays of the dtype."""
        dtype: np.dtype[Any] = np.dtype(self.dtype)
        bounds = [np.array(one, object, ndmin=1) for one in (self.low, self.high)]
        if dtype.kind != "f":
            widest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            bounds = [np.clip(one, *np.array(widest, object)) for one in bounds]
        low, high = (np.full(math.prod(self.shape), one.astype(dtype)) for one in bounds)
        return low, high

    def sample(self, rng: np.random.Generator) -> Any:
        low, high = self.limits()
        if low.dtype.kind != "f":
            return rng.integers(low, high, dtype=low.dtype, endpoint=True).reshape(self.shape)
        # Where a side is open or vast, stay near zero or near the other side.
        least, most = low.astype(float), high.astype(float)
        drawn = rng.uniform(
            np.where(least < -1e15, np.minimum(most, 0) - 1, least),
            np.where(most > 1e15, np.maximum(least, 0) + 1, most),
        )
        return np.clip(drawn.astype(low.dtype), low, high).reshape(self.shape)


class Discrete(_Space):
    """One of the ``n`` whole numbers from ``start``."""

    kind: Literal["discrete"] = "discrete"
    n: int = Field(ge=1)
    start: int = 0
    dtype: DType = "int64"

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        number = whole(value, self.start, self.n)
        return number if self.dtype == "int64" else np.dtype(self.dtype).type(number)

    def to_field(self, member: Any) -> Any:
        return whole(member, self.start, self.n)

    def sample(self, rng: np.random.Generator) -> Any:
        return self.from_field(self.start + int(rng.integers(self.n)))


class Choice(_Space):
    """The field holds one of ``values``. Trainers see its index, in a ``Discrete`` space."""

    kind: Literal["choice"] = "choice"
    values: list[str | bool | int | float | None] = Field(min_length=1)

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        value = getattr(value, "value", value)  # An enumeration's member.
        if value not in self.values:
            raise expected(f"one of {reprlib.repr(self.values)}", value)
        return self.values.index(value)

    def to_field(self, member: Any) -> Any:
        return self.values[whole(member, 0, len(self.values))]

    def sample(self, rng: np.random.Generator) -> Any:
        return int(rng.integers(len(self.values)))


class MultiDiscrete(_Space):
    """An array whose every element is one of ``nvec`` whole numbers from ``start``."""

    kind: Literal["multi_discrete"] = "multi_discrete"
    nvec: Integers
    start: Integers = 0
    dtype: DType = "int64"

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        counts = np.array(self.nvec)
        array = as_array(value, counts.shape, self.dtype)
        if np.any((array < self.start) | (array >= counts + self.start)):
            raise expected(f"{self.start} up to but not {(counts + self.start).tolist()}", value)
        return array

    def sample(self, rng: np.random.Generator) -> Any:
        return np.asarray(rng.integers(self.nvec) + self.start, self.dtype)


class MultiBinary(_Space):
    """An int8 array of zeros and ones. ``n`` is its length or its shape."""

    kind: Literal["multi_binary"] = "multi_binary"
    n: int | tuple[int, ...]

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        array = as_array(value, *_form(self))
        if array.view(np.uint8).max(initial=0) > 1:
            raise expected("zeros and ones", value)
        return array

    def sample(self, rng: np.random.Generator) -> Any:
        return rng.integers(2, size=self.n, dtype=np.int8)


class Text(_Space):
    """A string of the characters in ``charset``."""

    kind: Literal["text"] = "text"
    max_length: int = Field(ge=0)
    min_length: int = Field(default=1, ge=0)
    charset: str = string.digits + string.ascii_uppercase + string.ascii_lowercase

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        if not isinstance(value, str):
            raise expected("text", value)
        return str(value)

    def sample(self, rng: np.random.Generator) -> Any:
        length = rng.integers(self.min_length, self.max_length + 1)
        return "".join(self.charset[at] for at in rng.integers(len(self.charset), size=length))


class Tuple(_Space):
    """One member of each of ``spaces``, in order."""

    kind: Literal["tuple"] = "tuple"
    spaces: list[Space]

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return tuple(space.from_field(part, keep_dtype) for space, part in _pairs(self, value))

    def to_field(self, member: Any) -> Any:
        return [space.to_field(part) for space, part in _pairs(self, member)]

    def sample(self, rng: np.random.Generator) -> Any:
        return tuple(space.sample(rng) for space in self.spaces)


class Dict(_Space):
    """One member of each of ``spaces``, by name."""

    kind: Literal["dict"] = "dict"
    spaces: dict[str, Space]
    #: A member's keys are whole numbers, which ``spaces`` holds as text.
    int_keys: bool = Field(default=False, exclude_if=lambda one: not one)

    def key(self, name: str) -> Any:
        """Return a member's key for a name in ``spaces``."""
        return int(name) if self.int_keys else name

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return _each(self, value, lambda space, part: space.from_field(part, keep_dtype))

    def to_field(self, member: Any) -> Any:
        return _each(self, member, lambda space, part: space.to_field(part))

    def sample(self, rng: np.random.Generator) -> Any:
        return {self.key(name): space.sample(rng) for name, space in self.spaces.items()}


class Sequence(_Space):
    """Any number of members of ``space``: a tuple or, with ``stack``, one batch of them."""

    kind: Literal["sequence"] = "sequence"
    space: Space
    stack: bool = False

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        if self.stack:
            return _batch(self.space, value, keep_dtype)
        return tuple(self.space.from_field(one, keep_dtype) for one in _items(value))

    def to_field(self, member: Any) -> Any:
        if self.stack:
            return super().to_field(member)
        return [self.space.to_field(one) for one in _items(member)]

    def sample(self, rng: np.random.Generator) -> Any:
        count = int(rng.geometric(0.25))
        if self.stack:
            return _sample_batch(self.space, count, rng)
        return tuple(self.space.sample(rng) for _ in range(count))


class Graph(_Space):
    """A batch of nodes, a batch of edges, and the two nodes that each edge links.

    A field holds these three in that order. The last two are None if there are no edges.
    """

    kind: Literal["graph"] = "graph"
    node_space: Space
    edge_space: Space | None = None

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        from gymnasium.spaces import GraphInstance

        return GraphInstance(*self._parts(value, keep_dtype))

    def to_field(self, member: Any) -> Any:
        return self._parts(member, keep_dtype=True)

    def sample(self, rng: np.random.Generator) -> Any:
        nodes, edges = rng.integers(2, 10, size=2).tolist()
        drawn = _sample_batch(self.node_space, nodes, rng)
        if self.edge_space is None:
            return drawn, None, None
        links = rng.integers(nodes, size=(edges, 2), dtype=np.int32)
        return drawn, _sample_batch(self.edge_space, edges, rng), links

    def _parts(self, value: Any, keep_dtype: bool) -> list[Any]:
        if not isinstance(value, list | tuple) or len(value) != 3:
            raise expected("nodes, edges and edge links", value)
        nodes, edges, links = value
        if edges is not None:
            if self.edge_space is None:
                raise expected("no edges", edges)
            edges = _batch(self.edge_space, edges, keep_dtype)
        if links is not None:
            links = as_array(links, (len(_items(links)), 2), "int32", keep_dtype=True)
        return [_batch(self.node_space, nodes, keep_dtype), edges, links]


class OneOf(_Space):
    """An index into ``spaces``, and a member of that space."""

    kind: Literal["one_of"] = "one_of"
    spaces: list[Space] = Field(min_length=1)

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        index = self._index(value)
        return np.int64(index), self.spaces[index].from_field(value[1], keep_dtype)

    def to_field(self, member: Any) -> Any:
        index = self._index(member)
        return [index, self.spaces[index].to_field(member[1])]

    def sample(self, rng: np.random.Generator) -> Any:
        index = rng.integers(len(self.spaces))
        return index, self.spaces[index].sample(rng)

    def _index(self, value: Any) -> int:
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise expected("an index and a value", value)
        return whole(value[0], 0, len(self.spaces))


class Custom(_Space):
    """A space of some other class, whose members are plain data and pass unchecked.

    A sample is one of ``examples``.
    """

    kind: Literal["custom"] = "custom"
    name: str
    examples: list[Any] = []

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return value

    def sample(self, rng: np.random.Generator) -> Any:
        if not self.examples:
            raise Unsupported(f"The space {self.name} has no examples to draw from.")
        return self.examples[rng.integers(len(self.examples))]


Space: TypeAlias = Annotated[
    (Box | Discrete | Choice | MultiDiscrete | MultiBinary | Text | Custom)
    | (Tuple | Dict | Sequence | Graph | OneOf),
    Field(discriminator="kind"),
]


def _pairs(space: Tuple, value: Any) -> zip[tuple[Space, Any]]:
    parts = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(parts, list | tuple) or len(parts) != len(space.spaces):
        raise expected(f"a tuple of {len(space.spaces)}", value)
    return zip(space.spaces, parts, strict=True)


def _each(space: Dict, value: Any, convert: Any) -> dict[Any, Any]:
    if space.int_keys and isinstance(value, Mapping):
        value = {str(key): part for key, part in value.items()}
    if not isinstance(value, Mapping) or not space.spaces.keys() <= value.keys():
        raise expected(f"a dict with the keys {', '.join(space.spaces)}", value)
    converted = {}
    for name, part_space in space.spaces.items():
        try:
            converted[space.key(name)] = convert(part_space, value[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return converted


def _items(value: Any) -> Any:
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
        raise expected("a sequence", value)
    return value


def _form(space: Box | Discrete | MultiDiscrete | MultiBinary) -> tuple[tuple[int, ...], str]:
    if isinstance(space, MultiBinary):
        return (space.n,) if isinstance(space.n, int) else space.n, "int8"
    if isinstance(space, MultiDiscrete):
        return np.shape(space.nvec), space.dtype
    return space.shape if isinstance(space, Box) else (), space.dtype


def _batch(space: Space, value: Any, keep_dtype: bool) -> Any:
    """Return ``value`` as Gymnasium batches members: each array gains a first axis."""
    match space:
        case Tuple():
            return tuple(_batch(one, part, keep_dtype) for one, part in _pairs(space, value))
        case Dict():
            return _each(space, value, lambda one, part: _batch(one, part, keep_dtype))
        case Box() | Discrete() | MultiDiscrete() | MultiBinary():
            shape, dtype = _form(space)
            return as_array(value, (len(_items(value)), *shape), dtype, keep_dtype)
    return tuple(space.from_field(one, keep_dtype) for one in _items(value))


def _sample_batch(space: Space, count: int, rng: np.random.Generator) -> Any:
    if isinstance(space, Tuple):
        return tuple(_sample_batch(one, count, rng) for one in space.spaces)
    if isinstance(space, Dict):
        return {space.key(k): _sample_batch(one, count, rng) for k, one in space.spaces.items()}
    return _batch(space, [space.sample(rng) for _ in range(count)], keep_dtype=False)


class Spaces(BaseModel):
    """What a trainer sees of the observation model, and how its action fills the action model.

    Each space describes the field named beside it. With no field named, the space is a ``Dict``
    whose keys are fields of the model.
    """

    model_config = ConfigDict(defer_build=True)

    observation: Space
    observation_field: str | None = None
    action: Space
    action_field: str | None = None
    #: The observation's fields that join its metadata in ``info``. By default, all the others.
    info_fields: list[str] | None = None
    #: A field with a 1 for each legal action of a discrete space, and a 0 for each other.
    action_mask_field: str | None = None
    #: A boolean field that says a limit was reached, even by a step that also terminated.
    truncated_field: str | None = None
    #: The settings without which the environment does not fill these fields.
    settings: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        for role in ("observation", "action"):
            if getattr(self, f"{role}_field") is None and not isinstance(getattr(self, role), Dict):
                raise ValueError(f"name the {role}_field, or make the {role} space a Dict")
        return self

    def action_fields(self, action: Any) -> dict[str, Any]:
        """Return the action model's fields for a member of the action space."""
        value = self.action.to_field(action)
        return value if self.action_field is None else {self.action_field: value}
