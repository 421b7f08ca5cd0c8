"""Lays out games whose agents act together with a row for each agent, game by game."""

from __future__ import annotations

from typing import Any

import numpy as np

from openenv.core.env import columns
from openenv.core.env.games import GameSpaces
from openenv.core.env.spaces import Tuple
from openenv.vector.batching import join_some_infos, split_info
from openenv.vector.results import Info, Steps

_BY_AGENT = ("rewards", "to_act", "agent_terminated", "agent_truncated")


class AgentRows:
    """Turns results with a row for each game into results with a row for each agent."""

    def __init__(self, spaces: GameSpaces) -> None:
        assert isinstance(spaces.observation, Tuple)
        self.agents, self._seen = len(spaces.agents), spaces.observation.spaces[0]

    def observations(self, by_agent: Any) -> Any:
        """Interleave the agents' batches."""
        joined: list[Any] = []
        for parts in zip(*(columns.flatten(self._seen, one) for one in by_agent), strict=True):
            if isinstance(parts[0], np.ndarray):
                joined.append(np.stack(parts, axis=1).reshape(-1, *parts[0].shape[1:]))
            else:
                joined.append(tuple(one for game in zip(*parts, strict=True) for one in game))
        return columns.unflatten(self._seen, iter(joined))

    def steps(self, steps: Steps) -> Steps:
        """Return the five values. A game's rows end together, when the game does."""
        observations, _, terminated, truncated, info = steps
        games, shape = len(terminated), (len(terminated), self.agents)

        def of_the_step(key: str, dtype: Any) -> Any:
            """Where the same call went on to reset, the step's own is in ``final_info``."""
            own, final = info.get(key, np.zeros(shape, dtype)), info.get("final_info", {})
            if key in final:
                own = np.where(final[f"_{key}"][:, None], final[key], own)
            return own

        over = (terminated | truncated)[:, None]
        ends = of_the_step("agent_terminated", bool), of_the_step("agent_truncated", bool)
        untold = ~(ends[0] | ends[1])  # It left earlier, or the game ended without telling it.
        terminated = over & (ends[0] | (untold & terminated[:, None]))
        truncated = over & (ends[1] | (untold & truncated[:, None]))
        rewards = of_the_step("rewards", np.float64)
        rest = rewards.ravel(), terminated.ravel(), truncated.ravel(), self.info(info, games)
        return self.observations(observations), *rest

    def info(self, info: Info, games: int) -> Info:
        """Give each row its agent's own items, and those of its game."""
        rows, rest = {}, dict(info)
        for key in _BY_AGENT:
            if key in rest:
                values, given = rest.pop(key), rest.pop(f"_{key}")
                if key != "rewards":
                    rows[key], rows[f"_{key}"] = values.ravel(), given.repeat(self.agents)
        if "final_info" in rest:
            rows["final_info"] = self.info(rest.pop("final_info"), games)
            rows["_final_info"] = rest.pop("_final_info").repeat(self.agents)
        each: dict[int, Info] = {}
        for game, shared in split_info(rest, games).items():
            own, last = shared.pop("agent_infos", {}), shared.pop("final_obs", None)
            for at in range(self.agents):
                ending = {} if last is None else {"final_obs": last[at]}
                each[game * self.agents + at] = shared | own.get(str(at), {}) | ending
        return join_some_infos(each, games * self.agents) | rows
