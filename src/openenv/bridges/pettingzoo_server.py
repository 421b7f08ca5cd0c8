"""Serves any PettingZoo environment: the target ``pettingzoo:MODULE``."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from pydantic import Field

from openenv.bridges import version_1
from openenv.bridges.arguments import is_plain, is_withheld, mentions_a_path
from openenv.bridges.gym_registry import draws, render_fps
from openenv.bridges.gym_spaces import from_gym, with_undeclared
from openenv.bridges.multi_agent import PARALLEL_VALUES, GameEnvironment, settings_model
from openenv.bridges.pettingzoo_games import Makers, find_game, missing_library
from openenv.bridges.pettingzoo_import import pettingzoo
from openenv.core.env.agents import (
    AgentObservation,
    Agents,
    AgentSpaces,
    MultiAgentAction,
    MultiAgentObservation,
    MultiAgentState,
)
from openenv.core.env.arrays import NDArray, equal
from openenv.core.env.description import Description
from openenv.core.env.models import EnvironmentMetadata, Settings
from openenv.core.env.plain_data import to_data
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.core.loading.own_python import OwnPython
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest.games import arguments_of
from openenv.saving.saved_env import SavedEnv, close_spare
from openenv.saving.saver import shared_by
from openenv.saving.shared import Shared

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["PettingZooEnvironment"]


class _Saved(msgspec.Struct):
    env: dict[str, Any]
    episode_id: str | None
    step_count: int
    to_act: list[str]
    has_reset: bool


@functools.cache
def _shared_by(name: str) -> Shared:
    """A game's instances in this process share their globals."""
    return shared_by(*find_game(name))


