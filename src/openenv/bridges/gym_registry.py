"""Finds an id in Gymnasium's registry, and reads what its environment says about itself."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from openenv.bridges.gym_import import gymnasium
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest, Unsupported

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

_USUAL_FPS = 30


def find_spec(env_id: str) -> EnvSpec:
    """``env_id`` is a registered id, or ``module:id`` where a module registers it."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_object(f"{module}:__name__")
    registration = gymnasium.envs.registration
    try:
        namespace, bare, version = registration.parse_env_id(name)
        if version is None:
            version = registration.find_highest_version(namespace, bare)
        spec = gymnasium.spec(registration.get_env_id(namespace, bare, version))
    except gymnasium.error.Error as error:
        hint = "" if module else " If a module registers it, write gym:MODULE:ID."
        raise InvalidRequest(f"Unknown Gymnasium id {name!r}: {error}{hint}") from None
    try:
        creator_of(spec)  # Imported once here, and so shared by every session.
    except (ImportError, gymnasium.error.Error) as error:
        raise Unsupported(f"Cannot load {spec.id}: {error}") from None
    return spec


def creator_of(spec: EnvSpec) -> Any:
    """Return the class or function that makes a spec's environment, importing it if need be."""
    if isinstance(spec.entry_point, str):
        return gymnasium.envs.registration.load_env_creator(spec.entry_point)
    return spec.entry_point


def draws(metadata: Any) -> bool:
    """Return whether an environment's metadata offers ``rgb_array`` rendering."""
    return isinstance(metadata, Mapping) and "rgb_array" in metadata.get("render_modes", ())


def parameters_of(spec: EnvSpec) -> list[inspect.Parameter]:
    """Return the creator's parameters, or none if its signature cannot be read."""
    try:
        return list(inspect.signature(creator_of(spec)).parameters.values())
    except (TypeError, ValueError):
        return []


def render_fps(metadata: Mapping[str, Any]) -> float:
    """Return the declared frame rate, or the usual one."""
    return metadata.get("render_fps") or _USUAL_FPS
