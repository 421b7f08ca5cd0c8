"""How a value from the wire is stored as strict JSON, and how it is digested.

Both are part of the stored format: a change here makes old recordings differ.
"""

from __future__ import annotations

import base64
import datetime
import functools
import hashlib
import json
import math
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.core.env.arrays import NUMERIC_KINDS, NDArray

#: JavaScript, and a pandas column with gaps, hold every number in a double.
EXACT_INTEGERS = 2**53
_DTYPE = re.compile(rf"[<>|][{NUMERIC_KINDS}]\d{{1,2}}")
_AS_THEY_ARE = frozenset({type(None), str, bool})
_SCALARS = (bool, int, float)
MAX_ARRAY_BYTES = 512 * 2**20

_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def to_stored(value: Any, *, canonical: bool = False) -> Any:
    """Tag what JSON cannot hold. The canonical form is only for digests, and loses detail."""
    kind = type(value)
    if kind in _AS_THEY_ARE or (kind is int and -EXACT_INTEGERS < value < EXACT_INTEGERS):
        return value
    if isinstance(value, dict):
        if all([isinstance(key, str) and key[:1] != "$" for key in value]):  # noqa: C419
            return {
                key: item if type(item) in _AS_THEY_ARE else to_stored(item, canonical=canonical)
                for key, item in value.items()
            }
        pairs = to_stored(list(map(list, value.items())), canonical=canonical)
        return {"$dict": sorted(pairs, key=_canonical_json) if canonical else pairs}
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            return {"$float": repr(value)}
        # Many JSON tools rewrite 1.0 as 1.
        if not (canonical and value.is_integer()):
            return value
        value = int(value)
    if isinstance(value, int):
        return value if abs(value) < EXACT_INTEGERS else {"$int": hex(value)}
    if isinstance(value, list | tuple):
        items = [to_stored(item, canonical=canonical) for item in value]
        return items if canonical or isinstance(value, list) else {"$tuple": items}
    if isinstance(value, set | frozenset):
        items = sorted(to_stored(list(value), canonical=canonical), key=_canonical_json)
        return {"$set" if isinstance(value, set) else "$frozenset": items}
    if isinstance(value, complex):
        return {"$complex": to_stored([value.real, value.imag], canonical=canonical)}
    if isinstance(value, np.ndarray):
        return {"$array": _summarise_array(value) if canonical else _pack_array(value)}
    if isinstance(value, bytes | bytearray):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime.datetime):
        return {"$datetime": value.isoformat()}
    raise TypeError(f"{type(value).__name__} is not a type of the wire")


def canonical_text(value: Any) -> str:
    """Return the text of which ``digest`` is the hash."""
    return _canonical_json(to_stored(value, canonical=True))


def digest(value: Any) -> str:
    if type(value) is np.ndarray:
        return row_digests(value[np.newaxis])[0]
    return _scalar_digest(value) if type(value) in _SCALARS else _text_digest(value)


def row_digests(batch: NDArray) -> list[str]:
    """Return the digest of each array along a batch's first axis."""
    form, sha256 = _array_form(batch.dtype, batch.shape[1:]), hashlib.sha256
    data = _canonical_numbers(batch).view(np.uint8).data
    size = len(data) // len(batch)
    return [
        sha256((form % sha256(data[at : at + size]).hexdigest()).encode()).hexdigest()[:16]
        for at in (range(0, len(data), size) if size else [0] * len(batch))
    ]


def _text_digest(value: Any) -> str:
    return hashlib.sha256(canonical_text(value).encode()).hexdigest()[:16]


_scalar_digest = functools.lru_cache(maxsize=4096, typed=True)(_text_digest)


@functools.lru_cache(maxsize=256)
def _array_form(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    return _canonical_json({"$array": {"dtype": dtype.name, "shape": list(shape), "sha256": "%s"}})


def fields_of(observation: Mapping[str, Any]) -> dict[str, Any]:
    """Name each part that has a digest. Each key of ``metadata`` counts as a field of its own."""
    fields = {}
    for name, value in observation.items():
        if name == "metadata" and isinstance(value, dict):
            fields.update({f"metadata.{key}": item for key, item in value.items()})
        else:
            fields[name] = value
    return fields


def _pack_array(array: NDArray) -> dict[str, Any]:
    data = base64.b64encode(zlib.compress(array.tobytes(), 3)).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "zlib": data}


def _summarise_array(array: NDArray) -> dict[str, Any]:
    sha256 = hashlib.sha256(_canonical_numbers(array).view(np.uint8).data).hexdigest()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": sha256}


def _canonical_numbers(array: NDArray) -> NDArray:
    kind, numbers = array.dtype.kind, array.ravel()
    if kind == "c":
        numbers = np.stack([numbers.real, numbers.imag], axis=1)
    if kind in "fc":
        # Processors disagree on the bits of a NaN, and a long double has padding.
        numbers = numbers.astype("<f8")
        numbers[np.isnan(numbers)] = np.nan
    else:
        numbers = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<"))
    return numbers.ravel()


class Unpacker:
    """Undoes ``to_stored`` for one row, whose arrays may unpack to ``MAX_ARRAY_BYTES`` in all."""

    def __init__(self) -> None:
        self._allowance = MAX_ARRAY_BYTES

    def unpack(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.unpack(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        if not any(key.startswith("$") for key in stored):
            return {key: self.unpack(item) for key, item in stored.items()}
        match list(stored.items()):
            case [("$float", str(text))]:
                return float(text)
            case [("$int", str(text))]:
                return int(text, 0)
            case [("$bytes", str(text))]:
                return base64.b64decode(text, validate=True)
            case [("$datetime", str(text))]:
                return datetime.datetime.fromisoformat(text)
            case [("$tuple", list(items))]:
                return tuple(self.unpack(items))
            case [("$set", list(items))]:
                return set(self.unpack(items))
            case [("$frozenset", list(items))]:
                return frozenset(self.unpack(items))
            case [("$complex", [real, imaginary])]:
                return complex(self.unpack(real), self.unpack(imaginary))
            case [("$dict", list(pairs))]:
                return {_hashable(key): item for key, item in self.unpack(pairs)}
            case [("$array", {"dtype": str(dtype), "shape": list(shape), "zlib": str(data)})]:
                return self._array(dtype, shape, data)
        raise ValueError(f"{next(key for key in stored if key[:1] == '$')[:40]!r} is malformed")

    def _array(self, dtype: str, shape: list[Any], data: str) -> NDArray:
        if not _DTYPE.fullmatch(dtype) or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array needs a numeric dtype and a shape of whole numbers")
        self._allowance -= math.prod(max(1, n) for n in shape) * np.dtype(dtype).itemsize
        if self._allowance < 0:
            raise ValueError(f"its arrays are over the limit of {MAX_ARRAY_BYTES >> 20} MiB")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        inflater = zlib.decompressobj()
        try:
            raw = inflater.decompress(base64.b64decode(data, validate=True), size + 1)
        except zlib.error as error:
            raise ValueError(f"an array's data is damaged ({error})") from None
        if len(raw) != size or not inflater.eof:
            raise ValueError(f"an array's data does not fit its shape {shape}")
        return np.ndarray(shape, dtype, bytearray(raw))


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
