"""One session of a multi-agent environment, as the PettingZoo adapters use it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel

from openenv.adapters.gym_env import plain_seed
from openenv.core.client_types import StepResult
from openenv.core.connecting import connect
from openenv.core.env.agents import AgentObservation, Agents, MultiAgentObservation
from openenv.core.env.arrays import NDArray
from openenv.core.env.description import ServedDescription
from openenv.core.env.environment import Environment
from openenv.core.env.plain_data import with_scalars
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.vector import saving

Result = MultiAgentObservation[Any]
_ModelT = TypeVar("_ModelT", bound=BaseModel)
_PART_DEFAULTS = dict(AgentObservation(observation=None))


class AgentSession(Environment[Any, MultiAgentObservation[Any], Any]):
    """A served multi-agent environment, behind the interface that its author wrote.

    Args:
        target: As for ``openenv.make``.
        parallel: Ask for the form in which the agents act together.
        settings: Reset options that hold for every episode.
        client_options: The client's keywords.

    Raises:
        InvalidRequest: A setting is refused, or is a seed.
        Unsupported: The environment describes no agents.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        parallel: bool,
        settings: Mapping[str, Any],
        client_options: Mapping[str, Any] | None,
    ) -> None:
        if "seed" in settings:
            raise InvalidRequest("Every episode would be the same. Pass the seed to reset instead.")
        self.env = connect(target, **(client_options or {})).sync()
        try:
            self.served = self.env.describe()
            agents = _agents_in(self.served)
            form = agents.parallel_settings if parallel else agents.aec_settings
            self._given = {**form, **settings}
            if self._given:  # The spaces depend on them.
                self.env.reset(**self._given)
                self.served = self.env.describe()
        except BaseException:
            self.env.close()
            raise

    def describe(self) -> Any:
        """Return the description under this session's settings."""
        return self.served

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> MultiAgentObservation[Any]:
        """Start an episode. A setting among ``options`` stays, but may not change the agents."""
        request, served = dict(self._given), self.served
        if options:
            # An environment that has an option of this name takes PettingZoo's options whole.
            whole = "options" in served.episode_options
            # Otherwise that name means nothing, and only PettingZoo's own tests send it.
            named = {name: value for name, value in options.items() if name != "options"}
            request |= {"options": options} if whole else named
        if seed is not None:
            request["seed"] = plain_seed(seed)
        result = self.env.reset(**request)
        if options and "options" not in request and (changed := served.settings.keys() & options):
            if self.env.describe().agents != served.agents:
                self._given = self._given | {name: served.settings[name] for name in changed}
                raise OpenEnvError(
                    "Those settings change the agents or their spaces. Make a new environment "
                    "with them instead."
                )
            self._given = self._given | {name: options[name] for name in changed}
        return self._read(result)

    def step(self, action: Any) -> MultiAgentObservation[Any]:
        """Send members of the agents' action spaces, and return the result."""
        spaces, fields = _agents_in(self.served).spaces, {}
        for agent, member in action.actions.items():
            try:
                fields[agent] = spaces[agent].action.to_field(member)
            except ValueError as error:
                raise InvalidRequest(f"Invalid action for {agent}: {error}") from None
        return self._read(self.env.step({"actions": fields}))

    def save(self, form: str, turns: Mapping[str, Any]) -> dict[str, Any]:
        """Return the session's checkpoint and an adapter's ``turns``, as a ``state_dict``."""
        agents = _agents_in(self.served).model_dump(include={"spaces", "simultaneous"})
        fields = {"form": form, "agents": agents, "given": self._given, "turns": turns}
        return saving.seal(fields, [self.env.checkpoint()])

    def load(self, form: str, state: object) -> tuple[dict[str, Any], Result | None]:
        """Undo ``save``. Return the adapter's turns, and the result that it last had."""
        fields, checkpoints = saving.unseal(state)
        if fields.get("form") != form:
            raise saving.refused(f"is not of what make_{form} returns")
        ours, theirs = _agents_in(self.served), Agents.model_validate(fields["agents"])
        if (ours.spaces, ours.simultaneous) != (theirs.spaces, theirs.simultaneous):
            raise saving.refused("was saved with other agents or other spaces")
        result = self.env.restore(checkpoints[0])
        self._given, self.served = fields["given"], self.env.describe()
        return fields["turns"], self._read(result) if fields["turns"]["started"] else None

    @property
    def state(self) -> Any:
        """The episode's state."""
        return self.env.state()

    def render(self) -> NDArray:
        """Return a picture of this moment."""
        return self.env.render()

    def close(self) -> None:
        """End the session, and stop the server if it was started for it."""
        self.env.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin.env = self.env.fork()
        return twin

    def _read(self, result: StepResult[dict[str, Any]]) -> MultiAgentObservation[Any]:
        fields, spaces = result.observation, _agents_in(self.served).spaces
        parts, metadata = {}, fields.get("metadata")
        for agent, part in fields["agents"].items():
            if agent not in spaces:
                raise OpenEnvError(f"The agent {agent!r} is not described.", code="INVALID_REPLY")
            shown = _member(spaces[agent].observation.from_field, part["observation"], agent)
            if name := metadata and metadata.get("types", {}).get(agent):
                shown = int(shown) if name == "int" else np.dtype(name).type(shown)
            info = with_scalars(part["info"]) if part.get("info") else {}
            own = {**_PART_DEFAULTS, **part, "observation": shown, "info": info}
            parts[agent] = _unchecked(AgentObservation, own)
        shared = metadata and metadata.get("shared")
        whole = {
            "agents": parts,
            "to_act": [] if result.done else fields["to_act"],
            "leaving": fields.get("leaving"),
            "reward": None,
            "metadata": {"shared": with_scalars(shared)} if shared else {},
            "done": result.done,
            "truncated": result.truncated,
        }
        return _unchecked(MultiAgentObservation, whole)


def _unchecked(kind: type[_ModelT], fields: dict[str, Any]) -> _ModelT:
    """Return a model with all of these fields, in a fraction of ``model_construct``'s time."""
    model = kind.__new__(kind)
    model.__setstate__({"__dict__": fields, "__pydantic_fields_set__": set(fields)})
    return model


def _member(read: Callable[[Any, bool], Any], value: Any, agent: str) -> Any:
    try:
        member = read(value, True)
    except ValueError as error:
        raise OpenEnvError(
            f"The observation of {agent} does not fit its space: {error}", code="INVALID_REPLY"
        ) from None
    # PettingZoo wants a dtype of every observation, so its games give numbers as arrays.
    return np.asarray(value) if type(member) is int and np.array_equal(member, value) else member


def _agents_in(described: ServedDescription) -> Agents:
    if described.agents is None:
        raise Unsupported(
            f"{described.name or 'The environment'} describes no agents. Use openenv.make for a "
            "single agent, or return Description(agents=...) from its describe()."
        )
    return described.agents
