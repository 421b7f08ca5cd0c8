"""What the PettingZoo and OpenSpiel bridges share: settings, counters and the form of a result."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import create_model

from openenv.bridges.arguments import OpenSettings, is_withheld
from openenv.core.env.agents import (
    AgentObservation,
    Agents,
    MultiAgentAction,
    MultiAgentObservation,
    MultiAgentState,
)
from openenv.core.env.environment import Environment
from openenv.core.env.models import Settings

#: What a parallel game's step returns, by the names that ``metadata["shared"]`` gives them.
PARALLEL_VALUES = ("observations", "rewards", "terminations", "truncations", "infos")


def settings_model(fields: Mapping[str, Any], *, any_name: bool = False) -> type[Settings]:
    """Return a settings class with these ``(type, default)`` fields, less those withheld."""
    offered = {name: field for name, field in fields.items() if not is_withheld(name)}
    return create_model("GameSettings", __base__=OpenSettings if any_name else Settings, **offered)


class GameEnvironment(
    Environment[MultiAgentAction[Any], MultiAgentObservation[Any], MultiAgentState]
):
    """Counts an episode's steps, and remembers whose turn it is."""

    #: The model that ``reset`` and ``step`` return. A subclass may name one with more fields.
    observation_cls: type[MultiAgentObservation[Any]] = MultiAgentObservation
    _agents: Agents

    def __init__(self) -> None:
        self._episode_id: str | None = None
        self._step_count = 0
        self._to_act: list[str] = []

    def _begin_episode(self, episode_id: str | None) -> None:
        self._episode_id = str(uuid.uuid4()) if episode_id is None else episode_id
        self._step_count, self._to_act = 0, []

    def _begin_step(self) -> None:
        """Nobody is to act until ``_result``, so a game that raises cannot be stepped again."""
        self._step_count, self._to_act = self._step_count + 1, []

    def _result(
        self,
        parts: dict[str, AgentObservation[Any]],
        to_act: list[str],
        leaving: list[str] | None = None,
    ) -> MultiAgentObservation[Any]:
        """Return the observation. Its one reward, for tools that plot or sum, is the first's."""
        self._to_act = to_act
        first = parts.get(next(iter(self._agents.spaces)))
        reward = (first.reward if first else 0.0) if self._step_count else None
        result = self.observation_cls(agents=parts, to_act=to_act, leaving=leaving, reward=reward)
        for agent, part in parts.items():
            if type(seen := part.observation) is int or isinstance(seen, np.integer):
                name = "int" if type(seen) is int else np.asarray(seen).dtype.name
                result.metadata.setdefault("types", {})[agent] = name  # The wire would lose it.
        return result