class PettingZooEnvironment(GameEnvironment):
    """A PettingZoo environment, whose constructor's arguments are the settings.

    The setting ``parallel`` chooses between its two forms, where it has both.

    Args:
        name: A module that has ``env`` or ``parallel_env``, or an id in PettingZoo's registry.
        settings: Replaces the settings that are read from the constructor.

    Raises:
        InvalidRequest: There is no such game.
        Unsupported: A library is missing, or the game's agents or spaces cannot be described.
    """

    _env: Any = None
    _saved: SavedEnv
    imports_atomically = True

    def __init__(self, name: str, settings: type[Settings] | None = None) -> None:
        super().__init__()
        self._name = name
        self._makers, self._shared = self._find_game()
        self._changes: dict[str, Any] = {}
        self._has_reset = False
        self._renew()
        defaults, any_name = self._arguments()
        fields: dict[str, Any] = {
            name: (bool if isinstance(default, bool) else Any, default)
            for name, default in defaults.items()
            if is_plain(default)
        }
        if all(self._makers):
            fields["parallel"] = (bool, Field(True, description="All the agents act in one step"))
        own = settings_model(fields, any_name=any_name)
        self._settings_cls, self._defaults = settings or own, dict(own())

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        options: dict[str, Any] | None = None,
        **settings: Any,
    ) -> MultiAgentObservation[Any]:
        """Start an episode, making the game again if ``settings`` changed.

        Raises:
            InvalidRequest: The game refuses the settings.
        """
        self._apply(settings)
        self._begin_episode(episode_id)
        first = self._saved.reset(seed=seed, options=options)
        self._has_reset = True
        if self._agents.simultaneous:
            return self._parallel_result(first[0], {}, {}, {}, first[1])
        return self._turn_result()

    def step(self, action: MultiAgentAction[Any]) -> MultiAgentObservation[Any]:
        """Play the actions of the agents in ``to_act``.

        Raises:
            InvalidRequest: No episode is running, or an action is out of turn or of its space.
        """
        chosen = self._agents.read_actions(action.actions, self._to_act)
        self._begin_step()
        if self._agents.simultaneous:
            actions = {agent: chosen[str(agent)] for agent in self._env.agents}
            return self._parallel_result(*self._saved.step(actions))
        self._saved.step(*chosen.values())
        return self._turn_result()

    @property
    def imports_by_replay(self) -> bool:
        """Whether it holds native state that only a replay can rebuild."""
        return self._saved.replays

    def export_state(self) -> dict[str, Any]:
        """Return all that the game can reach."""
        progress = self._episode_id, self._step_count, self._to_act, self._has_reset
        return msgspec.structs.asdict(_Saved(self._saved.export_state(), *progress))

    def import_state(self, data: dict[str, Any]) -> list[str]:
        """Go on from what ``export_state`` returned. If this raises, nothing has changed."""
        if version_1.is_one(data):
            return version_1.load(self, data)
        saved = msgspec.convert(data, _Saved)
        if saved.env.get("settings") is None:
            raise InvalidRequest("It holds no game.")
        self._saved.import_state(saved.env)
        self._adopt()
        self._episode_id, self._step_count = saved.episode_id, saved.step_count
        self._to_act, self._has_reset = saved.to_act, saved.has_reset
        return []

    @property
    def state(self) -> MultiAgentState:
        """The episode's id and step count, and PettingZoo's ``state()`` if it has a space."""
        space = self._agents.state if self._has_reset else None
        return MultiAgentState(
            episode_id=self._episode_id,
            step_count=self._step_count,
            global_state=None if space is None else self._env.state(),
        )

    def describe(self) -> Description:
        """Return the settings, the agents and the frame rate."""
        metadata = getattr(self._env, "metadata", {})
        fps = render_fps(metadata) if self._draws else None
        return Description(settings=self._settings_cls, agents=self._agents, render_fps=fps)

    def render(self) -> NDArray | None:
        """Return an RGB frame, or ``None`` if the game does not draw.

        Raises:
            InvalidRequest: There has been no reset.
        """
        if not self._draws:
            return None
        if not self._has_reset:
            raise InvalidRequest("There is nothing to draw yet. Call reset first.")
        return np.asarray(self._saved.render())

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the game's name and PettingZoo's version."""
        return EnvironmentMetadata(
            name=f"pettingzoo:{self._name}",
            description=f"PettingZoo's {self._name}",
            version=pettingzoo.__version__,
        )

    def close(self) -> None:
        """Close the PettingZoo environment."""
        self._saved.close()

    @property
    def _draws(self) -> bool:
        return getattr(self._env.unwrapped, "render_mode", None) == "rgb_array"

    def _find_game(self) -> tuple[Makers, Shared]:
        return find_game(self._name), _shared_by(self._name)

    def _arguments(self) -> tuple[dict[str, Any], bool]:
        return arguments_of(self._makers, self._env)

    def _renew(self) -> None:
        self._saved = SavedEnv(self._checked_build, self._shared)
        self._saved.configure({})
        self._adopt()

    def _repeat_step(self, action: Any) -> version_1.Shown:
        return self._shown(self.step(MultiAgentAction(actions=action)))

    @staticmethod
    def _shown(result: MultiAgentObservation[Any]) -> version_1.Shown:
        parts = result.agents.values()
        outcomes = [(one.reward, one.terminated, one.truncated) for one in parts]
        seen = [repr((result.to_act, outcomes)), *(one.observation for one in parts)]
        return seen, 0.0, False, False

    def _apply(self, settings: Mapping[str, Any]) -> None:
        changes = {
            name: value
            for name, value in settings.items()
            if name not in self._defaults or not equal(value, self._defaults[name])
        }
        if not equal(changes, self._changes):
            self._saved.configure(changes)
            self._adopt()
            self._has_reset = False

    def _adopt(self) -> None:
        if self._saved.env is not self._env:
            self._env, self._agents = self._saved.env, self._built_agents
            self._changes = self._saved.settings or {}
            env = self._env
            self._observed = {str(one): env.observation_space(one) for one in env.possible_agents}

    def _checked_build(self, changes: dict[str, Any]) -> Any:
        """Make the game, under settings that a reset or a checkpoint has brought."""
        if changes:
            self._settings_cls.model_validate(changes)
        for name in changes:
            undeclared = name not in self._settings_cls.model_fields
            if undeclared and (is_withheld(name) or mentions_a_path(changes[name])):
                raise InvalidRequest(
                    f"A client may not set {name[:80]!r}, which is reserved or could name one of "
                    "the server's files. Give it in a module of your own, and serve that."
                )
        try:
            env, self._built_agents = self._build(changes)
        except (TypeError, ValueError, KeyError, AssertionError) as error:
            if not changes:
                raise
            problem = f"{type(error).__name__}: {error}"
            raise InvalidRequest(f"{self._name} refused {changes}: {problem}") from None
        return env

    def _build(self, changes: Mapping[str, Any]) -> tuple[Any, Agents]:
        arguments, (aec, parallel) = dict(changes), self._makers
        both = aec is not None and parallel is not None
        simultaneous = arguments.pop("parallel", True) if both else aec is None
        make: Any = parallel if simultaneous else aec
        try:
            env = make(**arguments)
        except ImportError as error:
            raise missing_library(self._name, error) from None
        if draws(getattr(env, "metadata", None)):
            try:
                drawing = make(**arguments, render_mode="rgb_array")
            except TypeError:
                pass  # It lists the mode, but cannot be asked for it.
            else:
                close_spare(env)
                env = drawing
        try:
            agents = Agents(spaces=self._spaces_of(env), simultaneous=simultaneous)
            agents.leave_by_name = simultaneous
            if (state_space := getattr(env, "state_space", None)) is not None:
                agents.state = from_gym(state_space, "state space")
        except Unsupported:
            env.close()
            raise
        if both:
            agents.aec_settings, agents.parallel_settings = {"parallel": False}, {"parallel": True}
        return env, agents

    def _spaces_of(self, env: Any) -> dict[str, AgentSpaces]:
        if not getattr(env, "possible_agents", None):
            raise Unsupported(
                f"{self._name} has no possible_agents. A served game lists every agent that can "
                "appear, so that clients know their spaces."
            )
        return {
            str(agent): AgentSpaces(
                observation=from_gym(env.observation_space(agent), f"observation space of {agent}"),
                action=from_gym(env.action_space(agent), f"action space of {agent}", acted=True),
            )
            for agent in env.possible_agents
        }

    def _parallel_result(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> MultiAgentObservation[Any]:
        parts = {
            str(agent): _part(
                self._observed[str(agent)],
                observation,
                *_outcome(agent, rewards, terminations, truncations, infos),
            )
            for agent, observation in observations.items()
            if str(agent) in self._agents.spaces
        }
        result = self._result(parts, [str(agent) for agent in self._env.agents])
        each = observations, rewards, terminations, truncations, infos
        return _with_shared(result, dict(zip(PARALLEL_VALUES, each, strict=True)))

    def _turn_result(self) -> MultiAgentObservation[Any]:
        """Take the empty turns of agents that have ended, so that no client has to."""
        env, saved = self._env, self._saved
        observe = functools.partial(saved.call, "observe") if saved.replays else env.observe
        outcomes = {
            agent: _outcome(agent, env.rewards, env.terminations, env.truncations, env.infos)
            for agent in env.agents
        }
        last_seen = {}
        while env.agents and (
            env.terminations[agent := env.agent_selection] or env.truncations[agent]
        ):
            if agent in last_seen:
                raise RuntimeError(f"{agent} has ended, but step(None) did not remove it.")
            last_seen[agent] = copy.deepcopy(observe(agent))
            saved.step(None)
        parts = {
            str(agent): _part(
                self._observed[str(agent)],
                last_seen[agent] if agent in last_seen else observe(agent),
                *rest,
            )
            for agent, rest in outcomes.items()
            if agent in last_seen or agent in env.agents
        }
        to_act = [str(env.agent_selection)] if env.agents else []
        result = self._result(parts, to_act, [str(agent) for agent in last_seen])
        return _with_shared(result, {"infos": env.infos})


def _with_shared(
    result: MultiAgentObservation[Any], values: Mapping[str, Mapping[Any, Any]]
) -> MultiAgentObservation[Any]:
    """Put in the metadata each item whose key is no agent of the result."""
    for name, items in values.items():
        if rest := {str(key): one for key, one in items.items() if str(key) not in result.agents}:
            result.metadata.setdefault("shared", {})[name] = to_data(rest, repr)
    return result


def _outcome(
    agent: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
) -> tuple[float, bool, bool, dict[str, Any]]:
    return (
        np.asarray(rewards.get(agent, 0), float).item(),
        bool(terminations.get(agent)),
        bool(truncations.get(agent)),
        {str(key): to_data(value, repr) for key, value in infos.get(agent, {}).items()},
    )


def _part(
    space: Any,
    observation: Any,
    reward: float,
    terminated: bool,
    truncated: bool,
    info: dict[str, Any],
) -> AgentObservation[Any]:
    # PettingZoo's games keep the mask in either place.
    mask = observation.get("action_mask") if isinstance(observation, Mapping) else None
    mask = info.get("action_mask") if mask is None else mask
    return AgentObservation(
        observation=observation,
        # That of a composite action has parts, and stays where the game put it.
        action_mask=None if isinstance(mask, tuple | Mapping) else mask,
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        info=with_undeclared(space, observation, info) if type(observation) is dict else info,
    )


def create_pettingzoo_app(name: str, own: OwnPython | None = None) -> FastAPI:
    """Return an app that serves a PettingZoo module or id, in ``own`` if that is given."""
    if own is None:
        find_game(name)
        factory = functools.partial(PettingZooEnvironment, name)
    else:
        hosted = import_object("openenv.bridges.pettingzoo_hosted:HostedPettingZooEnvironment")
        factory = functools.partial(hosted, name, own)
    return create_web_interface_app(
        factory,
        MultiAgentAction,
        MultiAgentObservation,
        env_name=f"pettingzoo:{name}",
        state_cls=MultiAgentState,
        # A server with defaults tries a session as it starts, which refuses a bad game early.
        settings={"options": None},
    )
