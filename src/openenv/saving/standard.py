"""How the native classes of Python and NumPy are saved, and the calls that build them."""

from __future__ import annotations

import array
import collections
import contextvars
import datetime
import decimal
import functools
import io
import itertools
import logging
import operator
import pathlib
import random
import re
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .errors import Refused
from .kinds import NATIVES, Native

_BITS: dict[str, Any] = {
    name: getattr(np.random, name)
    for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
    if hasattr(np.random, name)
}
_SEEDS_TRAVEL = int(np.__version__.partition(".")[0]) >= 2


def _flat(state: dict[str, Any]) -> list[Any]:
    """A generator's state as names and values in turn. The inner names start with a colon."""
    inner = {f":{name}": one for name, one in state["state"].items()}
    parts = {name: one for name, one in {**state, **inner}.items() if name != "state"}
    return [one for pair in parts.items() for one in pair]


def _nested(flat: tuple[Any, ...]) -> dict[str, Any]:
    parts = dict(zip(flat[::2], flat[1::2]))
    # NumPy would read from its buffers at any position.
    if not (0 <= parts.get(":pos", 0) <= 624 and 0 <= parts.get("buffer_pos", 0) <= 4):
        raise Refused("a generator's position is out of range")
    if parts["bit_generator"] == "MT19937":
        parts[":key"] = parts[":key"].tolist()  # NumPy takes its words one by one.
    return {**parts, "state": {name[1:]: one for name, one in parts.items() if name[0] == ":"}}


def _load_bits(bits: Any, seeds: Any, *flat: Any) -> Any:
    if _SEEDS_TRAVEL:
        bits.__setstate__((_nested(flat), seeds))
    else:
        bits.state = _nested(flat)
    return bits


def _build_bits(seeds: Any, *flat: Any) -> Any:
    bits = _BITS[_nested(flat)["bit_generator"]](seeds or 0)
    bits.state = _nested(flat)
    return bits


def _build_seeds(entropy: Any, key: Any, size: int, spawned: int) -> Any:
    if size > 1024:
        raise Refused("a seed's pool is too large")
    return np.random.SeedSequence(
        entropy, spawn_key=key, pool_size=size, n_children_spawned=spawned
    )


def _build_legacy(*flat: Any) -> Any:
    state = _nested(flat)
    generator = np.random.RandomState(_BITS[state["bit_generator"]](0))
    generator.set_state(state)
    return generator


def _load_generator(generator: Any, bits: Any) -> None:
    if generator.bit_generator is not bits:
        generator.bit_generator.state = bits.state


def _save_partial(one: Any) -> list[Any]:
    return [one.func, one.args, *(part for pair in one.keywords.items() for part in pair)]


def _build_partial(call: Any, args: tuple[Any, ...], *keywords: Any) -> Any:
    return functools.partial(call, *args, **dict(zip(keywords[::2], keywords[1::2])))


def _build_stream(cls: Any) -> Callable[[Any, int], Any]:
    def build(content: Any, position: int) -> Any:
        stream = cls(content, "") if cls is io.StringIO else cls(content)
        stream.seek(position)
        return stream

    return build


def _by_arguments(cls: Any, save: Callable[[Any], Any]) -> None:
    NATIVES[cls] = Native(save, build=cls)


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda one: [getattr(one, name) for name in names]


def _reduced(one: Any) -> Any:
    with (
        warnings.catch_warnings()
    ):  # Python 3.14 drops this for itertools, which are then replayed.
        warnings.simplefilter("ignore", DeprecationWarning)
        return one.__reduce__()


#: All that an iterator's `__reduce__` may ask for. None of these calls anything when it is made.
_ITERATORS: dict[str, Any] = {
    one.__name__: one
    for one in (iter, reversed, enumerate, zip, itertools.count, itertools.cycle, itertools.repeat)
}


