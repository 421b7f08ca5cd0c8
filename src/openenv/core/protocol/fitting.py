"""Fits a value to its space on the server, with the outcome that a client would have had."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from openenv.core.env import columns
from openenv.core.env.reading import misfit
from openenv.core.env.spaces import Box, Dict, Discrete, Space, Text, Tuple
from openenv.core.protocol import codec

_DECODER_LIMIT = 2**40
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})


def fit(read: Callable[[Any], Any], value: Any) -> Any:
    """Return ``read(value)``, or if that raises, ``read`` of the value as the wire delivers it.

    The wire turns models into dicts, and any library's tensors into NumPy's arrays.
    """
    try:
        return read(value)
    except (ValueError, TypeError, RuntimeError):
        return read(codec.Decoder(object, _DECODER_LIMIT).decode(codec.encode(value)))


def write_observation(space: Space, observation: Any, out: Any, field: Any = "observation") -> None:
    """Copy an observation into ``out``, or raise ``OpenEnvError`` if it does not fit ``space``.

    ``field`` names it in that error. A part's is a pair, of the whole's and its own key.
    """
    given = type(observation)
    if type(space) is Box:
        whole = given is np.ndarray and observation.dtype is out.dtype
        if whole and observation.shape == out.shape:
            out[...] = observation
            return
    elif type(space) is Discrete:
        number = given in _INTEGERS or _is_integer_array(observation)
        if number and 0 <= int(observation) - space.start < space.n:
            out[()] = observation  # As it is, since `out` may note its type.
            return
    elif type(space) is Text and given is str:
        out[()] = observation
        return
    elif type(space) is Dict and given is dict and observation.keys() >= out.keys():
        for key, part in zip(out, space.spaces.values()):  # noqa: B905
            write_observation(part, observation[key], out[key], (field, key))
        return
    elif type(space) is Tuple and given is tuple and len(observation) == len(out):
        for at, part in enumerate(space.spaces):
            write_observation(part, observation[at], out[at], (field, at))
        return
    try:
        member = fit(space.from_field, observation)
    except ValueError as error:
        raise misfit(_name(field), error) from None
    found = columns.leaves(space), columns.flatten(space, out), columns.flatten(space, member)
    for leaf, cell, one in zip(*found, strict=True):
        cell[()] = leaf.to_field(one) if cell.dtype == object else one


def _is_integer_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "iu" and not value.ndim


def _name(field: Any) -> str | None:
    if type(field) is not tuple:
        return field  # type: ignore[no-any-return]
    whole = _name(field[0])
    return str(field[1]) if whole is None else f"{whole}: {field[1]}"
