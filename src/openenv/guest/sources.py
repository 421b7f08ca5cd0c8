"""Finds what a ``gym:`` or ``dm_env:`` target names, among the benchmark's own packages."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import io
import sys
from typing import Any

from openenv._hints import unknown_name
from openenv.errors import InvalidRequest
from openenv.guest import wire
from openenv.guest.adapting import Adapter, adapt, modes_of, parameters_of

_REGISTRIES = ("gymnasium", "gym")


class Source:
    """A function or a class, and the spec that names it if it is registered."""

    def __init__(self, creator: Any, spec: Any = None) -> None:
        self.creator, self.spec = creator, spec
        self.given = dict(getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", None) or {})

    def __call__(self, **arguments: Any) -> Any:
        """Make it with none of the registry's own wrappers, which assume one interface."""
        env = self.creator(**{**self.given, **arguments})
        if self.spec is not None:
            with contextlib.suppress(AttributeError):
                env.unwrapped.spec = self.spec
        for wrapper in getattr(self.spec, "additional_wrappers", ()):
            env = _load(wrapper.entry_point)(env, **wrapper.kwargs)
        return env


def _load(entry_point: Any) -> Any:
    if not isinstance(entry_point, str):
        return entry_point
    module, _, name = entry_point.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _specs(library: str) -> dict[str, Any]:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Old gym prints an advertisement.
            registry = importlib.import_module(f"{library}.envs").registry
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        return {}
    specs = registry.values() if isinstance(registry, dict) else registry.all()
    return {one.id: one for one in specs}


@functools.lru_cache(maxsize=None)
def find_source(target: str) -> Source:
    """Find ``ID``, ``MODULE:ID`` or ``MODULE:FUNCTION``, or raise ``InvalidRequest``."""
    module_name, _, name = target.rpartition(":")
    module = import_module(module_name) if module_name else None
    function = functools.reduce(lambda one, part: getattr(one, part, None), name.split("."), module)
    known: list[str] = []
    # Importing a registry takes a while, so only one that the module has used is asked.
    for library in [one for one in _REGISTRIES if one in sys.modules or not module]:
        specs = _specs(library)
        numbered = [one for one in specs if one.rpartition("-v")[0] == name]
        for found in (
            [name] if name in specs else sorted(numbered, key=lambda one: (len(one), one))[-1:]
        ):
            spec = specs[found]
            return Source(_load(getattr(spec, "entry_point", None) or spec._entry_point), spec)  # noqa: SLF001
        known += specs
    if callable(function):
        return Source(function)
    known += [one for one in dir(module) if module and callable(getattr(module, one, None))]
    hint = "" if module else " If a module registers it, write gym:MODULE:ID."
    raise InvalidRequest(unknown_name("id or function", name, known)[:400] + hint)


def import_module(name: str) -> Any:
    """Import the module that a target names."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InvalidRequest(
            f"Cannot import {name} in {sys.executable}: {error}. Check its name, and list its "
            "packages in requires (--with)."
        ) from error


def plain_items(values: dict[str, Any]) -> dict[str, Any]:
    """Return the items that are made of JSON's own types. An enum would lose its class."""

    def is_plain(value: Any) -> bool:
        if type(value) in (list, tuple, dict):
            return all(map(is_plain, value.items() if type(value) is dict else value))
        return type(value) in wire.SCALARS

    return {name: one for name, one in values.items() if is_plain(one)}


def describe_source(target: str) -> dict[str, Any]:
    """Return what can be known of a target before it is built."""
    source = find_source(target)
    parameters = parameters_of(source.creator)
    defaults = {
        one.name: one.default for one in parameters if one.default is not inspect.Parameter.empty
    }
    defaults.update(source.given)
    limit = getattr(source.spec, "max_episode_steps", None)
    threshold = getattr(source.spec, "reward_threshold", None)
    return {
        "parameters": [(one.name, int(one.kind)) for one in parameters],
        "optional": list(defaults),
        "defaults": plain_items(defaults),
        "render_modes": modes_of(source.creator, "render_modes"),
        "max_episode_steps": limit and int(limit),
        "reward_threshold": threshold and float(threshold),
        "nondeterministic": bool(getattr(source.spec, "nondeterministic", False)),
    }


def make(target: str, arguments: dict[str, Any]) -> Adapter:
    """Build a target's environment, behind Gymnasium's interface."""
    source = find_source(target)
    return adapt(source(**arguments), source, source.creator, arguments)


make.makers = lambda target, arguments: [find_source(target).creator]  # type: ignore[attr-defined]
