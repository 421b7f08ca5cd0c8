"""The modules that define what this process serves. The sandbox hides their packages."""

from __future__ import annotations

from openenv.core.env.definition import EnvDefinition

modules: set[str] = set()


def note(definition: EnvDefinition) -> None:
    factory = getattr(definition.factory, "func", definition.factory)  # It may be a partial.
    for part in (factory, definition.action_cls, definition.observation_cls):
        modules.add(getattr(part, "__module__", None) or "builtins")
