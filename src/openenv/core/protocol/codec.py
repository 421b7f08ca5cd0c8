"""MessagePack with array buffers."""

from __future__ import annotations

import dataclasses
import functools
import math
import struct
import threading
from typing import Any, Generic, TypeVar

import lz4.block
import msgspec
import numpy as np
import pydantic_core
from pydantic import BaseModel

from openenv.core.env.arrays import NUMERIC_KINDS, NDArray, is_tensor, to_numpy
from openenv.core.protocol import values
from openenv.core.protocol.messages import too_deep, too_large
from openenv.core.protocol.plain import from_numpy
from openenv.errors import InvalidRequest

_RAW_ARRAY, _LZ4_ARRAY, _BIG_INTEGER = 1, 2, 3
#: Below this, sending the bytes costs less than compressing them.
_COMPRESS_FROM = 8192
_PROBE_BYTES = 65536

T = TypeVar("T")


@functools.lru_cache(maxsize=256)
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    name = dtype.str.encode()
    return struct.pack(f"<BB{len(name)}s{len(shape)}I", len(name), len(shape), name, *shape)


@functools.lru_cache(maxsize=256)
def _read_array_header(header: bytes) -> tuple[np.dtype[Any], tuple[int, ...], int, int]:
    """Return the dtype, the shape, the size in bytes and what the array counts as."""
    name = header[2 : 2 + header[0]].decode("ascii")
    if name[0] not in "<>|" or name[1] not in NUMERIC_KINDS or not name[2:].isdigit():
        raise ValueError(f"{name!r} is not a numeric dtype")
    dtype = np.dtype(name)
    shape = struct.unpack(f"<{header[1]}I", header[2 + header[0] :])
    # An empty array with huge axes is still huge to whatever turns it into lists.
    cost = math.prod(max(1, length) for length in shape) * dtype.itemsize
    return dtype, shape, math.prod(shape) * dtype.itemsize, cost


def _sample_compresses(array: NDArray) -> bool:
    """Try a part of a large array, so that noise costs no pass over all of it."""
    sample = array.ravel().view(np.uint8)[array.nbytes // 2 :][:_PROBE_BYTES]
    return len(lz4.block.compress(sample, store_size=False)) < _PROBE_BYTES * 0.75


def _encode_other(compress: bool, value: Any) -> Any:
    # A masked array's buffer lacks its mask. As a list, it has None for each masked value.
    whole = isinstance(value, np.ndarray) and not hasattr(value, "mask")
    if whole and value.dtype.kind in NUMERIC_KINDS and value.dtype.isbuiltin != 2:
        header, size = _array_header(value.dtype, value.shape), value.nbytes
        data: Any = np.ascontiguousarray(value)
        worth_trying = compress and size >= _COMPRESS_FROM
        if worth_trying and (size <= 4 * _PROBE_BYTES or _sample_compresses(data)):
            packed = lz4.block.compress(data, store_size=False)
            if len(packed) < size:
                return msgspec.msgpack.Ext(_LZ4_ARRAY, header + packed)
        return msgspec.msgpack.Ext(_RAW_ARRAY, b"".join((header, data)))
    if whole and value.dtype.isbuiltin == 2 and (wide := to_numpy(value)) is not value:
        return _encode_other(compress, wide)
    if isinstance(value, np.ndarray | np.generic):
        return float(value) if isinstance(value, np.floating) else value.tolist()
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_tensor(value):
        return _encode_other(compress, to_numpy(value))
    return pydantic_core.to_jsonable_python(value, fallback=from_numpy)


ENCODERS = {
    compress: msgspec.msgpack.Encoder(enc_hook=functools.partial(_encode_other, compress))
    for compress in (False, True)
}


def _wrap_big_integers(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        size = value.bit_length() // 8 + 1
        return msgspec.msgpack.Ext(_BIG_INTEGER, value.to_bytes(size, "big", signed=True))
    if isinstance(value, msgspec.Struct):
        fields = _wrap_big_integers(msgspec.structs.asdict(value))
        return msgspec.structs.replace(value, **fields)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _wrap_big_integers(dataclasses.asdict(value))
    if isinstance(value, dict):
        return {_wrap_big_integers(key): _wrap_big_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_wrap_big_integers(item) for item in value]
    return value


def encode(message: Any, compress: bool = False) -> bytes:
    """Return a message's bytes. Tuples and sets are lists, unless ``values.mark`` has seen them."""
    try:
        return ENCODERS[compress].encode(message)
    except OverflowError:
        # NumPy's seeds and generator states have 128 bits.
        return ENCODERS[compress].encode(_wrap_big_integers(message))


class Decoder(Generic[T]):
    """Decodes messages of one type, whose arrays may unpack to ``limit`` bytes in all."""

    def __init__(self, kind: type[T], limit: int) -> None:
        self._limit = limit
        self._allowance = limit
        self._marked = False
        self._decode = msgspec.msgpack.Decoder(kind, ext_hook=self._decode_extension).decode

    def decode(self, message: bytes | bytearray | memoryview) -> T:
        self._allowance, self._marked = self._limit, False
        try:
            decoded = self._decode(message)
            return values.unmark(decoded) if self._marked else decoded
        except RecursionError:
            raise too_deep() from None
        except (
            msgspec.DecodeError,
            lz4.block.LZ4BlockError,
            struct.error,
            ValueError,
            TypeError,
            IndexError,
            OverflowError,
        ) as error:
            raise InvalidRequest(f"Malformed message: {str(error)[:300]}") from None

    def _decode_extension(self, code: int, body: memoryview) -> NDArray | int | values.Marker:
        if code == _BIG_INTEGER:
            return int.from_bytes(body, "big", signed=True)
        if code not in (_RAW_ARRAY, _LZ4_ARRAY):
            if code == values.MARKER:
                self._marked = True
                return values.Marker(bytes(body))
            raise ValueError(f"unknown extension type {code}")
        start = 2 + body[0] + 4 * body[1]
        dtype, shape, size, cost = _read_array_header(bytes(body[:start]))
        self._allowance -= cost
        if self._allowance < 0:
            raise too_large(self._limit, "The unpacked size of the message's arrays")
        if code == _LZ4_ARRAY:
            data = lz4.block.decompress(body[start:], size, True)
        else:
            data = bytearray(body[start:])
        if len(data) != size:
            raise ValueError(f"an array of shape {shape} takes {size} bytes, not {len(data)}")
        return np.ndarray(shape, dtype, data)


class _OwnDecoder(threading.local):
    def __init__(self) -> None:
        self.decode = Decoder(object, 2**60).decode


_own = _OwnDecoder()


def decode_own(message: bytes) -> Any:
    """Decode what this process has encoded, and so needs no limit."""
    return _own.decode(message)
