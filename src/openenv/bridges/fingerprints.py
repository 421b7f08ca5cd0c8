"""Checksums of what another library's environment shows and holds, and its random generators."""

from __future__ import annotations

import itertools
import random
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np

from openenv.bridges.gym_import import gymnasium

_GENERATORS = frozenset({np.random.Generator, np.random.RandomState, random.Random})
#: These differ from run to run, and decide nothing.
INCIDENTAL = re.compile(r"time|clock|render|_np_random_seed", re.IGNORECASE)
#: A table of transitions, say, is read only this far.
_MOST_ITEMS = 2000


def checksum(value: Any, start: int = 0, most_items: int | None = None) -> int:
    """Return a checksum of the data in a value. Other objects count for nothing."""
    for leaf in itertools.islice(_leaves(value, 0), most_items):
        start = crc32(leaf, start)
    return start


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, np.ndarray | np.generic):
        if not value.dtype.hasobject:
            yield value.tobytes()
    elif isinstance(value, int):
        yield hex(value).encode()
    elif isinstance(value, float | str | bytes):
        yield repr(value).encode()
    elif isinstance(value, set | frozenset):  # Its order differs between processes.
        yield hex(sum(map(checksum, value))).encode()
    elif isinstance(value, Mapping | list | tuple | deque) and depth < 8:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item, depth + 1)


def _attributes(env: Any) -> dict[str, Any]:
    """PettingZoo's own games often keep the real one in ``env``."""
    own: dict[str, Any] = getattr(base := env.unwrapped, "__dict__", {})
    if inner := getattr(own.get("env"), "__dict__", None):
        return own | {f"env.{name}": value for name, value in inner.items()}
    if "_np_random" not in own and isinstance(base, gymnasium.Env):
        return own | {"np_random": base.np_random}  # Shimmy's is another library's.
    return own


def generator_states(env: Any) -> dict[str, Any]:
    """Return the state of each random generator among an environment's attributes."""
    found = _attributes(env).items()
    return {name: _state_of(one) for name, one in found if type(one) in _GENERATORS}


def _state_of(generator: Any) -> Any:
    if type(generator) is np.random.Generator:
        return generator.bit_generator.state
    return generator.getstate() if type(generator) is random.Random else generator.get_state(False)


def set_generator_states(env: Any, states: Mapping[str, Any]) -> None:
    """Set the generators that the environment has, or raise what a wrong state makes them raise."""
    for name, generator in _attributes(env).items():
        if type(generator) not in _GENERATORS or (state := states.get(name)) is None:
            continue
        if type(generator) is random.Random:
            generator.setstate(state)
            continue
        # NumPy would read from its buffers at any position.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise ValueError(f"the generator {name} is out of range")
        if type(generator) is np.random.Generator:
            generator.bit_generator.state = state
        else:
            generator.set_state(state)


def streams(env: Any) -> dict[str, int]:
    """Return a checksum of each source of the environment's future randomness."""
    found = {name: checksum(state) for name, state in generator_states(env).items()}
    if clone := getattr(_attributes(env).get("ale"), "cloneState", None):
        # The frames since the ROM was loaded are counted in the first 24 bytes.
        found["ale"] = crc32(clone(include_rng=True).serialize()[24:])
    return found


def attributes(env: Any) -> dict[str, int]:
    """Return a checksum of each attribute that holds data."""
    sums = {
        name: checksum(value, 0, _MOST_ITEMS)
        for name, value in _attributes(env).items()
        if not INCIDENTAL.search(name)
    }
    return {name: one for name, one in sums.items() if one}
