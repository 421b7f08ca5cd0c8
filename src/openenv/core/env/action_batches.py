"""Checks many members' actions at once."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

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
        self._numbers = range(0)
        if isinstance(space, spaces.Discrete):
            self._numbers = range(space.start, space.start + space.n)
            self._range = space.start, space.start + space.n - 1
            # The smallest type keeps a large batch's message short.
            narrow = np.result_type(*map(np.min_scalar_type, self._range))
            self._dtype = self._dtype if narrow.kind == "f" else narrow.name
        elif isinstance(space, spaces.MultiDiscrete):
            self._range = np.array(space.start), np.array(space.nvec) + space.start - 1
        self._first_numbers = frozenset(self._numbers[:_FEW])
        # The field of any of these holds something other than a row of the batch.
        scalar = isinstance(space, spaces.Box) and space.scalar
        if self._kind is not spaces.Discrete and (scalar or not self._shape):
            self._shape = None

    def checked(self, actions: Any, count: int) -> Actions | None:
        """Return a copy of ``count`` valid actions, or None if each must be checked on its own."""
        valid = self._numbers
        if type(actions) is not ndarray:
            match actions:
                case [one] if type(one) in _INTEGERS and count == 1:  # That of `make`.
                    return [number] if (number := int(one)) in valid else None
            return None
        if valid and actions.shape == (count,) and 0 < count <= _FEW and actions.dtype.kind in "iu":
            numbers: list[int] = actions.tolist()
            if self._first_numbers.issuperset(numbers):
                return numbers
        if self._shape is None or actions.shape != (count, *self._shape) or not count:
            return None
        if self._kind is spaces.Box:
            return actions.copy() if actions.dtype.kind in "biuf" else None
        low, high = self._range
        if actions.dtype.kind not in "iu" or not ((actions >= low) & (actions <= high)).all():
            return None
        return actions.astype(self._dtype)
