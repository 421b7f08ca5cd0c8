"""Messages between a worker and its child: JSON, followed by the bytes of the arrays.

Both ends run these same files, so the format has no version. In the JSON, every list is a tag
and its parts.
"""

from __future__ import annotations

import collections
import json
import socket
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

#: What the child sends first, in place of its reason not to start.
GREETING = b"\0"
_HEADER = struct.Struct("<QQ")
_ALIGNMENT = 16
SCALARS = frozenset({type(None), bool, int, float, str})
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class NotData(TypeError):
    """A value holds an object that cannot leave its process."""


def refuse(value: Any) -> Any:
    """Raise ``NotData``."""
    raise NotData(f"a {type(value).__name__} is not data")


class Alike(list):  # type: ignore[type-arg]
    """A list whose items mostly have one form, as a group's results do. It travels in columns."""


class _Packer:
    def __init__(self, other: Callable[[Any], Any]) -> None:
        self._other = other
        self.buffers: list[Any] = []
        self.size = 0

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if isinstance(value, (np.ndarray, np.generic)):
            if value.dtype.kind not in "biufc":
                return self.pack(value.tolist())
            tag = "array" if isinstance(value, np.ndarray) else "number"
            return [tag, value.dtype.str, value.shape, self._add(value.tobytes())]
        if kind is Alike:
            return self._columns(value)
        if isinstance(value, (dict, Mapping)):
            return ["dict", *map(self.pack, value), *map(self.pack, value.values())]
        for tag, container in _CONTAINERS.items():
            if isinstance(value, container):
                return [tag, *map(self.pack, value)]
        if isinstance(value, (bytes, bytearray)):
            return ["bytes", len(value), self._add(bytes(value))]
        if isinstance(value, (int, float, str)):
            return value
        if isinstance(value, complex):
            return ["complex", value.real, value.imag]
        if isinstance(value, collections.deque):
            return self.pack(list(value))
        if hasattr(kind, "__array__"):  # Old gym's LazyFrames, or a tensor.
            return self.pack(np.asarray(value.detach() if hasattr(kind, "detach") else value))
        return self.pack(self._other(value))

    def _columns(self, values: Any) -> Any:
        kinds = set(map(type, values))
        if kinds <= SCALARS:
            return ["scalars", values]
        kind, first = kinds.pop(), values[0]
        if kinds:
            pass
        elif kind is np.ndarray or issubclass(kind, np.generic):
            dtype, shape = first.dtype, first.shape
            if dtype.kind in "biufc" and kind is not np.ndarray:
                return ["rows", self.pack(np.array(values, dtype))]
            if shape and first.size and dtype.kind in "biufc":  # noqa: SIM102
                if all(one.dtype == dtype and one.shape == shape for one in values):
                    start = self._add(*[np.ascontiguousarray(one).data.cast("B") for one in values])
                    return ["rows", ["array", dtype.str, (len(values), *shape), start]]
        elif kind is tuple and first and len(set(map(len, values))) == 1:
            return ["tuples", *map(self._columns, zip(*values))]
        elif kind is dict and first and len(set(map(tuple, values))) == 1:
            parts = zip(*map(dict.values, values))
            return ["dicts", self.pack(list(first)), *map(self._columns, parts)]
        return ["list", *map(self.pack, values)]

    def _add(self, *parts: Any) -> int:
        start, length = self.size, sum(map(len, parts))
        padding = -length % _ALIGNMENT
        self.buffers += [*parts, bytes(padding)]
        self.size += length + padding
        return start


def _unpack(packed: Any, data: Any) -> Any:
    if type(packed) is not list:
        return packed
    tag = packed[0]
    if tag == "array" or tag == "number":
        array = np.ndarray(packed[2], packed[1], data, packed[3])
        return array if tag == "array" else array[()]
    if tag == "scalars":
        return packed[1]
    if tag == "bytes":
        return data[packed[2] : packed[2] + packed[1]].tobytes()
    parts = [one if type(one) is not list else _unpack(one, data) for one in packed[1:]]
    if tag == "rows":
        return list(parts[0])
    if tag == "dict":
        return dict(zip(parts, parts[len(parts) // 2 :]))
    if tag == "tuples":
        return list(zip(*parts))
    if tag == "dicts":
        return [dict(zip(parts[0], row)) for row in zip(*parts[1:])]
    return complex(*parts) if tag == "complex" else _CONTAINERS[tag](parts)


def encode(value: Any, other: Callable[[Any], Any] = refuse) -> bytes:
    """Return a message. What is not data is replaced with what ``other`` returns for it."""
    packer = _Packer(other)
    text = _dumps(packer.pack(value)).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return b"".join([_HEADER.pack(len(text), packer.size), text, *packer.buffers])


def receive(channel: socket.socket) -> Any:
    """Read one message, whose arrays are its own. Raise ``EOFError`` if the other end is gone."""
    length, size = _HEADER.unpack(_read(channel, _HEADER.size))
    body = _read(channel, length + size)
    return _unpack(json.loads(body[:length].tobytes()), body[length:])


def _read(channel: socket.socket, size: int) -> Any:
    data = np.empty(size, np.uint8)
    left = data.data
    while left:
        if not (count := channel.recv_into(left, 0, socket.MSG_WAITALL)):
            raise EOFError
        left = left[count:]
    return data
