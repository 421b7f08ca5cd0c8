"""Checks and conversions of the numbers that spaces hold."""

from __future__ import annotations

import math
import operator
import reprlib
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from openenv.core.env.arrays import NDArray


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


Bound: TypeAlias = Annotated[Any, PlainValidator(_read_bound), PlainSerializer(_write_bound)]
DType: TypeAlias = Annotated[str, BeforeValidator(_dtype_name)]
Integers: TypeAlias = Annotated[Any, PlainValidator(lambda one: np.asarray(one, int).tolist())]


def expected(what: str, value: Any) -> ValueError:
    """Return the error for a ``value`` that is not ``what``."""
    return ValueError(f"expected {what}, not {reprlib.repr(value)}")


def as_array(value: Any, shape: tuple[int, ...], dtype: str, keep_dtype: bool = False) -> NDArray:
    """Return ``value`` as an array of this shape. A flat list will do, as JSON wires send."""
    array = np.asarray(value)
    if array.shape != shape:
        if array.ndim > 1 or array.size != math.prod(shape):
            raise ValueError(f"expected the shape {shape}, not {array.shape}")
        array = array.reshape(shape)
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise expected("numbers", value)
    if keep_dtype and isinstance(value, np.ndarray):
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise expected(f"whole numbers that fit {dtype}", value)
    return cast


def whole(value: Any, first: int, count: int) -> int:
    """Return ``value`` as one of the ``count`` whole numbers from ``first``, or raise."""
    try:
        number = operator.index(value)
    except TypeError:
        raise expected("a whole number", value) from None
    if not first <= number < first + count:
        raise expected(f"{first} to {first + count - 1}", number)
    return number
