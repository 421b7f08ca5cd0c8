"""The models of an environment with several agents, all of which one client drives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeVar

from openenv.core.env.arrays import NDArray
from openenv.core.env.models import Action, Observation, State, _Model
from openenv.core.env.spaces import Discrete, Space
from openenv.errors import InvalidRequest

_ActionT = TypeVar("_ActionT", default=Any)
_ObservationT = TypeVar("_ObservationT", default=Any)


class MultiAgentAction(Action, Generic[_ActionT]):
    """One step: an action for each agent whose turn it is."""

    actions: dict[str, _ActionT] = Field(description="An action for each agent in `to_act`")


class AgentObservation(_Model, Generic[_ObservationT]):
    """What a reset or a step gave one agent."""

    observation: _ObservationT = Field(description="A member of the agent's observation space")
    action_mask: NDArray | None = Field(default=None, description="A 1 for each legal action")
    reward: float = Field(default=0.0, description="This agent's reward for this step")
    terminated: bool = Field(default=False, description="The game has ended for this agent")
    truncated: bool = Field(default=False, description="A limit has ended this agent's episode")
    info: dict[str, Any] = Field(default_factory=dict, description="Free-form extra data")
    text: str | None = Field(default=None, description="What the agent sees, in words")
    action_names: list[str] | None = Field(
        default=None, description="A name for each 1 in action_mask, in order"
    )


class MultiAgentObservation(Observation, Generic[_ObservationT]):
    """Every agent's part of a result, and whose turn it is.

    ``done`` is set when nobody is left to act, and ``truncated`` if only limits brought that about.
    """

    agents: dict[str, AgentObservation[_ObservationT]] = Field(
        description="Each agent that is playing, or whose episode this step ended"
    )
    to_act: list[str] = Field(description="The agents whose actions the next step takes")
    leaving: list[str] | None = Field(
        default=None,
        description="The order in which ended agents take their last turn. By default, as listed",
    )

    def model_post_init(self, context: Any) -> None:
        """Work out ``done`` and ``truncated``, unless ``done`` was given."""
        if not self.to_act and "done" not in self.model_fields_set:
            parts = self.agents.values()
            self.done = True
            self.truncated = any(one.truncated and not one.terminated for one in parts)


class MultiAgentState(State):
    """The episode's counters, and the view of the whole that a centralised critic takes."""

    global_state: Any = Field(default=None, description="A member of the described `state` space")


class AgentSpaces(BaseModel):
    """What one agent sees, and what it can do."""

    model_config = ConfigDict(defer_build=True)

    observation: Space
    action: Space
    #: Trainers see a dict of ``observation`` and ``action_mask``, as in PettingZoo's board games.
    masked: bool = False


class Agents(BaseModel):
    """Says, in a description, that the environment's models are the multi-agent ones."""

    model_config = ConfigDict(defer_build=True)

    #: Every agent that can appear, by name.
    spaces: dict[str, AgentSpaces] = Field(min_length=1)
    #: The agents act together, so that ``make_parallel`` fits. Otherwise they take turns.
    simultaneous: bool = False
    #: Ended agents take their last turns in the order of their names, as in ``parallel_to_aec``.
    leave_by_name: bool = False
    #: The space of the state's ``global_state``, if there is one.
    state: Space | None = None
    #: The settings that ``make_aec`` and ``make_parallel`` apply, under the caller's own.
    aec_settings: dict[str, Any] = {}
    parallel_settings: dict[str, Any] = {}

    def read_actions(self, actions: Mapping[str, Any], to_act: Sequence[str]) -> dict[str, Any]:
        """Check a step's actions, and return each as a member of its agent's action space.

        Raises:
            InvalidRequest: Nobody is to act, an action is missing or out of turn, or one does not
                fit its space. Masks are not checked, since some games play an illegal action.
        """
        if not to_act:
            raise InvalidRequest("No episode is running. Call reset first.")
        if actions.keys() != set(to_act):
            given = ", ".join(map(str, actions))[:200] or "nobody"
            raise InvalidRequest(f"This step takes actions for {', '.join(to_act)}, not {given}.")
        members = {}
        for agent in to_act:
            space = self.spaces[agent].action
            try:
                members[agent] = space.from_field(actions[agent], keep_dtype=True)
            except ValueError as error:
                raise InvalidRequest(f"Invalid action for {agent}: {error}") from None
        return members

    def sample(self, observation: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Return the fields of a random legal action, given those of an observation.

        Raises:
            InvalidRequest: An agent is to act that is not described, or has no legal action.
        """
        actions = {}
        for agent in observation.get("to_act", ()):
            if agent not in self.spaces or agent not in observation["agents"]:
                raise InvalidRequest(f"{agent!r} is to act, but has no spaces or no observation.")
            space, mask = self.spaces[agent].action, observation["agents"][agent].get("action_mask")
            if mask is None or not isinstance(space, Discrete):
                actions[agent] = space.to_field(space.sample(rng))
            elif np.any(mask):
                actions[agent] = space.start + int(rng.choice(np.flatnonzero(mask)))
            else:
                raise InvalidRequest(f"{agent} is to act, but its action_mask offers no action.")
        return {"actions": actions}
