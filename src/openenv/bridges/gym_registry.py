"""Finds an id in Gymnasium's registry, and reads what its environment says about itself."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from openenv._gym_id import SERVED_ID
from openenv.bridges.gym_foreign import ForeignSource
from openenv.bridges.gym_import import gymnasium
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest import sources

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

_USUAL_FPS = 30
#: For well-known ids: the module that registers them, and what to install for it.
_REGISTERED_BY = {
    r"ALE/|\w+NoFrameskip": ("ale_py", "ale-py"),
    r"MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    r"(highway|merge|roundabout|parking|intersection|racetrack)-": ("highway_env", "highway-env"),
    r"dm_control/": ("shimmy", "'shimmy[dm-control]'"),
}


def find_source(env_id: str) -> EnvSpec | Callable[..., Any]:
    """Like ``find_spec``, but it may also be ``module:function``, or an id of old ``gym``."""
    module, _, name = env_id.rpartition(":")
    try:
        return find_spec(env_id)
    except InvalidRequest:
        found: Callable[..., Any] | None = getattr(sys.modules.get(module), name, None)
        if callable(found):
            return found
        if name != SERVED_ID and ("gym" in sys.modules or not module):
            with contextlib.suppress(InvalidRequest):
                sources.find_source(env_id)
                return ForeignSource(env_id, None)
        raise


def find_spec(env_id: str) -> EnvSpec:
    """Return the spec of a registered id, or of ``module:id`` where a module registers it.

    Raises:
        InvalidRequest: The module cannot be imported, or the id is unknown.
        Unsupported: The environment needs a library that is missing.
    """
    module, _, name = env_id.rpartition(":")
    known = next((one for start, one in _REGISTERED_BY.items() if re.match(start, name)), None)
    try:
        if module:
            import_object(f"{module}:__name__")
    except InvalidRequest as error:
        if not isinstance(error.__cause__, ModuleNotFoundError):
            raise
        fix = f"Run pip install {known[1]}" if known else "Check its name, or install it"
        raise InvalidRequest(f"{error}. {fix}.") from None
    try:
        spec = registered_spec(name)
    except gymnasium.error.Error as error:
        hint = "" if module else " If a module registers it, write gym:MODULE:ID."
        if known and module != known[0]:
            hint = f" Write gym:{known[0]}:{name}, which needs pip install {known[1]}."
        elif known and isinstance(error, gymnasium.error.NamespaceNotFound):
            hint = f" Run pip install {known[1]}."
        raise InvalidRequest(f"Unknown Gymnasium id {name!r}: {error}{hint}") from None
    if spec.id == SERVED_ID:  # Its argument would let a client, or a recording, choose what runs.
        raise InvalidRequest(f"{SERVED_ID} is a client. Serve its target instead.")
    try:
        creator_of(spec)  # Imported once here, and so shared by every session.
    except (ImportError, gymnasium.error.Error) as error:
        raise missing_library(spec.id, error) from None
    return spec


def registered_spec(name: str) -> EnvSpec:
    """Return an id's spec, the newest if it has no version, or raise Gymnasium's own error."""
    registration = gymnasium.envs.registration
    namespace, bare, version = registration.parse_env_id(name)
    if version is None:
        version = registration.find_highest_version(namespace, bare)
    return gymnasium.spec(registration.get_env_id(namespace, bare, version))


def is_bare_id(name: str) -> bool:
    """Whether ``name`` is written as Gymnasium's ``ID-vN`` or ``module:ID-vN``, with no prefix."""
    return bool(re.fullmatch(r"(?!gym[:-]|docker:|\./)([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+", name))


def cannot_draw(name: str, error: Exception) -> Unsupported | None:
    """Return the error for a picture that failed for what this machine lacks, if it did."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and isinstance(error, mujoco.FatalError):
        fix = ". With no screen, set MUJOCO_GL to egl or osmesa, and install that library."
    elif isinstance(error, gymnasium.error.DependencyNotInstalled):
        fix = ""
    else:
        return None
    message = f"The server cannot draw {name}: {error}{fix}"
    return Unsupported(message, details={"cannot_draw": True})


def missing_library(name: str, error: Exception) -> Unsupported:
    """Return the error for an environment whose import failed. Gymnasium's own name the fix."""
    fix = ". Install it where the server runs." if isinstance(error, ImportError) else ""
    return Unsupported(f"Cannot load {name}: {error}{fix}")


def creator_of(spec: EnvSpec) -> Any:
    """Return the class or function that makes a spec's environment, importing it if need be."""
    if isinstance(spec.entry_point, str):
        return gymnasium.envs.registration.load_env_creator(spec.entry_point)
    return spec.entry_point


def draws(metadata: Any) -> bool:
    """Return whether an environment's metadata offers ``rgb_array`` rendering."""
    return isinstance(metadata, Mapping) and "rgb_array" in metadata.get("render_modes", ())


def render_fps(metadata: Mapping[str, Any]) -> float:
    """Return the declared frame rate, or the usual one."""
    return metadata.get("render_fps") or _USUAL_FPS
