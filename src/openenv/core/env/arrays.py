"""The Pydantic field type for NumPy arrays."""

from __future__ import annotations

import os
from typing import Annotated, Any, TypeAlias

import numpy as np
import numpy.typing as npt
from pydantic_core import core_schema

#: Booleans, signed and unsigned integers, floats and complex numbers.
NUMERIC_KINDS = "biufc"
_TORCH_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def is_tensor(value: Any) -> bool:
    """Return whether ``value`` has NumPy's array protocol, as JAX's and PyTorch's arrays do."""
    return hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")


def to_numpy(value: Any) -> npt.NDArray[Any]:
    """Return any library's array as NumPy's. A float that NumPy lacks is widened to float32."""
    if hasattr(value, "resolve_conj"):  # PyTorch's protocol refuses gradients, GPUs and bfloat16.
        value = value.detach().cpu().resolve_conj().resolve_neg()
        if value.is_floating_point() and str(value.dtype) not in _TORCH_FLOATS:
            value = value.float()
    array = np.asarray(value)
    if array.dtype.isbuiltin == 2 and np.can_cast(array.dtype, np.float32):  # JAX's bfloat16, say.
        return array.astype(np.float32)
    return array


def _as_array(value: Any) -> npt.NDArray[Any]:
    native = type(value) is np.ndarray and value.dtype.isbuiltin != 2
    array: npt.NDArray[Any] = value if native else to_numpy(value)
    if array.dtype.kind not in NUMERIC_KINDS:
        raise ValueError(f"expected an array of numbers, not of {array.dtype}")
    return array


class ArrayStash(dict[str, npt.NDArray[Any]]):
    """As a serializer's context, it takes each array in exchange for a token."""


def _as_json(array: npt.NDArray[Any], info: core_schema.SerializationInfo) -> Any:
    if not isinstance(info.context, ArrayStash) or array.dtype != np.uint8:
        return array.tolist()
    token = os.urandom(12).hex()
    info.context[token] = array
    return token


class _ArraySchema:
    @staticmethod
    def __get_pydantic_core_schema__(source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            _as_array,
            serialization=core_schema.plain_serializer_function_ser_schema(
                _as_json, info_arg=True, when_used="json"
            ),
        )

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "array", "items": {}, "format": "ndarray"}


#: A numeric NumPy array. It keeps its dtype and shape between our client and our server, and
#: is a nested list in JSON.
NDArray: TypeAlias = Annotated[npt.NDArray[Any], _ArraySchema]


def equal(left: Any, right: Any) -> bool:
    """Compare two values that may hold arrays at any depth."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return bool(np.array_equal(left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple) and type(left) is type(right):
        return len(left) == len(right) and all(map(equal, left, right))
    return bool(left == right)
