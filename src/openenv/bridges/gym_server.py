"""Serves any Gymnasium environment: the target ``gym:ID``."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np
from pydantic import Field

from openenv.bridges import version_1
from openenv.bridges.gym_attributes import NotedAttributes
from openenv.bridges.gym_foreign import ForeignEnv, ForeignSource
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_recipe import Env, Recipe, check_allowed
from openenv.bridges.gym_registry import (
    cannot_draw,
    creator_of,
    missing_library,
    render_fps,
)
from openenv.bridges.gym_spaces import from_gym, with_undeclared
from openenv.core.env.arrays import NDArray, equal
from openenv.core.env.bridge import AttributeHolder, Bridge
from openenv.core.env.description import Description, Limits
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, Settings, State
from openenv.core.env.plain_data import to_data
from openenv.core.env.spaces import Box, Spaces
from openenv.core.protocol.fitting import write_observation
from openenv.core.protocol.rows import NUMBER_TYPES
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.saving.saved_env import SavedEnv
from openenv.saving.saver import shared_by
from openenv.saving.shared import Shared

_EPISODE_OPTIONS = ("seed", "episode_id", "options")


class GymAction(Action):
    """One action of a Gymnasium environment."""

    action: Any = Field(description="A member of the action space, which /description gives")


class GymObservation(Observation):
    """One observation of a Gymnasium environment. Its ``info`` is the metadata."""

    observation: Any = Field(description="A member of the observation space")
    at_limit: bool = Field(
        default=False, description="Gymnasium's `truncated`, which can come with `terminated`"
    )


class _Saved(msgspec.Struct):
    env: dict[str, Any]
    episode_id: str | None
    steps: int
    running: bool


#: By the id of a recipe, which is kept with it. Its instances in this process share their globals.
_SHARED: dict[int, tuple[Recipe, Shared]] = {}


def _shared_by(recipe: Recipe) -> Shared:
    if id(recipe) not in _SHARED:
        source = recipe.source
        makers = [source] if callable(source) else [creator_of(source)]
        makers = source.makers if isinstance(source, ForeignSource) else makers
        _SHARED[id(recipe)] = recipe, shared_by(*makers, *recipe.wrappers, dict(recipe.arguments))
    return _SHARED[id(recipe)][1]


class GymEnvironment(Environment[GymAction, GymObservation, State], Bridge):
    """A recipe's environment, whose constructor's arguments are the settings.

    It is built when it is first needed, as a client may have yet to give a required argument.
    """

    _env: Env
    _spaces: Spaces
    _saved: SavedEnv
    #: The observation space, if an observation can have keys that it does not list.
    _keyed: Any = None
    imports_atomically = True

    def __init__(self, recipe: Recipe, settings: type[Settings]) -> None:
        # Python 3.11 is slow to search an object's first `__dict__` once that has been looked at.
        self.__dict__ = {**vars(self)}
        self._recipe, self._settings_cls = recipe, settings
        self._defaults = dict(settings())
        self._owners: Mapping[str, Any] = {}
        self._exposed: Collection[str] = ()
        #: How the settings of `_env` differ from the defaults. None until it is built.
        self._changes: dict[str, Any] | None = None
        #: An autoreset's episode gets its id only when someone asks for that.
        self._episode_id: str | None = None
        self._unnamed = False
        self._steps = 0
        self._running = self._ignored_seed = False
        self._renew()

    def prepare(self, defaults: Mapping[str, Any], exposed: Collection[str]) -> type[Settings]:
        self._owners, self._exposed = defaults, exposed
        return self._settings_cls

    def real_environment(self, settings: Mapping[str, Any]) -> AttributeHolder:
        self._apply(settings)
        return NotedAttributes(self._saved)

    def reset_warnings(self) -> list[str]:
        if not self._ignored_seed:
            return []
        return [
            f"{self._recipe.name} takes no seed, so this episode does not depend on it. If its "
            "constructor has one under another name, serve a function with the argument `seed`."
        ]

    def reset(
        self,
        /,
        seed: int | None = None,
        episode_id: str | None = None,
        options: dict[str, Any] | None = None,
        **settings: Any,
    ) -> GymObservation:
        """Start an episode, making the environment again if ``settings`` changed."""
        self._apply(settings)
        named = State(episode_id=str(uuid.uuid4()) if episode_id is None else episode_id)
        observation, info = self._reset(seed, named.episode_id, options)
        self._ignored_seed = seed is not None and not _facts(self._env).get("takes_seed", True)
        return GymObservation(observation=observation, metadata=_sendable_info(info))

    def step(self, action: GymAction) -> GymObservation:
        """Take a step. A bad action, or no running episode, is an ``InvalidRequest``."""
        if not self._running:
            raise InvalidRequest("No episode is running. Call reset first.")
        try:
            chosen = self._spaces.action.from_field(action.action, keep_dtype=True)
        except ValueError as error:
            raise InvalidRequest(f"Invalid action: {error}") from None
        observation, reward, terminated, truncated, info = self._saved.step(chosen)
        if self._keyed is not None:
            info = with_undeclared(self._keyed, observation, info)
        self._steps += 1
        self._running = not (terminated or truncated)
        number = np.asarray(reward, float).item()
        return GymObservation(
            observation=observation,
            reward=number,
            done=not self._running,
            truncated=bool(truncated and not terminated),
            at_limit=bool(truncated),
            metadata=_sendable_info(info),
        )

    def step_into(self, action: Any, out: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        """Take a vector's step: as ``step``, with the observation written to ``out``."""
        if not self._running:
            raise InvalidRequest("No episode is running. Call reset first.")
        step = self._saved.step
        observation, reward, terminated, truncated, info = step(action)
        self._steps += 1
        if terminated or truncated:
            self._running = False
        if type(reward) is not float:
            reward = (
                float(reward) if type(reward) in NUMBER_TYPES else np.asarray(reward, float).item()
            )
        # The commonest observation is copied here, which saves a tenth of a CartPole's step.
        if (
            type(observation) is self._copied_type
            and observation.dtype is out.dtype
            and observation.shape == out.shape
        ):
            out[...] = observation
            return reward, terminated, truncated, info
        if self._keyed is not None:
            info = with_undeclared(self._keyed, observation, info)
        write_observation(self._observation_space, observation, out)
        return reward, terminated, truncated, info

    def reset_into(self, out: Any, seed: int | None = None) -> dict[str, Any]:
        """Take a vector's autoreset: as ``reset``, with the observation written to ``out``."""
        observation, info = self._reset(seed, None, None)
        write_observation(self._observation_space, observation, out)
        return info

    def info_as_data(self, info: Mapping[Any, Any]) -> dict[str, Any]:
        """Return ``info`` as data, with its numbers as they are."""
        plain = {}
        for key, one in info.items():
            kind = type(one)
            ready = kind in NUMBER_TYPES or (kind is np.ndarray and one.dtype.kind in "biuf")
            plain[str(key)] = one if ready else to_data(one, repr)
        return plain

    @property
    def imports_by_replay(self) -> bool:
        """Whether it holds native state that only a replay can rebuild."""
        return self._saved.replays

    def export_state(self) -> dict[str, Any]:
        """Return all that the environment can reach."""
        saved = _Saved(
            self._saved.export_state(), self.state.episode_id, self._steps, self._running
        )
        return msgspec.structs.asdict(saved)

    def import_state(self, data: dict[str, Any]) -> list[str]:
        """Go on from what ``export_state`` returned. If this raises, nothing has changed."""
        if version_1.is_one(data):
            return version_1.load(self, data)
        saved = msgspec.convert(data, _Saved)
        self._saved.import_state(saved.env)
        self._adopt()
        self._episode_id, self._unnamed = saved.episode_id, False
        self._steps, self._running = saved.steps, saved.running
        return []

    @property
    def state(self) -> State:
        """The episode's id and step count."""
        if self._unnamed:
            self._episode_id, self._unnamed = str(uuid.uuid4()), False
        return State(episode_id=self._episode_id, step_count=self._steps)

    def describe(self) -> Description:
        """Return the settings and, once no argument is missing, the spaces and the limits."""
        if self._changes is None:
            if self._recipe.missing(self._owners):
                return Description(settings=self._settings_cls)
            try:
                self._apply(self._owners)
            except Exception:
                if not self._recipe.may_lack(self._owners):
                    raise
                return Description(settings=self._settings_cls)  # A reset has yet to bring it.
        fps, spec = render_fps(self._env.metadata), self._env.spec
        return Description(
            settings=self._settings_cls,
            spaces=self._spaces,
            action_names=_action_names(self._env),
            render_fps=fps if self._env.render_mode == "rgb_array" else None,
            shares_process=not self._recipe.wrappers
            and _facts(self._env).get("shares_process", False),
            limits=None if spec is None else Limits.model_validate(spec, from_attributes=True),
        )

    def render(self) -> NDArray | None:
        """Return an RGB frame, or ``None`` if the environment does not draw.

        Raises:
            InvalidRequest: There has been no reset.
            Unsupported: A library or a screen that it draws with is missing.
        """
        try:
            if self._changes is None:
                raise gymnasium.error.ResetNeeded
            draws = self._env.render_mode == "rgb_array"
            return np.asarray(self._saved.render()) if draws else None
        except gymnasium.error.ResetNeeded:
            raise InvalidRequest("There is nothing to draw yet. Call reset first.") from None
        except Exception as error:
            if lack := cannot_draw(self._recipe.name, error):
                raise lack from None
            raise

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the environment's id and Gymnasium's version."""
        name = self._recipe.name
        return EnvironmentMetadata(
            name=name, description=f"Gymnasium's {name}", version=gymnasium.__version__
        )

    def close(self) -> None:
        """Close the Gymnasium environment."""
        self._saved.close()

    def _reset(
        self, seed: int | None, episode_id: str | None, options: dict[str, Any] | None
    ) -> tuple[Any, dict[str, Any]]:
        self._running = False
        observation, info = self._saved.reset(seed=seed, options=options)
        if self._keyed is not None:
            info = with_undeclared(self._keyed, observation, info)
        self._episode_id, self._unnamed = episode_id, episode_id is None
        self._steps, self._running = 0, True
        return observation, info

    def _renew(self) -> None:
        self._saved, self._changes = SavedEnv(self._build, _shared_by(self._recipe)), None

    def _repeat_step(self, action: Any) -> version_1.Shown:
        result = self.step(GymAction(action=action))
        return self._shown(result)

    @staticmethod
    def _shown(result: GymObservation) -> version_1.Shown:
        terminated = result.done and not result.truncated
        return result.observation, result.reward or 0.0, terminated, result.at_limit

    def _apply(self, settings: Mapping[str, Any]) -> None:
        """Build the environment that these settings describe, unless that is the present one."""
        changes = {
            name: value
            for name, value in settings.items()
            if name not in _EPISODE_OPTIONS and not _holds(self._defaults, name, value)
        }
        if not equal(changes, self._changes):
            self._saved.configure(changes)
            self._adopt()
            self._running = False

    def _adopt(self) -> None:
        self._changes = self._saved.settings
        if self._changes is not None and self._saved.env is not getattr(self, "_env", None):
            self._env, self._spaces = self._saved.env, self._built_spaces
            space = self._env.observation_space
            self._keyed = space if isinstance(space, gymnasium.spaces.Dict) else None
            self._observation_space = self._spaces.observation
            self._copied_type: Any = np.ndarray if type(self._observation_space) is Box else None

    def _build(self, changes: dict[str, Any]) -> Env:
        """Make an environment, under settings that a reset or a checkpoint has brought."""
        self._settings_cls.model_validate(changes)
        self._recipe.check_names(changes)
        for name, value in changes.items():
            if name not in self._defaults and not _holds(self._owners, name, value):
                check_allowed(name, value, self._exposed)
        if missing := self._recipe.missing(changes):
            raise InvalidRequest(
                f"{self._recipe.name} needs the argument {missing[0]!r}. Give it as a keyword, or "
                f"with --set {missing[0]}=VALUE."
            )
        try:
            env = self._recipe.build(changes)
        except OpenEnvError:
            raise
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise missing_library(self._recipe.name, error) from None
        except (TypeError, ValueError, KeyError, AssertionError) as error:
            if not (given := {**self._recipe.arguments, **changes}):
                raise
            problem = f"{type(error).__name__}: {error}"
            raise InvalidRequest(f"{self._recipe.name} refused {given}: {problem}") from None
        try:
            self._built_spaces = Spaces(
                observation=from_gym(env.observation_space, "observation space"),
                observation_field="observation",
                action=from_gym(env.action_space, "action space", acted=True),
                action_field="action",
                info_fields=[],
                truncated_field="at_limit",
            )
        except Unsupported:
            env.close()
            raise
        return env


def _holds(values: Mapping[str, Any], name: str, value: Any) -> bool:
    """Whether ``value`` is what ``values`` has, which JSON gives back with lists for tuples."""
    return name in values and equal(_with_lists(values[name]), _with_lists(value))


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(one) for key, one in value.items()}
    return [_with_lists(one) for one in value] if isinstance(value, list | tuple) else value


def _sendable_info(info: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): to_data(value, repr) for key, value in info.items()}


def _action_names(env: gymnasium.Env[Any, Any]) -> list[str] | None:
    """ALE's convention. The names hold only while no wrapper has changed the actions."""
    if env.action_space != env.unwrapped.action_space:
        return None
    if facts := _facts(env):
        return facts["action_names"]  # type: ignore[no-any-return]
    meanings = getattr(env.unwrapped, "get_action_meanings", None)
    return None if meanings is None else [str(name) for name in meanings()]


def _facts(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """Return what the adapter says, if the environment is not Gymnasium's own."""
    core = env.unwrapped
    return core.facts if isinstance(core, ForeignEnv) else {}
