"""``openenv.make_aec`` and ``openenv.make_parallel``: several agents, behind PettingZoo's API."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from openenv.adapters.agent_session import AgentSession
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_spaces import to_gym
from openenv.bridges.multi_agent import PARALLEL_VALUES
from openenv.bridges.pettingzoo_import import pettingzoo
from openenv.core.connecting import add_provider
from openenv.core.containers.runtime.base import Provider
from openenv.core.env.agents import AgentObservation, Agents, AgentSpaces, MultiAgentAction
from openenv.core.env.agents import MultiAgentObservation as Result
from openenv.core.env.environment import Environment
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.errors import InvalidRequest, Unsupported

__all__ = ["AECEnv", "ParallelEnv", "make_aec", "make_parallel"]

T = TypeVar("T")
_AdapterT = TypeVar("_AdapterT", bound="_Served")
#: What the turns that need no call to the game change.
_TURN_STATE = (
    *("agents", "agent_selection", "_turns"),
    *("rewards", "_cumulative_rewards", "terminations", "truncations"),
)


class _Adapter:
    """What the two forms share: the spaces, and the calls to a multi-agent ``Environment``."""

    def __init__(self, game: Environment, render_mode: str | None = None) -> None:
        described = game.describe()
        if described.agents is None:
            raise Unsupported("The environment's describe() names no agents.")
        modes = ["rgb_array"] if described.render_fps else []
        if render_mode is not None and render_mode not in modes:
            offer = "Only 'rgb_array' is" if modes else "This environment draws nothing, so none is"
            raise Unsupported(f"render_mode={render_mode!r} is not available. {offer}.")
        self._game = game
        self._described: Agents = described.agents
        self._to_act: list[str] = []
        self._started = self._ahead = False
        self.render_mode = render_mode
        self.metadata: dict[str, Any] = {
            "name": getattr(described, "name", "") or game.get_metadata().name,
            "render_modes": modes,
            "is_parallelizable": self._described.simultaneous,
            **({"render_fps": described.render_fps} if modes else {}),
        }
        spaces = self._described.spaces
        self.agents: list[str] = []
        self.possible_agents = list(spaces)
        # Each agent has spaces of its own, so that they can be seeded apart.
        self.observation_spaces = {name: _observation_space(own) for name, own in spaces.items()}
        self.action_spaces = {name: to_gym(own.action) for name, own in spaces.items()}
        if self._described.state is not None:
            self.state_space = to_gym(self._described.state)

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the space of what an agent sees."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the space of what an agent can do."""
        return self.action_spaces[agent]

    def state(self) -> Any:
        """Return the view of the whole game, or raise ``NotImplementedError`` if it has none."""
        if self._described.state is None:
            raise NotImplementedError(f"{self.metadata['name']} describes no global state.")
        return self._described.state.from_field(dict(self._game.state)["global_state"], True)

    def render(self) -> Any:
        """Return a uint8 picture if ``render_mode`` is ``"rgb_array"``, and otherwise None."""
        return self._game.render() if self.render_mode else None

    def close(self) -> None:
        """End the session, and stop the server if it was started for this environment."""
        self._to_act = []
        self._game.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _call(self, call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """After any failure but a refusal, the game may be a step ahead: nobody may act."""
        before, self._to_act, self._ahead = (self._to_act, self._ahead), [], True
        try:
            result = call(*arguments, **keywords)
        except (InvalidRequest, Unsupported) as error:
            if isinstance(error, InvalidRequest) or "checkpoint" in error.details:
                self._to_act, self._ahead = before
            raise
        self._ahead = False
        return result

    def _take(self, result: Result[Any]) -> Result[Any]:
        self._started, self._to_act = True, [] if result.done else list(result.to_act)
        if result.done:  # An author may end the game for all without telling each.
            for part in result.agents.values():
                if not (part.terminated or part.truncated):
                    part.terminated, part.truncated = not result.truncated, result.truncated
        return result

    def _reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Result[Any]:
        given = {} if options is None else {"options": options}
        return self._take(self._call(self._game.reset, seed=seed, **given))

    def _step(self, actions: Mapping[str, Any]) -> Result[Any]:
        return self._take(self._call(self._game.step, MultiAgentAction(actions=dict(actions))))

    def _check_running(self) -> None:
        if not self._to_act:
            raise InvalidRequest("No game is running. Call reset.")

    def _shown(self, agent: str, part: AgentObservation[Any]) -> Any:
        if not self._described.spaces[agent].masked:
            return part.observation
        return {"observation": part.observation, "action_mask": np.array(part.action_mask, np.int8)}


def _observation_space(own: AgentSpaces) -> gymnasium.Space[Any]:
    seen = to_gym(own.observation)
    if not own.masked:
        return seen
    count = gymnasium.spaces.flatdim(to_gym(own.action))
    mask = gymnasium.spaces.Box(0, 1, (count,), np.int8)
    return gymnasium.spaces.Dict({"observation": seen, "action_mask": mask})


class AECEnv(_Adapter, pettingzoo.AECEnv):  # type: ignore[misc]
    """A multi-agent ``Environment`` in which the agents are asked one at a time.

    Where several act together, their actions are held back until the last has chosen.

    Args:
        game: An environment with the multi-agent models. ``make_aec`` passes a served one.
        render_mode: ``"rgb_array"``, if the environment can draw.

    Raises:
        Unsupported: It describes no agents, or the render mode is not on offer.
    """

    def __init__(self, game: Environment, render_mode: str | None = None) -> None:
        super().__init__(game, render_mode)
        self._parts: dict[str, AgentObservation[Any]] = {}
        #: The turns before the next step: those of agents that have ended, then of those that act.
        self._turns: list[str] = []
        self._chosen: dict[str, Any] = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start a game. ``options`` are the environment's reset options."""
        result = self._reset(seed, options)
        self._turns = []
        self._cumulative_rewards: dict[str, float] = {}
        self._show(result)

    def step(self, action: Any) -> None:
        """Take the selected agent's turn. Once its episode has ended, the action must be None.

        Raises:
            InvalidRequest: No game is running, or the action is refused. Agents that act
                together then all choose again.
        """
        if not self._turns:
            raise InvalidRequest("No game is running. Call reset.")
        agent = self._turns[0]
        if self.terminations[agent] or self.truncations[agent]:
            if agent not in self._to_act or action is not None:
                self._was_dead_step(action)
            else:  # It came back in the step that ended it.
                self.terminations[agent] = self.truncations[agent] = False
                self._cumulative_rewards[agent] = 0.0
                self._clear_rewards()
            self._select(self._turns[1:])
            return
        self._check_running()
        chosen = self._chosen | {agent: action}
        if self._turns[1:]:
            self._chosen, self._cumulative_rewards[agent] = chosen, 0.0
            self._clear_rewards()
            self._select(self._turns[1:])
            return
        try:
            result = self._step(chosen)
        except InvalidRequest:
            self._chosen = {}
            self._select(list(self._to_act))
            raise
        self._cumulative_rewards[agent] = 0.0
        self._show(result)

    def observe(self, agent: str) -> Any:
        """Return what an agent sees now.

        Raises:
            InvalidRequest: The agent is not in the game.
        """
        if agent not in self._parts:
            playing = " and ".join(self._parts) or "none until reset"
            raise InvalidRequest(f"The agents are {playing}, not {agent!r}.")
        shown = self._shown(agent, part := self._parts[agent])
        if self._described.spaces[agent].masked and type(part.observation) is np.ndarray:
            return shown | {"observation": part.observation.copy()}  # The mask is a new array.
        return copy.deepcopy(shown)

    def _show(self, result: Result[Any]) -> None:
        parts = self._parts = result.agents
        self.agents = list(parts)
        if self._described.leave_by_name and self._turns:
            self.agents = [*self._to_act, *sorted(parts.keys() - self._to_act)]
        self.rewards = {agent: part.reward for agent, part in parts.items()}
        self.terminations = {agent: part.terminated for agent, part in parts.items()}
        self.truncations = {agent: part.truncated for agent, part in parts.items()}
        self.infos = {agent: part.info for agent, part in parts.items()} | _shared(result, "infos")
        self._cumulative_rewards = {
            agent: self._cumulative_rewards.get(agent, 0.0) + part.reward
            for agent, part in parts.items()
        }
        ended = [one for one in self.agents if parts[one].terminated or parts[one].truncated]
        self._chosen = {}
        self._select([*(ended if result.leaving is None else result.leaving), *self._to_act])

    def _select(self, turns: list[str]) -> None:
        self._turns = turns
        if turns:
            self.agent_selection = turns[0]


class ParallelEnv(_Adapter, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """A multi-agent ``Environment`` whose agents act together.

    Args:
        game: An environment with the multi-agent models. ``make_parallel`` passes a served one.
        render_mode: ``"rgb_array"``, if the environment can draw.

    Raises:
        Unsupported: Its agents take turns, or the render mode is not on offer.
    """

    def __init__(self, game: Environment, render_mode: str | None = None) -> None:
        super().__init__(game, render_mode)
        if not self._described.simultaneous:
            raise Unsupported(f"The agents of {self.metadata['name']} take turns. Use make_aec.")

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start a game, and return each agent's observation and info."""
        observations, *_, infos = self._show(self._reset(seed, options))
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Return each agent's observation, reward, terminated, truncated and info.

        The action of an agent that has left, or that has nothing to choose now, is ignored.

        Raises:
            InvalidRequest: No game is running, or an action is missing or refused.
        """
        self._check_running()
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            known = ", ".join(self.possible_agents)
            raise InvalidRequest(f"There is no agent {unknown[0]!r}. The agents are {known}.")
        chosen = {agent: actions[agent] for agent in self._to_act if agent in actions}
        return self._show(self._step(chosen))

    def _show(self, result: Result[Any]) -> tuple[dict[str, Any], ...]:
        parts = result.agents.items()
        self.agents = [
            agent
            for agent, part in parts
            if agent in self._to_act or not (part.terminated or part.truncated)
        ]
        own: tuple[dict[str, Any], ...] = (
            {agent: self._shown(agent, part) for agent, part in parts},
            {agent: part.reward for agent, part in parts},
            {agent: part.terminated for agent, part in parts},
            {agent: part.truncated for agent, part in parts},
            {agent: part.info for agent, part in parts},
        )
        if "shared" in result.metadata:
            for name, values in zip(PARALLEL_VALUES, own, strict=True):
                values.update(_shared(result, name))
        return own


def _shared(result: Result[Any], name: str) -> dict[str, Any]:
    """Return the items of a PettingZoo game's ``infos``, say, that are no agent's."""
    items: dict[str, Any] = result.metadata.get("shared", {}).get(name, {})
    return items


class _Served(_Adapter):
    """Lets ``record`` find the session's client, and copies the session with the adapter."""

    _game: AgentSession
    _form: str

    def held_client(self) -> Any:
        return self._game.env.async_client

    def fork(self) -> Self:
        """Return an independent copy, in a new session, as ``copy.deepcopy`` does."""
        return copy.deepcopy(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the whole state as plain data, at any turn.

        Raises:
            InvalidRequest: The last call failed, so the game may be a step ahead.
            Unsupported: The environment gives no checkpoints.
        """
        if self._ahead:
            raise InvalidRequest("An earlier call failed, so the game cannot be saved. Call reset.")
        return self._game.save(self._form, {"started": self._started, **self._progress()})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a ``state_dict``, with no reset.

        Raises:
            InvalidRequest: It is damaged, or is of another game or of the other adapter.
            Unsupported: The game cannot be restored exactly.
        """
        progress, result = self._call(self._game.load, self._form, state_dict)
        self._started, self.agents = False, []
        self._resume(progress, result and self._take(result))

    def _progress(self) -> dict[str, Any]:
        """Return what the adapter knows beyond the game's last result."""
        return {}

    def _resume(self, progress: Mapping[str, Any], result: Result[Any] | None) -> None:
        raise NotImplementedError


class ServedAECEnv(_Served, AECEnv):
    """One session of a served game, turn by turn. ``openenv.make_aec`` builds it."""

    _form = "aec"

    def _progress(self) -> dict[str, Any]:
        if not self._started:
            return {}
        spaces, chosen = self._described.spaces, {}
        for agent, action in self._chosen.items():
            try:
                chosen[agent] = spaces[agent].action.to_field(action)
            except ValueError as error:
                raise InvalidRequest(f"Invalid action for {agent}: {error}") from None
        return {name.lstrip("_"): getattr(self, name) for name in _TURN_STATE} | {"chosen": chosen}

    def _resume(self, progress: Mapping[str, Any], result: Result[Any] | None) -> None:
        self._cumulative_rewards, self._turns, self._parts = {}, [], {}
        if result is None:
            return
        self._show(result)
        for name in _TURN_STATE:
            setattr(self, name, progress[name.lstrip("_")])
        for agent in self._parts.keys() - self.agents:
            del self.infos[agent]
        spaces, chosen = self._described.spaces, progress["chosen"].items()
        self._chosen = {agent: spaces[agent].action.from_field(one, True) for agent, one in chosen}


class ServedParallelEnv(_Served, ParallelEnv):
    """One session of a served game, all agents at once. ``openenv.make_parallel`` builds it."""

    _form = "parallel"

    def _resume(self, progress: Mapping[str, Any], result: Result[Any] | None) -> None:
        if result is not None:
            self._show(result)


def _adapt(kind: type[_AdapterT], session: AgentSession, render_mode: str | None) -> _AdapterT:
    try:
        return kind(session, render_mode)
    except BaseException:
        session.close()
        raise


def make_aec(
    target: str | os.PathLike[str],
    *,
    render_mode: str | None = None,
    python: Python = None,
    requires: Requires = None,
    provider: Provider | str | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedAECEnv:
    """Return a PettingZoo ``AECEnv`` for a multi-agent target, starting its server if need be.

    Args:
        target: ``pettingzoo:MODULE``, ``openspiel:GAME``, or any target that describes agents.
        render_mode: ``"rgb_array"``, if the environment can draw.
        python: As for ``openenv.make``.
        requires: As for ``openenv.make``.
        provider: As for ``openenv.make_vec``.
        client_options: As for ``openenv.make``.
        **settings: Reset options that hold for every episode, such as the game's arguments.

    Raises:
        InvalidRequest: The target is unknown, or a setting is refused or is a seed.
        Unsupported: It describes no agents, or the render mode is not on offer.
    """
    target = with_python(target, python, requires)
    client_options = add_provider(provider, [target], client_options, settings)
    return _adapt(ServedAECEnv, AgentSession(target, False, settings, client_options), render_mode)


def make_parallel(
    target: str | os.PathLike[str],
    *,
    render_mode: str | None = None,
    python: Python = None,
    requires: Requires = None,
    provider: Provider | str | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedParallelEnv:
    """Return a PettingZoo ``ParallelEnv`` for a target whose agents act together.

    It takes and raises the same as ``make_aec``, and is ``Unsupported`` if the agents take turns.
    """
    target = with_python(target, python, requires)
    client_options = add_provider(provider, [target], client_options, settings)
    session = AgentSession(target, True, settings, client_options)
    return _adapt(ServedParallelEnv, session, render_mode)
