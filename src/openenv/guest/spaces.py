"""Describes as data a space of any Gymnasium or ``gym``, or a spec of ``dm_env``."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.errors import Unsupported

_EXAMPLES = 16
_LIBRARIES = ("gym.", "gymnasium.", "dm_env.")


def describe(space: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of Gymnasium's class for a space, and the keywords that make it."""
    bases = type(space).__mro__
    kinds = {one.__name__ for one in bases if one.__module__.startswith(_LIBRARIES)}
    # Without gym, Crafter has named tuples in place of its spaces.
    kinds.add({"BoxSpace": "Box", "DiscreteSpace": "Discrete"}.get(bases[0].__name__, ""))
    if "Box" in kinds:
        return _box(space.low, space.high, space)
    if "Discrete" in kinds:
        return "Discrete", {"n": int(space.n), "start": int(getattr(space, "start", 0))}
    if "MultiDiscrete" in kinds:
        start = getattr(space, "start", None)
        return "MultiDiscrete", {"nvec": space.nvec, "dtype": str(space.dtype), "start": start}
    if "MultiBinary" in kinds:
        return "MultiBinary", {"n": space.n}
    if "Text" in kinds:
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return "Text", {**lengths, "charset": "".join(space.character_list)}
    if "Sequence" in kinds:
        stack = getattr(space, "stack", False)
        return "Sequence", {"space": describe(space.feature_space), "stack": stack}
    if "DiscreteArray" in kinds:
        return "Discrete", {"n": int(space.num_values)}
    if "BoundedArray" in kinds:
        return _box(space.minimum, space.maximum, space)
    if "Array" in kinds and space.dtype.kind in "biuf":
        return _box(*_widest(space.dtype), space)
    parts = getattr(space, "spaces", space)
    if "Dict" in kinds or isinstance(space, Mapping):
        return "Dict", {"spaces": [(key, describe(one)) for key, one in parts.items()]}
    if kinds & {"Tuple", "OneOf"} or isinstance(space, (list, tuple)):
        return "OneOf" if "OneOf" in kinds else "Tuple", {"spaces": list(map(describe, parts))}
    if "Space" not in kinds or "Graph" in kinds:
        raise Unsupported(
            f"The benchmark has a {bases[0].__name__} as a space, which cannot be served. Wrap it "
            "in a function of your own, and serve that."
        )
    scratch, examples = copy.deepcopy(space), []
    with contextlib.suppress(NotImplementedError):
        scratch.seed(0)
        examples = [scratch.sample() for _ in range(_EXAMPLES)]
    return "Custom", {"name": bases[0].__name__, "examples": examples}


def _widest(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _box(low: Any, high: Any, space: Any) -> tuple[str, dict[str, Any]]:
    shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype)
    low, high = (np.broadcast_to(one, shape).astype(dtype) for one in (low, high))
    return "Box", {"low": low, "high": high, "shape": shape, "dtype": str(dtype)}