def _save_iterator(one: Any) -> list[Any]:
    make, arguments, *state = _reduced(one)
    if make.__name__ not in _ITERATORS:  # A deque's, which takes its position.
        return ["iter", (list(make(*arguments)),)]
    return [make.__name__, arguments, *(part for part in state[:1] if part is not None)]


def _build_iterator(name: str, arguments: tuple[Any, ...], *state: Any) -> Any:
    if name == "iter" and len(arguments) != 1:
        raise Refused("an iterator may not call a function")
    made = _ITERATORS[name](*arguments)
    if state:
        made.__setstate__(*state)
    return made


def _save_variable(variable: Any) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _load_variable(variable: Any, *value: Any) -> None:
    if value:
        variable.set(*value)


def _gone() -> Any:
    return weakref.ref(set())


def _add_numpy() -> None:
    NATIVES[np.random.Generator] = Native(
        _fields("bit_generator"), _load_generator, np.random.Generator
    )
    for cls in _BITS.values():
        NATIVES[cls] = Native(lambda b: [b._seed_seq, *_flat(b.state)], _load_bits, _build_bits)
    NATIVES[np.random.SeedSequence] = Native(
        _fields("entropy", "spawn_key", "pool_size", "n_children_spawned"), build=_build_seeds
    )
    NATIVES[np.random.RandomState] = Native(
        lambda one: _flat(one.get_state(legacy=False)),
        lambda one, *flat: one.set_state(_nested(flat)),
        _build_legacy,
    )


def _add_python() -> None:
    _by_arguments(complex, _fields("real", "imag"))
    _by_arguments(range, _fields("start", "stop", "step"))
    _by_arguments(slice, _fields("start", "stop", "step"))
    _by_arguments(decimal.Decimal, lambda one: [str(one)])
    _by_arguments(datetime.timedelta, _fields("days", "seconds", "microseconds"))
    _by_arguments(datetime.timezone, lambda one: one.__getinitargs__())
    for moment in (datetime.date, datetime.time, datetime.datetime):
        _by_arguments(moment, lambda one: one.__reduce_ex__(4)[1])
    _by_arguments(operator.itemgetter, lambda one: one.__reduce__()[1])
    _by_arguments(random.SystemRandom, _fields())
    NATIVES[types.MappingProxyType] = Native(lambda one: [dict(one)], build=types.MappingProxyType)
    NATIVES[pathlib.PurePath] = Native(lambda one: [str(one)], build=pathlib.Path)
    NATIVES[re.Pattern] = Native(_fields("pattern", "flags"), build=re.compile)
    NATIVES[array.array] = Native(
        lambda one: [one.typecode, one.tobytes()],
        lambda one, code, data: one.__setitem__(slice(None), array.array(code, data)),
        array.array,
    )
    NATIVES[functools.partial] = Native(_save_partial, build=_build_partial)
    for stream in (io.StringIO, io.BytesIO):
        NATIVES[stream] = Native(lambda s: [s.getvalue(), s.tell()], build=_build_stream(stream))
    NATIVES[contextvars.ContextVar] = Native(_save_variable, _load_variable)
    NATIVES[logging.Logger] = Native(_fields("name"), build=logging.getLogger)
    for lock in (threading.Lock, threading.RLock):
        NATIVES[type(lock())] = Native(_fields(), build=lock)
    NATIVES[weakref.ref] = Native(
        lambda one: [one()], build=lambda one: _gone() if one is None else weakref.ref(one)
    )
    for proxy in weakref.ProxyTypes:
        NATIVES[proxy] = Native(lambda one: [one.__repr__.__self__], build=weakref.proxy)
    samples: list[Any] = [[], (), "a", "é", b"", range(1), set(), {}, {}.values(), {}.items()]
    samples += [collections.deque(), reversed([]), reversed(()), enumerate(()), zip()]
    samples += [itertools.count(), itertools.cycle(()), itertools.repeat(0)]
    for sample in samples:
        NATIVES[type(iter(sample))] = Native(_save_iterator, build=_build_iterator)


_add_numpy()
_add_python()
