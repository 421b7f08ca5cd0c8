"""Serves a Gymnasium simulator that is already a batch: the target ``gym-vector:ID``."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_recipe import Env, Recipe
from openenv.bridges.gym_registry import find_spec, missing_library
from openenv.bridges.gym_server import GymAction, GymEnvironment, GymObservation
from openenv.core.env.action_batches import ActionChecker
from openenv.core.env.batch import BatchEnvironment
from openenv.core.env.plain_data import to_data
from openenv.core.env.spaces import Space
from openenv.core.env_server.http_server import create_app
from openenv.errors import InvalidRequest, Unsupported

if TYPE_CHECKING:
    from fastapi import FastAPI
    from gymnasium.envs.registration import EnvSpec

Vector = gymnasium.vector.VectorEnv[Any, Any, Any]
_utils = gymnasium.vector.utils

#: A batch's constructor takes a number, with no way to say that there is no limit.
_NO_LIMIT = 2**31 - 1


class _Batch(gymnasium.Env[Any, Any]):
    """Holds a batch of any size. To every tool but a vector, it is a batch of one."""

    def __init__(self, make: Callable[[int], Vector]) -> None:
        self._make, self.envs = make, make(1)
        self.observation_space = self.envs.single_observation_space
        self.action_space = self.envs.single_action_space

    def resize(self, size: int) -> Vector:
        if self.envs.num_envs != size:
            earlier, self.envs = self.envs, self._make(size)
            earlier.close()
        return self.envs

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, info = self.resize(1).reset(seed=seed, options=options)
        return self._only(observations), _first_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self.join([action]))
        own = _first_info(info)
        if "final_obs" in own:  # The batch has gone on to the next episode.
            return own["final_obs"], rewards[0], terminated[0], truncated[0], own["final_info"]
        return self._only(observations), rewards[0], terminated[0], truncated[0], own

    def close(self) -> None:
        self.envs.close()

    def join(self, actions: list[Any]) -> Any:
        empty: Any = _utils.create_empty_array(self.action_space, len(actions))
        return _utils.concatenate(self.action_space, actions, empty)

    def _only(self, observations: Any) -> Any:
        return next(iter(_utils.iterate(self.envs.observation_space, observations)))


def _first_info(info: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _first_info(one) if isinstance(one, dict) else one[0] if np.ndim(one) else one
        for key, one in info.items()
        if not key.startswith("_") and info.get(f"_{key}", [True])[0]
    }


class _VectorRecipe(Recipe):
    """The settings are the arguments of the id's ``vector_entry_point``."""

    def build(self, changes: Mapping[str, Any]) -> Env:
        arguments = dict(changes)
        if arguments.get("max_episode_steps", 0) in (None, -1):
            arguments["max_episode_steps"] = _NO_LIMIT
        spec = cast("EnvSpec", self.source)
        return _Batch(
            lambda size: gymnasium.make_vec(spec, size, "vector_entry_point", **arguments)
        )

    @functools.cached_property
    def _creator(self) -> Any:
        entry = cast("EnvSpec", self.source).vector_entry_point
        load = gymnasium.envs.registration.load_env_creator
        return load(entry) if isinstance(entry, str) else entry

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return [one for one in super()._parameters if one.name != "num_envs"]


class GymVectorEnvironment(GymEnvironment, BatchEnvironment):
    """A ``gymnasium.vector.VectorEnv``, which is built again when its size or settings change."""

    #: The batch that `reset_batch` last started.
    _started: Vector | None = None

    def autoreset_mode(self) -> str:
        self.describe()  # Builds the simulator, unless an argument is missing.
        given = "NextStep"
        with contextlib.suppress(AttributeError, KeyError):
            given = self._batch.envs.metadata["autoreset_mode"]
        return str(gymnasium.vector.AutoresetMode(given).value)

    def observation_space(self) -> Space:
        return self._spaces.observation

    def reset_batch(
        self, size: int, seed: int | list[int | None] | None, options: dict[str, Any] | None
    ) -> tuple[Any, dict[str, Any]]:
        envs = self._batch.resize(size)
        self._running, self._started = False, None
        observations, info = envs.reset(seed=cast(Any, seed), options=options)
        self._started, self._checker = envs, ActionChecker(self._spaces.action)
        return observations, to_data(info, repr)

    def step_batch(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        envs, space = self._started, self._spaces.action
        if envs is None or envs is not self._batch.envs:
            raise InvalidRequest("No episode is running. Call reset first.")
        if len(actions) != envs.num_envs:
            raise InvalidRequest(f"{envs.num_envs} members need as many actions.")
        if (checked := self._checker.checked(actions, envs.num_envs)) is not None:
            batch = checked if space.kind == "box" else np.asarray(checked, envs.action_space.dtype)
        else:
            try:
                batch = self._batch.join([space.from_field(one, True) for one in actions])
            except ValueError as error:
                raise InvalidRequest(f"Invalid action: {error}") from None
        observations, rewards, terminated, truncated, info = envs.step(batch)
        return observations, rewards, terminated, truncated, info and to_data(info, repr)

    @property
    def _batch(self) -> _Batch:
        return cast(_Batch, self._env)


def create_gym_vector_app(env_id: str) -> FastAPI:
    """Return an app that serves the ``vector_entry_point`` of ``ID`` or ``module:ID``.

    Raises:
        Unsupported: The id has none, or it needs a library that is missing.
    """
    spec = find_spec(env_id)
    if spec.vector_entry_point is None:
        raise Unsupported(
            f"{spec.id} has no vector_entry_point. Use gym:{env_id}, with num_workers to put "
            "several members in one process."
        )
    recipe = _VectorRecipe(spec)
    try:
        factory = functools.partial(GymVectorEnvironment, recipe, recipe.settings_model())
    except (ImportError, gymnasium.error.Error) as error:
        raise missing_library(spec.id, error) from None
    # A server with defaults tries a session as it starts, which refuses a bad space early.
    defaults = {"max_episode_steps": spec.max_episode_steps}
    return create_app(factory, GymAction, GymObservation, env_name=spec.id, settings=defaults)
