"""The packed rows in which a group's step returns rewards, endings and numeric ``info``.

A row is a reward, three flags (terminated, truncated, and whether the numbers that follow count),
and one number for each key of the *row format*. That format is JSON text, which every reply repeats
and both ends parse once: ``["float", ["lives", "int"]]`` is a float reward and one key.
"""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

#: What a step leaves of a member's episode. A reply has one byte of these for each member.
RUNNING, ENDED, OVER_AT_RESET, FAILED = range(4)

_CODES: dict[type, str] = {bool: "?", int: "q", float: "d"}
_CODES |= {np.int8: "b", np.int16: "h", np.int32: "i", np.int64: "q"}
_CODES |= {np.uint8: "B", np.uint16: "H", np.uint32: "I", np.uint64: "Q"}
_CODES |= {np.float16: "e", np.float32: "f", np.float64: "d"}
#: The types of number that a row can hold.
NUMBER_TYPES = frozenset(_CODES)
_BY_NAME = {kind.__name__: kind for kind in _CODES}


class RowFormat(NamedTuple):
    """A parsed row format."""

    text: str
    #: Each key of ``info``, with its type.
    keys: dict[str, type]
    #: The fields are ``reward``, ``terminated``, ``truncated``, ``given``, then ``0``, ``1``...
    dtype: np.dtype[Any]
    packer: struct.Struct


@functools.lru_cache(maxsize=256)
def parse_format(text: str) -> RowFormat:
    """Return the format that ``text`` describes."""
    reward, *named = json.loads(text)
    keys = {key: _BY_NAME[name] for key, name in named}
    codes = [_CODES[_BY_NAME[reward]], *"???", *(_CODES[kind] for kind in keys.values())]
    names = ["reward", "terminated", "truncated", "given", *map(str, range(len(keys)))]
    dtype = np.dtype([(name, f"<{code}") for name, code in zip(names, codes, strict=True)])
    return RowFormat(text, keys, dtype, struct.Struct("<" + "".join(codes)))


def _row_format(keys: Mapping[str, type], reward: type = float) -> RowFormat:
    """Return the format of rows that hold these keys, each with one of ``NUMBER_TYPES``."""
    named = [[key, kind.__name__] for key, kind in keys.items()]
    return parse_format(json.dumps([reward.__name__, *named], separators=(",", ":")))


@functools.lru_cache(maxsize=256)
def format_for(keys: tuple[Any, ...], kinds: tuple[type, ...]) -> RowFormat:
    """Return the format for an ``info`` with these keys and types, less what is not a number."""
    pairs = zip(keys, kinds, strict=True)
    return _row_format({key: kind for key, kind in pairs if type(key) is str and kind in _CODES})


#: The format of rows with no ``info``, and the same by the dtype of a batch's rewards.
BARE = _row_format({})
BARE_BY_REWARD = {np.dtype(kind): _row_format({}, kind) for kind in _CODES if kind is not float}
