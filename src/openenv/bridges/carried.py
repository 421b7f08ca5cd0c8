"""The numbers that another library's environment carries from one episode into the next.

A curriculum's counter is one, and so are a wrapper's running statistics.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from openenv.bridges.fingerprints import INCIDENTAL, checksum
from openenv.bridges.gym_import import gymnasium
from openenv.core.env.arrays import NUMERIC_KINDS
from openenv.core.env.plain_data import to_data, with_scalars

_MAX_ARRAY_BYTES = 2**16
_NOT_STATE = (
    *(type, FunctionType, ModuleType, gymnasium.Space, gymnasium.envs.registration.EnvSpec),
    gymnasium.wrappers.RecordEpisodeStatistics,
)

#: The attributes of each wrapper, of the environment and of the objects in those, by a path.
_Holders = dict[str, dict[str, Any]]


def _holders(env: Any) -> _Holders:
    found: _Holders = {}
    layer, depth = env, 0
    while type(own := getattr(layer, "__dict__", None)) is dict and depth < 64:
        if not isinstance(layer, _NOT_STATE):
            found[path := f"{depth}:{type(layer).__name__}"] = own
            for name, part in own.items():
                inner = None if isinstance(part, _NOT_STATE) else getattr(part, "__dict__", None)
                if type(inner) is dict and name not in ("env", "aec_env"):
                    found[f"{path}.{name}"] = inner
        layer, depth = own.get("env", own.get("aec_env")), depth + 1
    return found


def _refill(own: dict[str, Any]) -> None:
    """Once ``__dict__`` has been read, CPython 3.11 is slow to find attributes until this."""
    items = list(own.items())
    own.clear()
    own.update(items)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in NUMERIC_KINDS and value.nbytes <= _MAX_ARRAY_BYTES
    return type(value) in (bool, int, float)


def _numbers(holders: _Holders) -> dict[str, Any]:
    return {
        f"{path}.{name}": value
        for path, own in holders.items()
        for name, value in own.items()
        if _is_number(value) and not INCIDENTAL.search(f"{path.partition('.')[2]}.{name}")
    }


def number_checksums(env: Any) -> dict[str, int]:
    """Return a checksum of each number and small array in an environment and its wrappers."""
    return {name: checksum(value) for name, value in _numbers(_holders(env)).items()}


class Carried:
    """Follows one instance from reset to reset."""

    def __init__(self) -> None:
        self._resets = 0
        self._holders: _Holders = {}
        self._first: _Holders = {}
        self._latest: _Holders = {}

    def resetting(self, env: Any) -> None:
        """Note what a reset is about to find. A vector's autoresets pay only for shallow copies."""
        if self._resets < 2:  # Some objects are made in the first episode.
            self._holders = _holders(env)
        if not self._resets:
            for path, own in self._holders.items():
                if "." not in path:
                    _refill(own)
        self._latest = {path: own.copy() for path, own in self._holders.items()}
        self._first = self._first or self._latest
        self._resets += 1

    def export(self) -> dict[str, Any]:
        """Return the numbers that the latest reset found changed."""
        changed: dict[str, Any] = to_data(self._changed(self._latest), repr)
        return changed

    def load(self, env: Any, numbers: Mapping[str, Any]) -> None:
        """Set those numbers that this instance has been seen to change by itself.

        A checkpoint comes from a client, which may not set a constant unless it is exposed.
        """
        holders, first = _holders(env), _numbers(self._first)
        for name, present in self._changed(holders).items():
            value = with_scalars(numbers.get(name, first.get(name)))
            if _is_number(value) and np.shape(value) == np.shape(present):
                path, _, attribute = name.rpartition(".")
                holders[path][attribute] = value

    def _changed(self, holders: _Holders) -> dict[str, Any]:
        first = _numbers(self._first)
        return {
            name: value
            for name, value in _numbers(holders).items()
            if name not in first or checksum(value) != checksum(first[name])
        }
