"""Chess self-play through a server, as a PettingZoo environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import openenv
from chess_env.encoding import MOVE_COUNT, PLANES_SHAPE, other_side
from openenv.adapters.pettingzoo import AECEnv
from openenv.core import spaces
from openenv.core.env_server import (
    AgentObservation,
    Agents,
    AgentSpaces,
    Description,
    Environment,
    EnvironmentMetadata,
    MultiAgentAction,
    MultiAgentObservation,
)
from openenv.errors import InvalidRequest

__all__ = ["ChessAECEnv"]

_WHITE, _BLACK = "player_0", "player_1"
_PLAYER = AgentSpaces(
    observation=spaces.Dict(
        spaces={
            "observation": spaces.Box(low=0, high=1, shape=PLANES_SHAPE, dtype="uint8"),
            "action_mask": spaces.MultiBinary(n=MOVE_COUNT),
        }
    ),
    action=spaces.Discrete(n=MOVE_COUNT),
)


def _for_self_play(options: Mapping[str, Any]) -> dict[str, Any]:
    if options.get("opponent") is not None:
        raise InvalidRequest("Self-play has no opponent. To play one, use openenv.make.")
    # PettingZoo's own conformance test sends an option named "options", which means nothing.
    return {name: one for name, one in options.items() if name not in ("opponent", "options")}


class _SelfPlay(Environment[MultiAgentAction, MultiAgentObservation]):
    """Splits the results of a self-play session between the two players."""

    def __init__(self, target: str | os.PathLike[str], arguments: Mapping[str, Any]) -> None:
        self.env = openenv.make(target, **_for_self_play(arguments), opponent=None)

    def describe(self) -> Description:
        agents = Agents(spaces={_WHITE: _PLAYER, _BLACK: _PLAYER})
        return Description(agents=agents, render_fps=self.env.metadata.get("render_fps"))

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name="chess_env", description="Chess self-play")

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> MultiAgentObservation:
        seen, info = self.env.reset(seed=seed, options=_for_self_play(options or {}))
        return _split(seen, "termination" in info, False, info)

    def step(self, action: MultiAgentAction) -> MultiAgentObservation:
        (move,) = action.actions.values()
        seen, _, terminated, truncated, info = self.env.step(move)
        return _split(seen, terminated, truncated, info)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _split(
    seen: Any, terminated: bool, truncated: bool, info: dict[str, Any]
) -> MultiAgentObservation:
    mover, waiter = (_WHITE, _BLACK) if info.pop("to_play") == 0 else (_BLACK, _WHITE)
    rewards = dict(zip((_WHITE, _BLACK), info.pop("rewards").tolist(), strict=True))
    planes, mask = seen["planes"], seen["action_mask"]
    views = {
        mover: {"observation": planes, "action_mask": mask},
        waiter: {"observation": other_side(planes), "action_mask": np.zeros_like(mask)},
    }
    parts = {
        agent: AgentObservation(
            observation=views[agent],
            reward=rewards[agent],
            terminated=terminated,
            truncated=truncated,
            info=dict(info),
        )
        for agent in (_WHITE, _BLACK)
    }
    if terminated or truncated:
        return MultiAgentObservation(agents=parts, to_act=[], leaving=[mover, waiter])
    return MultiAgentObservation(agents=parts, to_act=[mover])


class ChessAECEnv(AECEnv):
    """Chess self-play behind PettingZoo's turn-based interface.

    ``player_0`` is White and ``player_1`` is Black. Each sees the board from its own side, with a
    mask that is empty out of its turn. After an illegal move, it is the same player's turn again.

    Args:
        target: The chess environment's name, folder or URL, as for ``openenv.make``.
        **arguments: The other arguments of ``openenv.make``, settings included.

    Raises:
        InvalidRequest: An ``opponent`` is given, here or to ``reset``, or a setting is not valid.
    """

    def __init__(self, target: str | os.PathLike[str] = "chess_env", **arguments: Any) -> None:
        game = _SelfPlay(target, arguments)
        super().__init__(game, game.env.render_mode)
