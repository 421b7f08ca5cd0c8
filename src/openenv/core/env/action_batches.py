"""Checks many members' actions at once."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from openenv.core.env import columns, spaces
from openenv.core.env.arrays import NDArray

#: The value of each member's action field.
Actions: TypeAlias = NDArray | list[Any]

#: Up to this many numbers are checked and sent more quickly as a list.
_FEW = 256
_INTEGERS = (int, np.int64)


class ActionChecker:
    """Checks a batch of members of ``space``, where that batch is one array."""

    def __init__(self, space: spaces.Space) -> None:
        self._kind = type(space)
        fixed = columns.array_type(space)
        self._shape: tuple[int, ...] | None = fixed[0] if fixed else None
        self._dtype = fixed[1] if fixed else ""
        self._range: tuple[Any, Any] = 0, 1
        if isinstance(space, spaces.Discrete):
            self._range = space.start, space.start + space.n - 1
            # The smallest type keeps a large batch's message short.
            self._narrow = np.result_type(*map(np.min_scalar_type, self._range))
        elif isinstance(space, spaces.MultiDiscrete):
            self._range = np.array(space.start), np.array(space.nvec) + space.start - 1
        # The field of any of these holds something other than a row of the batch.
        scalar = isinstance(space, spaces.Box) and space.scalar
        if self._kind is not spaces.Discrete and (scalar or not self._shape):
            self._shape = None

    def checked(self, actions: Any, count: int) -> Actions | None:
        """Return a copy of ``count`` valid actions, or None if each must be checked on its own."""
        if type(actions) is list and self._kind is spaces.Discrete and len(actions) == count == 1:
            one = actions[0]  # That of `make`.
            fits = type(one) in _INTEGERS and self._range[0] <= one <= self._range[1]
            return [int(one)] if fits else None
        if self._shape is None or type(actions) is not np.ndarray:
            return None
        if actions.shape != (count, *self._shape) or not count:
            return None
        if self._kind is spaces.Box:
            return actions.copy() if actions.dtype.kind in "biuf" else None
        if actions.dtype.kind not in "iu":
            return None
        low, high = self._range
        if self._kind is not spaces.Discrete:
            fits = ((actions >= low) & (actions <= high)).all()
            return actions.astype(self._dtype) if fits else None
        if count <= _FEW:
            numbers: list[int] = actions.tolist()
            return numbers if low <= min(numbers) and max(numbers) <= high else None
        fits = low <= actions.min() and actions.max() <= high and self._narrow.kind != "f"
        return actions.astype(self._narrow) if fits else None
