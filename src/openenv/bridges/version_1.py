"""Loads a bridge's state in version 1, which holds an episode to play again and some checksums.

Nothing writes it any more. The checksums here are that format's, and so cannot change.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import re
import struct
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Annotated, Any
from zlib import crc32

import msgspec
import numpy as np

from openenv.core.env.arrays import NUMERIC_KINDS
from openenv.core.env.bridge import OWN_OPERATIONS
from openenv.core.env.plain_data import with_scalars
from openenv.saving.errors import Diverged, Refused
from openenv.saving.saver import may_set

#: An observation, a reward, and whether the episode was terminated and truncated.
Shown = tuple[Any, float, bool, bool]
_Seed = Annotated[int, msgspec.Meta(ge=0)] | None
#: How many steps came before it, "set" or "call", the attribute's name, and the arguments.
_Access = tuple[int, str, str, list[Any], dict[str, Any]]
_GENERATORS = frozenset({np.random.Generator, np.random.RandomState, random.Random})
_UNCHECKED = re.compile(r"time|clock|render|_np_random_seed", re.IGNORECASE)


class _Episode(msgspec.Struct):
    episode_id: str | None
    seed: _Seed
    options: dict[str, Any] | None
    #: An earlier episode's seed, options and first actions, which make what a new instance lacks.
    rehearsal: tuple[_Seed, dict[str, Any] | None, list[Any]] | None
    #: What this episode's reset found: numbers by their paths and, if it had no seed, generators.
    carried: dict[str, Any]
    generators: dict[str, Any]
    actions: list[Any]
    #: A running checksum, after the reset and after each step.
    checksums: bytes
    accesses: list[_Access]
    streams: dict[str, int]
    attributes: dict[str, int]


class _Saved(msgspec.Struct):
    settings: dict[str, Any] | None
    #: From before the episode, the latest access to each name.
    accesses: list[_Access]
    episode: _Episode | None


def is_one(data: Any) -> bool:
    """Whether a bridge's state is in this version."""
    return isinstance(data, dict) and "lost_calls" in data


def load(bridge: Any, data: dict[str, Any]) -> list[str]:
    """Have a bridge play the episode in a new instance, and return any warning.

    Raises:
        Diverged: It went differently. The bridge is then as it was.
    """
    saved, before = msgspec.convert(data, _Saved), dict(vars(bridge))
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(vars(bridge).update, before)
        bridge._renew()
        undo.callback(bridge._saved.close)
        warnings = _replay(bridge, saved)
        undo.pop_all()
    with contextlib.suppress(Exception):  # The new one is whole, whatever the old one does.
        before["_saved"].close()
    return warnings


def _replay(bridge: Any, saved: _Saved) -> list[str]:
    episode, settings = saved.episode, saved.settings or {}
    bridge._running, bridge._has_reset, bridge._to_act = False, False, []
    if saved.settings is not None:
        bridge._apply(settings)
    if episode and episode.rehearsal:
        seed, options, actions = episode.rehearsal
        bridge.reset(seed, None, options, **settings)
        with contextlib.suppress(Exception):  # With no seed, this is another episode.
            for action in actions:
                bridge._repeat_step(action)
    for access in saved.accesses:
        _repeat(bridge, access)
    if episode is None:
        return []
    _set_numbers(bridge._env, episode.carried)
    _set_generators(bridge._env, episode.generators)
    shown = bridge._shown(
        bridge.reset(episode.seed, episode.episode_id, episode.options, **settings)
    )
    accesses, last, total = episode.accesses[::-1], len(episode.actions), 0
    expected = struct.unpack(f"<{last + 1}I", episode.checksums)
    for step, wanted in enumerate(expected):
        if step:
            shown = bridge._repeat_step(episode.actions[step - 1])
        total = crc32(_bytes_of(shown[0]) + struct.pack("<d??", *shown[1:]), total)
        if total != wanted:
            raise Diverged(f"{f'step {step}' if step else 'its reset'} gave another result", step)
        while accesses and accesses[-1][0] <= step:
            _repeat(bridge, accesses.pop())
    if names := _differing(episode.streams, _streams(bridge._env)):
        raise Diverged(f"it left other random numbers to come, in {names}", last)
    own = {name: one for name, one in episode.attributes.items() if ":" not in name}
    if names := _differing(own, _attribute_checksums(bridge._env)):
        return [
            f"This checkpoint is in version 1, which did not hold {names}. The episode was "
            "restored with another value there. If steps depend on it, they will differ."
        ]
    return []


