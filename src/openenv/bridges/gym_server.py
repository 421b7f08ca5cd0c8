"""Serves any Gymnasium environment: the target ``gym:ID``."""

from __future__ import annotations

import functools
import re
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, create_model

from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_registry import creator_of, draws, find_spec, parameters_of, render_fps
from openenv.bridges.gym_spaces import from_gym
from openenv.core.env.arrays import NUMERIC_KINDS, NDArray, equal
from openenv.core.env.description import Description
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, Settings, State
from openenv.core.env.spaces import Spaces
from openenv.core.env_server.http_server import create_app
from openenv.errors import InvalidRequest, Unsupported

if TYPE_CHECKING:
    from fastapi import FastAPI
    from gymnasium.envs.registration import EnvSpec

#: A client may not set these constructor arguments: ours, or ones that name the server's files.
_WITHHELD = re.compile(
    r"^(_|model_)|^(render_mode|seed|episode_id|options|merge|copy|json|schema)$"
    r"|(^|_)(file|filename|path|dir|directory|folder)s?($|_)"
)


class GymAction(Action):
    """One action of a Gymnasium environment."""

    action: Any = Field(description="A member of the action space, which /description gives")


class GymObservation(Observation):
    """One observation of a Gymnasium environment. Its ``info`` is the metadata."""

    observation: Any = Field(description="A member of the observation space")
    at_limit: bool = Field(
        default=False, description="Gymnasium's `truncated`, which can come with `terminated`"
    )


class GymEnvironment(Environment[GymAction, GymObservation, State]):
    """A registered environment, whose constructor's arguments are the settings."""

    def __init__(self, spec: EnvSpec, settings: type[Settings]) -> None:
        self._spec, self._settings_cls = spec, settings
        self._defaults = dict(settings())
        self._changes: dict[str, Any] = {}
        self._env, self._spaces = self._build({})
        self._state = State()
        self._steps = 0
        self._running = False

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        options: dict[str, Any] | None = None,
        **settings: Any,
    ) -> GymObservation:
        """Start an episode, making the environment again if ``settings`` changed."""
        changes = {k: one for k, one in settings.items() if not equal(one, self._defaults[k])}
        if not equal(changes, self._changes):
            try:
                built = self._build(changes)
            except (TypeError, ValueError, KeyError, AssertionError) as error:
                problem = f"{type(error).__name__}: {error}"
                raise InvalidRequest(f"{self._spec.id} refused {changes}: {problem}") from None
            self._env.close()
            (self._env, self._spaces), self._changes = built, changes
        self._running = False
        observation, info = self._env.reset(seed=seed, options=options)
        self._state = State(episode_id=str(uuid.uuid4()) if episode_id is None else episode_id)
        self._steps, self._running = 0, True
        return GymObservation(observation=observation, metadata=_sendable_info(info))

    def step(self, action: GymAction) -> GymObservation:
        """Take a step. A bad action, or no running episode, is an ``InvalidRequest``."""
        if not self._running:
            raise InvalidRequest("No episode is running. Call reset first.")
        try:
            chosen = self._spaces.action.from_field(action.action, keep_dtype=True)
        except ValueError as error:
            raise InvalidRequest(f"Invalid action: {error}") from None
        observation, reward, terminated, truncated, info = self._env.step(chosen)
        self._steps += 1
        self._running = not (terminated or truncated)
        return GymObservation(
            observation=observation,
            reward=np.asarray(reward, float).item(),
            done=not self._running,
            truncated=bool(truncated and not terminated),
            at_limit=bool(truncated),
            metadata=_sendable_info(info),
        )

    @property
    def state(self) -> State:
        """The episode's id and step count."""
        return self._state.model_copy(update={"step_count": self._steps})

    def describe(self) -> Description:
        """Return the settings, spaces and frame rate."""
        fps = render_fps(self._env.metadata)
        return Description(
            settings=self._settings_cls,
            spaces=self._spaces,
            render_fps=fps if self._env.render_mode == "rgb_array" else None,
        )

    def render(self) -> NDArray | None:
        """Return an RGB frame, or ``None`` if the environment does not draw.

        Raises:
            InvalidRequest: There has been no reset.
            Unsupported: A library that it draws with is missing.
        """
        if self._env.render_mode != "rgb_array":
            return None
        try:
            return np.asarray(self._env.render())
        except gymnasium.error.ResetNeeded:
            raise InvalidRequest("There is nothing to draw yet. Call reset first.") from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise Unsupported(f"The server cannot draw {self._spec.id}: {error}") from None

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the environment's id and Gymnasium's version."""
        return EnvironmentMetadata(
            name=self._spec.id,
            description=f"Gymnasium's {self._spec.id}",
            version=gymnasium.__version__,
        )

    def close(self) -> None:
        """Close the Gymnasium environment."""
        self._env.close()

    def _build(self, changes: Mapping[str, Any]) -> tuple[gymnasium.Env[Any, Any], Spaces]:
        arguments = dict(changes)
        if arguments.get("max_episode_steps", 0) is None:
            arguments["max_episode_steps"] = -1  # Gymnasium's way to say "no limit".
        make = functools.partial(gymnasium.make, self._spec, disable_env_checker=True, **arguments)
        # Only a class says beforehand whether it can draw. A function has to be called.
        known = getattr(creator_of(self._spec), "metadata", None)
        env = make(render_mode="rgb_array") if draws(known) else make()
        if env.render_mode is None and draws(env.metadata) and _takes_render_mode(self._spec):
            env.close()
            env = make(render_mode="rgb_array")
        try:
            return env, Spaces(
                observation=from_gym(env.observation_space, "observation space"),
                observation_field="observation",
                action=from_gym(env.action_space, "action space"),
                action_field="action",
                info_fields=[],
                truncated_field="at_limit",
            )
        except Unsupported:
            env.close()
            raise


def create_gym_app(env_id: str) -> FastAPI:
    """Return an app that serves a Gymnasium id, or ``module:id`` where a module registers it."""
    spec = find_spec(env_id)
    settings = _settings_of(spec)
    return create_app(
        functools.partial(GymEnvironment, spec, settings),
        GymAction,
        GymObservation,
        env_name=spec.id,
        # A server with defaults tries a session as it starts, which refuses a bad space early.
        settings={"max_episode_steps": spec.max_episode_steps},
    )


def _takes_render_mode(spec: EnvSpec) -> bool:
    return any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters_of(spec))


def _settings_of(spec: EnvSpec) -> type[Settings]:
    """One setting for each constructor argument whose default is plain data."""
    defaults = {p.name: p.default for p in parameters_of(spec) if p.default is not p.empty}
    fields: dict[str, Any] = {
        name: (bool if isinstance(default, bool) else Any, default)
        for name, default in (defaults | spec.kwargs).items()
        if _is_plain(default) and not _WITHHELD.search(name)
    }
    limit = Field(spec.max_episode_steps, ge=-1, description="Truncate here; null or -1 never")
    fields["max_episode_steps"] = (int | None, limit)
    return create_model("GymSettings", __base__=Settings, **fields)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(one) for key, one in value.items())
    return value is None or isinstance(value, str | int | float)


def _sendable_info(info: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): _sendable(value) for key, value in info.items()}


def _sendable(value: Any) -> Any:
    """A NumPy scalar keeps its dtype as an array of no axes. Any other object becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return array if array.dtype.kind in NUMERIC_KINDS else _sendable(array.tolist())
    if isinstance(value, Mapping):
        return {k if type(k) is int else str(k): _sendable(one) for k, one in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_sendable(one) for one in value]
    if isinstance(value, str | bytes | int | float) or value is None:
        return value
    return repr(value)
