"""JSON has no NaN and no infinity, and null would say that there is no value."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from openenv.errors import EnvError

_T = TypeVar("_T")


def require_finite(value: _T, name: str = "") -> _T:
    """Return ``value``, or raise an ``EnvError`` that names its first NaN or infinity."""
    if found := _find(value):
        place, number = found
        raise EnvError(
            f"The call ran, but its {(name + place).lstrip('.') or 'result'} is {number}, which "
            "JSON cannot hold. Return a finite number or None there, or use openenv's own client."
        )
    return value


def _find(value: Any) -> tuple[str, float] | None:
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, float):
        return None if math.isfinite(value) else ("", value)
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list | tuple):
        with contextlib.suppress(TypeError, OverflowError):  # Numbers need no loop in Python.
            if math.isfinite(math.hypot(*value)):
                return None
        items = enumerate(value)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f":
        return None if np.isfinite(value).all() else _find(value.tolist())
    else:
        return None
    for key, item in items:
        if found := _find(item):
            return (f".{key}" if isinstance(value, dict) else f"[{key}]") + found[0], found[1]
    return None