def _repeat(bridge: Any, access: _Access) -> None:
    _, verb, name, args, kwargs = access
    if not may_set(name) or name in OWN_OPERATIONS or verb not in ("set", "call"):
        raise Refused(f"it uses {name[:80]!r}, which this server does not --expose")
    with contextlib.suppress(Exception):  # It may have failed the first time too.
        bridge._saved.use(verb, name, *args, **kwargs)


def _differing(first: Mapping[str, int], second: Mapping[str, int]) -> str:
    names = sorted(name for name in {*first, *second} if first.get(name) != second.get(name))
    return ", ".join(name[:80] for name in names[:5])


def _set_numbers(env: Any, numbers: Mapping[str, Any]) -> None:
    """A path is a wrapper's depth and class, perhaps an object in it, and an attribute."""
    layers: dict[str, Any] = {}
    layer = env
    while len(layers) < 64 and hasattr(layer, "__dict__"):
        layers[f"{len(layers)}:{type(layer).__name__}"] = layer
        layer = vars(layer).get("env", vars(layer).get("aec_env"))
    for path, saved in numbers.items():
        first, *inner, name = path.split(".")
        holder, value = layers.get(first), with_scalars(saved)
        holder = getattr(holder, "__dict__", {}).get(inner[0]) if inner else holder
        own = getattr(holder, "__dict__", None)
        if type(own) is dict and not callable(holder) and _is_number(value):
            present = own.get(name)
            if present is None or (_is_number(present) and np.shape(present) == np.shape(value)):
                own[name] = value


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in NUMERIC_KINDS
    return type(value) in (bool, int, float)


def _attributes(env: Any) -> dict[str, Any]:
    """PettingZoo's own games often keep the real one in ``env``."""
    own: dict[str, Any] = getattr(base := env.unwrapped, "__dict__", {})
    if inner := getattr(own.get("env"), "__dict__", None):
        return own | {f"env.{name}": value for name, value in inner.items()}
    if "_np_random" not in own and hasattr(base, "np_random_seed"):
        return own | {"np_random": base.np_random}  # Shimmy's is another library's.
    return own


def _set_generators(env: Any, states: Mapping[str, Any]) -> None:
    for name, generator in _attributes(env).items():
        if type(generator) not in _GENERATORS or (state := states.get(name)) is None:
            continue
        if type(generator) is random.Random:
            generator.setstate(state)
            continue
        # NumPy would read from its buffers at any position.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise Refused(f"the generator {name} is out of range")
        if type(generator) is np.random.Generator:
            generator.bit_generator.state = state
        else:
            generator.set_state(state)


def _streams(env: Any) -> dict[str, int]:
    found = {}
    for name, one in _attributes(env).items():
        if type(one) is np.random.Generator:
            found[name] = _checksum(one.bit_generator.state)
        elif type(one) in _GENERATORS:
            state = one.getstate() if type(one) is random.Random else one.get_state(False)
            found[name] = _checksum(state)
    if clone := getattr(_attributes(env).get("ale"), "cloneState", None):
        found["ale"] = crc32(clone(include_rng=True).serialize()[24:])
    return found


def _attribute_checksums(env: Any) -> dict[str, int]:
    found = _attributes(env).items()
    sums = {name: _checksum(one, 2000) for name, one in found if not _UNCHECKED.search(name)}
    return {name: one for name, one in sums.items() if one}


def _bytes_of(observation: Any) -> bytes:
    if type(observation) is list:
        number = crc32(b"".join(map(_bytes_of, observation)))
    elif type(observation) is not np.ndarray or observation.dtype.hasobject:
        number = _checksum(observation)
    elif observation.nbytes < 8192:
        return observation.tobytes()
    else:
        number = crc32(observation.reshape(-1)[::61].tobytes())
    return number.to_bytes(4)


def _checksum(value: Any, most_items: int | None = None) -> int:
    total = 0
    for leaf in itertools.islice(_leaves(value, 0), most_items):
        total = crc32(leaf, total)
    return total


def _leaves(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic):
        if not value.dtype.hasobject:
            yield value.tobytes()
    elif isinstance(value, int):
        yield hex(value).encode()
    elif isinstance(value, float | str | bytes):
        yield repr(value).encode()
    elif isinstance(value, set | frozenset):
        yield hex(sum(map(_checksum, value))).encode()
    elif isinstance(value, Mapping | list | tuple | deque) and depth < 8:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item, depth + 1)
