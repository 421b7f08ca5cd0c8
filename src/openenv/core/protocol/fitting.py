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


def fit(read: Callable[[Any], Any], value: Any) -> Any:
    """Return ``read(value)``, or if that raises, ``read`` of the value as the wire delivers it.

    The wire turns models into dicts, and any library's tensors into NumPy's arrays.
    """
    try:
        return read(value)
    except (ValueError, TypeError, RuntimeError):
        return read(codec.Decoder(object, _DECODER_LIMIT).decode(codec.encode(value)))


def write_observation(
    space: Space, observation: Any, out: Any, field: str | None = "observation"
) -> None:
    """Copy an observation into ``out``, or raise ``OpenEnvError`` if it does not fit ``space``."""
    if type(space) is Box:
        whole = type(observation) is np.ndarray and observation.dtype is out.dtype
        if whole and observation.shape == out.shape:
            out[...] = observation
            return
    elif type(space) is Discrete:
        number = type(observation) is int or _is_integer(observation)
        if number and 0 <= int(observation) - space.start < space.n:
            out[()] = observation  # As it is, since `out` may note its type.
            return
    elif type(space) is Text and type(observation) is str:
        out[()] = observation
        return
    elif (parts := _parts(space, observation, out)) is not None:
        for name, part, value, cell in parts:
            write_observation(part, value, cell, name if field is None else f"{field}: {name}")
        return
    try:
        member = fit(space.from_field, observation)
    except ValueError as error:
        raise misfit(field, error) from None
    found = columns.leaves(space), columns.flatten(space, out), columns.flatten(space, member)
    for leaf, cell, one in zip(*found, strict=True):
        cell[()] = leaf.to_field(one) if cell.dtype == object else one


def _is_integer(value: Any) -> bool:
    numpy = isinstance(value, np.integer) or type(value) is np.ndarray
    return numpy and value.dtype.kind in "iu" and not value.ndim


def _parts(space: Space, value: Any, out: Any) -> list[tuple[Any, Space, Any, Any]] | None:
    """Return each part's name, space, value and place, if ``value`` is a plain dict or tuple."""
    if type(space) is Dict and type(value) is dict and value.keys() >= out.keys():
        keys = map(int, space.spaces) if space.int_keys else space.spaces
        pairs = zip(keys, space.spaces.values(), strict=True)
        return [(key, part, value[key], out[key]) for key, part in pairs]
    if type(space) is Tuple and type(value) is tuple and len(value) == len(out):
        return list(zip(range(len(out)), space.spaces, value, out, strict=True))
    return None
