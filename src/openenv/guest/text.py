"""What the libraries of text share: their use of global state, and the form of a turn."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import random
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

import numpy as np

from openenv._hints import missing_extra
from openenv.errors import Unsupported

#: Without isolation, sessions are threads of one process.
_LOCK = threading.RLock()


class Facts(TypedDict):
    """What is known of a game before its first episode."""

    about: str
    version: str
    #: The library's arguments, with their defaults.
    arguments: dict[str, Any]
    players: int
    #: The lowest and the highest return, where the library fixes them.
    bounds: list[float] | None


class Turn(TypedDict):
    """What a reset or a reply led to. Each list has an item for each player."""

    texts: list[str]
    #: Who replies next. None once the game is over.
    player: int | None
    rewards: list[float]
    infos: list[dict[str, Any]]


class Chance:
    """One episode's own state of the global generators, on which both libraries draw."""

    def __init__(self, seed: int) -> None:
        numpy = np.random.RandomState(seed % 2**32)
        self._states: tuple[Any, Any] = random.Random(seed).getstate(), numpy.get_state()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """Make it the process's for the block."""
        with _LOCK:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        (python, numpy), self._states = self._states, (random.getstate(), np.random.get_state())
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def replaced(modules: Iterable[Any], name: str, value: Any) -> Iterator[None]:
    """Give each module this global for the block. It may hide a builtin."""
    with _LOCK:
        earlier = [(vars(module), vars(module).get(name)) for module in modules]
        for variables, _ in earlier:
            variables[name] = value
        try:
            yield
        finally:
            for variables, own in earlier:
                if own is None:
                    del variables[name]
                else:
                    variables[name] = own


@functools.lru_cache(maxsize=1)
def _guest(reference: str, name: str) -> Any:
    return pkgutil.resolve_name(reference)(name)


def call(reference: str, name: str, method: str, keywords: dict[str, Any]) -> Any:
    """Call a method of the one game that a library's own Python holds."""
    return getattr(_guest(reference, name), method)(**keywords)


def not_installed(library: str, error: ImportError) -> Unsupported:
    """Return the error for a library that cannot be imported. Its extra has its name."""
    extra = missing_extra(f"{library}:", library)
    return Unsupported(f"{extra} For a Python of its own, pass --with {library}. ({error})")


def data_among(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values that JSON can hold."""
    return {name: value for name, value in values.items() if _is_data(value)}


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_data, value))
    if type(value) is dict:
        return all(type(key) is str and _is_data(one) for key, one in value.items())
    return value is None or type(value) in (str, int, float, bool)
