"""Writes a Gymnasium environment's results in the form that ``step_into`` returns them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.core.env.plain_data import to_data
from openenv.core.protocol.fitting import write_observation
from openenv.core.protocol.rows import NUMBER_TYPES

__all__ = ["plain_info", "write_observation"]


def plain_info(info: Mapping[Any, Any]) -> dict[str, Any]:
    """Return ``info`` as data, with its numbers as they are."""
    plain = {}
    for key, one in info.items():
        kind = type(one)
        ready = kind in NUMBER_TYPES or (kind is np.ndarray and one.dtype.kind in "biuf")
        plain[str(key)] = one if ready else to_data(one, repr)
    return plain
