"""Gymnasium's spaces as plain data, and how an environment's fields map to them.

Nothing here imports Gymnasium, so an environment can declare its spaces without it.
"""

from __future__ import annotations

import math
import operator
import reprlib
import string
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from openenv.core.env.arrays import NDArray

__all__ = [
    "Box",
    "Choice",
    "Dict",
    "Discrete",
    "MultiBinary",
    "MultiDiscrete",
    "Space",
    "Spaces",
    "Text",
    "Tuple",
]


def _read_bound(value: Any) -> int | float | list[int | float]:
    items = np.asarray(value, dtype=object).ravel().tolist()
    numbers = [int(one) if isinstance(one, int | np.integer) else float(one) for one in items]
    if any(map(math.isnan, numbers)):
        raise ValueError("a bound cannot be NaN")
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _write_bound(bound: Any) -> Any:
    """JSON has no infinity, so write it as the text that ``float`` reads."""
    if isinstance(bound, list):
        return [_write_bound(one) for one in bound]
    return str(bound) if math.isinf(bound) else bound


def _dtype_name(value: Any) -> str:
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except TypeError as error:
        raise ValueError(str(error)) from None
    if dtype.kind not in "biuf":
        raise ValueError(f"expected a dtype of real numbers, not {dtype}")
    return dtype.name


_Bound: TypeAlias = Annotated[Any, PlainValidator(_read_bound), PlainSerializer(_write_bound)]
_DType: TypeAlias = Annotated[str, BeforeValidator(_dtype_name)]
_Integers: TypeAlias = Annotated[Any, PlainValidator(lambda one: np.asarray(one, int).tolist())]


def _expected(what: str, value: Any) -> ValueError:
    return ValueError(f"expected {what}, not {reprlib.repr(value)}")


def _array(value: Any, shape: tuple[int, ...], dtype: str, keep_dtype: bool = False) -> NDArray:
    """Return ``value`` as an array of this shape. A flat list will do, as JSON wires send."""
    array = np.asarray(value)
    if array.shape != shape:
        if array.ndim > 1 or array.size != math.prod(shape):
            raise ValueError(f"expected the shape {shape}, not {array.shape}")
        array = array.reshape(shape)
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise _expected("numbers", value)
    if keep_dtype and isinstance(value, np.ndarray):
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise _expected(f"whole numbers that fit {dtype}", value)
    return cast


def _whole(value: Any, first: int, count: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise _expected("a whole number", value) from None
    if not first <= number < first + count:
        raise _expected(f"{first} to {first + count - 1}", number)
    return number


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
    low: _Bound = -math.inf
    high: _Bound = math.inf
    shape: tuple[int, ...]
    dtype: _DType = "float32"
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
        return _array(value, self.shape, self.dtype, keep_dtype)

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
    dtype: _DType = "int64"

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        number = _whole(value, self.start, self.n)
        return number if self.dtype == "int64" else np.dtype(self.dtype).type(number)

    def to_field(self, member: Any) -> Any:
        return _whole(member, self.start, self.n)

    def sample(self, rng: np.random.Generator) -> Any:
        return self.from_field(self.start + int(rng.integers(self.n)))


class Choice(_Space):
    """The field holds one of ``values``. Trainers see its index, in a ``Discrete`` space."""

    kind: Literal["choice"] = "choice"
    values: list[str | bool | int | float | None] = Field(min_length=1)

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        value = getattr(value, "value", value)  # An enumeration's member.
        if value not in self.values:
            raise _expected(f"one of {reprlib.repr(self.values)}", value)
        return self.values.index(value)

    def to_field(self, member: Any) -> Any:
        return self.values[_whole(member, 0, len(self.values))]

    def sample(self, rng: np.random.Generator) -> Any:
        return int(rng.integers(len(self.values)))


class MultiDiscrete(_Space):
    """An array whose every element is one of ``nvec`` whole numbers from ``start``."""

    kind: Literal["multi_discrete"] = "multi_discrete"
    nvec: _Integers
    start: _Integers = 0
    dtype: _DType = "int64"

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        counts = np.array(self.nvec)
        array = _array(value, counts.shape, self.dtype)
        if np.any((array < self.start) | (array >= counts + self.start)):
            raise _expected(f"{self.start} up to but not {(counts + self.start).tolist()}", value)
        return array

    def sample(self, rng: np.random.Generator) -> Any:
        return np.asarray(rng.integers(self.nvec) + self.start, self.dtype)


class MultiBinary(_Space):
    """An int8 array of zeros and ones. ``n`` is its length or its shape."""

    kind: Literal["multi_binary"] = "multi_binary"
    n: int | tuple[int, ...]

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        array = _array(value, (self.n,) if isinstance(self.n, int) else self.n, "int8")
        if array.view(np.uint8).max(initial=0) > 1:
            raise _expected("zeros and ones", value)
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
            raise _expected("text", value)
        return str(value)

    def sample(self, rng: np.random.Generator) -> Any:
        length = rng.integers(self.min_length, self.max_length + 1)
        return "".join(self.charset[at] for at in rng.integers(len(self.charset), size=length))


class Tuple(_Space):
    """One member of each of ``spaces``, in order."""

    kind: Literal["tuple"] = "tuple"
    spaces: list[Space]

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return tuple(space.from_field(part, keep_dtype) for space, part in self._parts(value))

    def to_field(self, member: Any) -> Any:
        return [space.to_field(part) for space, part in self._parts(member)]

    def sample(self, rng: np.random.Generator) -> Any:
        return tuple(space.sample(rng) for space in self.spaces)

    def _parts(self, value: Any) -> zip[tuple[Space, Any]]:
        parts = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(parts, list | tuple) or len(parts) != len(self.spaces):
            raise _expected(f"a tuple of {len(self.spaces)}", value)
        return zip(self.spaces, parts, strict=True)


class Dict(_Space):
    """One member of each of ``spaces``, by name."""

    kind: Literal["dict"] = "dict"
    spaces: dict[str, Space]

    def from_field(self, value: Any, keep_dtype: bool = False) -> Any:
        return self._each(value, lambda space, part: space.from_field(part, keep_dtype))

    def to_field(self, member: Any) -> Any:
        return self._each(member, lambda space, part: space.to_field(part))

    def sample(self, rng: np.random.Generator) -> Any:
        return {name: space.sample(rng) for name, space in self.spaces.items()}

    def _each(self, value: Any, convert: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not self.spaces.keys() <= value.keys():
            raise _expected(f"a dict with the keys {', '.join(self.spaces)}", value)
        converted = {}
        for name, space in self.spaces.items():
            try:
                converted[name] = convert(space, value[name])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return converted


Space: TypeAlias = Annotated[
    Box | Discrete | Choice | MultiDiscrete | MultiBinary | Text | Tuple | Dict,
    Field(discriminator="kind"),
]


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
