"""Chess self-play through a server, as a PettingZoo environment."""

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np

import openenv
from chess_env.encoding import other_side
from openenv.errors import InvalidRequest, Unsupported

try:
    from gymnasium import spaces
    from pettingzoo import AECEnv
except ImportError as error:
    raise Unsupported(
        "Chess in PettingZoo needs the 'gym' extra of openenv-runtime: "
        "run pip install '.[gym]' in its checkout."
    ) from error

__all__ = ["ChessAECEnv"]

_WHITE, _BLACK = "player_0", "player_1"


def _for_self_play(options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("opponent", None) is not None:
        raise InvalidRequest("Self-play has no opponent. To play one, use openenv.make.")
    return options


class ChessAECEnv(AECEnv):  # type: ignore[misc]
    """Chess self-play behind PettingZoo's turn-based interface.

    ``player_0`` is White and ``player_1`` is Black. Each sees the board from its own side.

    Args:
        target: The chess environment's name, folder or URL, as for ``openenv.make``.
        **arguments: The other arguments of ``openenv.make``, settings included.

    Raises:
        InvalidRequest: An ``opponent`` is given, or a setting is not valid.
    """

    def __init__(self, target: str | os.PathLike[str] = "chess_env", **arguments: Any) -> None:
        super().__init__()
        self._env = env = openenv.make(target, **_for_self_play(arguments), opponent=None)
        self.metadata = {**env.metadata, "name": "chess_env", "is_parallelizable": False}
        self.render_mode = env.render_mode
        self.possible_agents = [_WHITE, _BLACK]
        self.agents: list[str] = []
        served: Any = env.observation_space
        seen = spaces.Dict(observation=served["planes"], action_mask=served["action_mask"])
        # Each agent has spaces of its own, so that they can be seeded apart.
        self.observation_spaces = {agent: copy.deepcopy(seen) for agent in self.possible_agents}
        self.action_spaces = {agent: copy.deepcopy(env.action_space) for agent in (_WHITE, _BLACK)}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Return the agent's space of ``observation`` (the planes) and ``action_mask``."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the agent's space of move indices."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start a game.

        Args:
            seed: The episode's seed.
            options: Reset options, such as ``fen``.

        Raises:
            InvalidRequest: An ``opponent`` is given, or an option is not valid.
        """
        # PettingZoo's own conformance test sends an option named "options", which means nothing.
        chosen = {name: value for name, value in (options or {}).items() if name != "options"}
        observation, info = self._env.reset(seed=seed, options=_for_self_play(chosen))
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._skip_agent_selection = None
        self._show(observation, info, terminated="termination" in info, truncated=False)

    def step(self, action: Any) -> None:
        """Play the selected agent's move. After an illegal one, it is that agent's turn again.

        Args:
            action: The move's index, or ``None`` once the agent's game has ended.

        Raises:
            InvalidRequest: No game is running.
        """
        if not self.agents:
            raise InvalidRequest("No game is running. Call reset.")
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        observation, reward, terminated, truncated, info = self._env.step(action)
        waiter = _BLACK if mover == _WHITE else _WHITE
        self._cumulative_rewards[mover] = 0.0
        # Only a mate is the other player's loss. A refused move is not its gain.
        self.rewards = {mover: reward, waiter: -1.0 if reward > 0 else 0.0}
        self._accumulate_rewards()
        self._show(observation, info, terminated, truncated)

    def observe(self, agent: str) -> dict[str, Any]:
        """Return the planes from this agent's side, and a mask that is empty out of its turn.

        Raises:
            InvalidRequest: ``agent`` is neither ``player_0`` nor ``player_1``.
        """
        if agent not in self.possible_agents:
            raise InvalidRequest(f"The agents are {_WHITE} and {_BLACK}, not {agent!r}.")
        planes, mask = self._observation["planes"], self._observation["action_mask"]
        if agent == self._to_move:
            return {"observation": planes.copy(), "action_mask": mask.copy()}
        return {"observation": other_side(planes), "action_mask": np.zeros_like(mask)}

    def render(self) -> Any:
        """Return a picture of the board, as ``render_mode`` asks."""
        return self._env.render()

    def close(self) -> None:
        """End the session, and stop the server if it was started for it."""
        self._env.close()

    def _show(
        self, observation: Any, info: dict[str, Any], terminated: bool, truncated: bool
    ) -> None:
        self._observation = observation
        self._to_move = _WHITE if info["fen"].split()[1] == "w" else _BLACK
        self.agent_selection: str = self._to_move
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.truncations = dict.fromkeys(self.agents, truncated)
        self.infos = {agent: dict(info) for agent in self.agents}
