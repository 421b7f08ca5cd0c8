"""The packed rows in which a group's step returns rewards, endings and the numbers in ``info``.

A row is a reward, the flags terminated and truncated, a flag for each cell that says whether it
counts, and then the cells. The client chooses the cells, so all of a vector's groups have the same.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from openenv.errors import OpenEnvError

#: The version of the group messages.
VERSION = 2
MAX_GROUP_SIZE = 65_536

#: What a call leaves of a member's episode. A reply has one byte of these for each member.
RUNNING, ENDED, OVER_AT_RESET, FAILED = range(4)

#: A key of ``info``, the name of its type, and its shape if it is an array.
Cell: TypeAlias = tuple[str, str, tuple[int, ...] | None]

_CODES: dict[type, str] = {bool: "?", int: "q", float: "d"}
_CODES |= {np.int8: "b", np.int16: "h", np.int32: "i", np.int64: "q"}
_CODES |= {np.uint8: "B", np.uint16: "H", np.uint32: "I", np.uint64: "Q"}
_CODES |= {np.float16: "e", np.float32: "f", np.float64: "d"}
#: The types of number that a row can hold.
NUMBER_TYPES = frozenset(_CODES)
_BY_NAME = {kind.__name__: kind for kind in _CODES}
_MAX_ARRAY_BYTES = 2**20


def other_version(side: str) -> OpenEnvError:
    """Return the error for a client and a server whose group messages differ."""
    return OpenEnvError(
        f"This client and its server cannot run make or make_vec together, as the {side} is of "
        "an earlier release. Upgrade openenv-runtime there, and build any image of it again.",
        code="INCOMPATIBLE",
    )


def cell_for(key: Any, value: Any) -> Cell | None:
    """Return the cell that would hold an item of ``info``, if one can."""
    if type(key) is not str:
        return None
    if type(value) in _CODES:
        return key, type(value).__name__, None
    fits = type(value) is np.ndarray and value.ndim and 0 < value.nbytes <= _MAX_ARRAY_BYTES
    return (key, value.dtype.name, value.shape) if fits and value.dtype.name in _BY_NAME else None


class RowFormat:
    """Packs and unpacks rows with these cells.

    Raises:
        KeyError, ValueError: A cell has an unknown type, or is too large.
    """

    def __init__(self, cells: Sequence[Cell] = ()) -> None:
        self.cells = tuple(cells)
        count = len(cells)
        fields: list[Any] = [("reward", "<d"), ("terminated", "?"), ("truncated", "?")]
        fields += [(f"_{at}", "?") for at in range(count)]
        codes, self._blank = ["<d??", "?" * count], list[Any]([False] * count)
        #: By key: the place of its flag, its type, and an array's dtype and shape.
        self._places: dict[str, tuple[int, Any, Any, Any]] = {}
        for at, (key, name, shape) in enumerate(cells):
            kind = _BY_NAME[name]
            dtype = np.dtype(np.dtype(f"<{_CODES[kind]}").str)  # "q" alone is NumPy's longlong.
            size = math.prod(shape or ()) * dtype.itemsize
            if not 0 < size <= _MAX_ARRAY_BYTES:
                raise ValueError(f"a cell holds 1 to {_MAX_ARRAY_BYTES} bytes, not {size}")
            fields.append((str(at), dtype, shape or ()))
            codes.append(f"{size}s" if shape else _CODES[kind])
            self._blank.append(b"" if shape else 0)
            self._places[key] = at, np.ndarray if shape else kind, dtype, shape
        self.dtype = np.dtype(fields)
        #: For each cell: its key, the key of its mask, its field of ``dtype``, and its flag's byte.
        self.names = [(one[0], f"_{one[0]}", str(at), 10 + at) for at, one in enumerate(cells)]
        self.names.sort()
        self.packer = struct.Struct("".join(codes))
        #: Takes a reward and the two endings, and returns a row with no ``info``.
        self.pack_bare = struct.Struct(f"<d??{self.packer.size - 10}x").pack
        self._usual = [*self._places, *(kind for _, kind, _, _ in self._places.values())]
        self._flags = (True,) * count
        self._arrays = [(at, one, shape) for at, _, one, shape in self._places.values() if shape]

    def pack_usual(
        self, reward: float, terminated: bool, truncated: bool, info: Mapping[Any, Any]
    ) -> bytes | None:
        """Return the row if ``info`` has an item for each cell, in their order, and no other."""
        given = [*info.values()]
        if [*info, *map(type, given)] != self._usual:
            return None
        for at, dtype, shape in self._arrays:
            array = given[at]
            if array.shape != shape or array.dtype != dtype:
                return None
            given[at] = array.tobytes()
        try:
            return self.packer.pack(reward, terminated, truncated, *self._flags, *given)
        except struct.error:
            return None

    def pack(
        self, reward: float, terminated: bool, truncated: bool, info: Mapping[Any, Any]
    ) -> tuple[bytes, dict[Any, Any]]:
        """Return a row, and the items of ``info`` that no cell holds."""
        values, places, count, rest = self._blank.copy(), self._places, len(self.cells), {}
        for key, value in info.items():
            at, kind, dtype, shape = places.get(key) or (0, None, None, None)
            if type(value) is not kind:
                rest[key] = value
            elif shape is None:
                values[at], values[count + at] = True, value
            elif value.shape == shape and value.dtype == dtype:
                values[at], values[count + at] = True, value.tobytes()
            else:
                rest[key] = value
        try:
            return self.packer.pack(reward, terminated, truncated, *values), rest
        except struct.error:  # An integer beyond 64 bits.
            return self.pack_bare(reward, terminated, truncated), dict(info)

    def info(self, values: Sequence[Any]) -> dict[str, Any]:
        """Return the ``info`` in what ``packer`` unpacks after a row's reward and endings."""
        info, count = {}, len(self.cells)
        for key, (at, kind, dtype, shape) in self._places.items():
            if values[at]:
                value = values[count + at]
                info[key] = np.ndarray(shape, dtype, bytearray(value)) if shape else kind(value)
        return info
