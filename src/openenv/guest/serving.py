"""The child's loop: it holds objects for one worker, and answers that worker's requests."""

from __future__ import annotations

import contextlib
import copy
import faulthandler
import functools
import importlib
import os
import platform
import socket
import sys
import traceback
import weakref
from collections.abc import Callable, Collection
from typing import Any

from openenv.guest import wire
from openenv.saving.errors import Unsaved
from openenv.saving.saved_env import SavedEnv
from openenv.saving.saver import for_a_client, shared_by
from openenv.saving.shared import PROCESS, Shared

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def find(reference: str) -> Any:
    """Import ``module:name``."""
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)


@functools.lru_cache(maxsize=None)
def _shared_by(makers: tuple[Any, ...]) -> Shared:
    return shared_by(*makers)


class Held:
    """An object, with checkpoints that are exact or refused.

    Args:
        reference: ``module:name`` of what makes it. If that has ``makers``, it takes the same
            keywords, and returns the library's own classes and functions.
        keywords: What it is made with. No checkpoint can change them.
        owner: In a child, it stands for the session's environment that this object serves.
    """

    def __init__(self, reference: str, keywords: dict[str, Any], owner: object = None) -> None:
        factory = find(reference)
        makers = factory.makers(**keywords) if hasattr(factory, "makers") else [factory]
        self._owner, shared = owner, _shared_by(tuple(makers))
        if owner is not None:
            PROCESS.join(owner)
        self.saved = SavedEnv(lambda _: factory(**copy.deepcopy(keywords)), shared)
        self.saved.configure({})

    def call(self, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Call a method. Only those that a replay makes again may change the object."""
        if name in ("reset", "step", "use"):
            return getattr(self.saved, name)(*arguments, **keywords)
        if name in ("render", "observe"):
            return self.saved.call(name, *arguments, **keywords)
        return getattr(self.saved.env, name)(*arguments, **keywords)

    def close(self) -> None:
        """Close the object, if it has a way to."""
        if hasattr(self.saved.env, "close"):
            self.saved.close()


class _Owner:
    """Counts as one of the environments that share this process's globals."""


class _Requests:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._held: dict[int, Held] = {}
        self._owners: weakref.WeakValueDictionary[int, _Owner] = weakref.WeakValueDictionary()

    def run(self, reference: str, arguments: Any) -> Any:
        return find(reference)(*arguments)

    def new(self, key: int, owner: int, reference: str, keywords: dict[str, Any]) -> None:
        self._held[key] = Held(reference, keywords, self._owners.setdefault(owner, _Owner()))

    def call(self, key: int, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        return self._held[key].call(name, arguments, keywords)

    def step_all(self, keys: list[int], actions: list[Any]) -> Any:
        results, failures = wire.Alike(), {}
        for key, action in zip(keys, actions):
            try:
                results.append(self._held[key].saved.step(action))
            except Exception as error:
                results.append(None)
                failures[key] = _describe(error)
        return results, failures

    def replays(self, key: int) -> bool:
        return self._held[key].saved.replays

    def export_state(self, key: int, exposed: Collection[str] | None) -> Any:
        with for_a_client(exposed):
            try:
                return self._held[key].saved.export_state()
            except RuntimeError as error:  # gym-retro, for one, allows no second instance.
                raise Unsaved(f"a replay of its calls raised {error!r}.") from error

    def import_state(self, key: int, exposed: Collection[str] | None, state: Any) -> None:
        with for_a_client(exposed):
            self._held[key].saved.import_state(state)

    def close(self, key: int) -> None:
        self._held.pop(key).close()


def versions() -> dict[str, str]:
    """Return Python's version and each package's, from the names of their folders."""
    found = {}
    for place in sys.path[::-1]:
        with contextlib.suppress(OSError):
            for stem, ending in map(os.path.splitext, os.listdir(place)):
                if ending in (".dist-info", ".egg-info") and "-" in stem:
                    name, version = stem.split("-")[:2]
                    found[name.lower().replace("_", "-")] = version
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


def _describe(error: Exception) -> dict[str, Any]:
    frames = traceback.walk_tb(error.__traceback__)
    ours = [frame.f_code.co_filename.startswith(_OURS) for frame, _ in frames]
    start = error.__traceback__
    for _ in range(ours.index(False) if False in ours else 0):
        start = start and start.tb_next
    return {
        "classes": [f"{one.__module__}:{one.__name__}" for one in type(error).__mro__],
        "message": str(error),
        "traceback": "".join(traceback.format_exception(type(error), error, start)),
        "attributes": {name: getattr(error, name, None) for name in ("details", "step")},
    }


def serve(descriptor: int) -> None:
    """Answer requests until the worker is gone."""
    channel, requests = socket.socket(fileno=descriptor), _Requests()
    channel.setblocking(True)
    os.register_at_fork(after_in_child=channel.close)  # Or it would hide this process's death.
    faulthandler.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        channel.sendall(wire.GREETING)
        while True:
            name, *arguments = wire.receive(channel)
            other: Callable[[Any], Any] = wire.refuse if name == "export_state" else repr
            try:
                reply = wire.encode((True, getattr(requests, name)(*arguments)), other)
            except Exception as error:
                reply = wire.encode((False, _describe(error)), repr)
            channel.sendall(reply)
    os._exit(0)  # A benchmark's thread must not keep it alive.
