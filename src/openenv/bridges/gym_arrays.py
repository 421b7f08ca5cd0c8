"""Writes a Gymnasium environment's results in the form that ``step_into`` returns them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.core.env import columns
from openenv.core.env.plain_data import to_data
from openenv.core.env.reading import misfit
from openenv.core.env.spaces import Space
from openenv.core.protocol.fitting import fit
from openenv.core.protocol.rows import NUMBER_TYPES


def write_observation(space: Space, observation: Any, out: Any) -> None:
    """Copy an observation into ``out``, or raise ``OpenEnvError`` if it does not fit ``space``."""
    if (
        type(observation) is np.ndarray
        and space.kind == "box"
        and observation.shape == out.shape
        and observation.dtype is out.dtype
    ):
        out[...] = observation
        return
    try:
        parts = columns.flatten(space, fit(space.from_field, observation))
    except ValueError as error:
        raise misfit("observation", error) from None
    for array, part in zip(columns.flatten(space, out), parts, strict=True):
        array[...] = part


def plain_info(info: Mapping[Any, Any]) -> dict[str, Any]:
    """Return ``info`` as data, with its numbers as they are."""
    return {
        str(key): one if type(one) in NUMBER_TYPES else to_data(one, repr)
        for key, one in info.items()
    }
