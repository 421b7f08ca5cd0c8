"""Reports episodes to Stable-Baselines3 as its own set-up does: whole games, unclipped."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecMonitor

from openenv.core.env.description import ServedDescription

#: Where the statistics that are taken on the server, beneath the user's wrappers, arrive.
BENEATH_WRAPPERS = "unwrapped_episode"
MONITOR_OPTIONS = ("info_keywords", "override_existing", "allow_early_resets")


class GameMonitor(VecMonitor):  # type: ignore[misc]
    """Puts ``info["episode"]`` on the last step of each game.

    Args:
        venv: The served environments.
        described: The environment's name, and its score if that is not the sum of its rewards.
        wrapped: The server takes the statistics, since wrappers there may change the rewards.
        files: For each member, the start of its log's name. Empty for no logs.
        info_keywords: As for Stable-Baselines3's ``Monitor``.
        override_existing: As for ``Monitor``.
        allow_early_resets: As for ``Monitor``, but they are always allowed.
    """

    def __init__(
        self,
        venv: Any,
        described: ServedDescription,
        wrapped: bool,
        files: Sequence[str],
        info_keywords: tuple[str, ...] = (),
        override_existing: bool = True,
        allow_early_resets: bool = True,
    ) -> None:
        super().__init__(venv, info_keywords=info_keywords)
        self._score, self._wrapped = described.score, wrapped
        self._writers = []
        for file in files:
            os.makedirs(os.path.dirname(file), exist_ok=True)
            header = {"t_start": self.t_start, "env_id": described.name}
            self._writers.append(ResultsWriter(file, header, info_keywords, override_existing))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.episode_returns += rewards
        self.episode_lengths += 1
        for index in range(self.num_envs) if self._wrapped else dones.nonzero()[0]:
            if (episode := self._finished(index, infos[index])) is not None:
                self._report(index, infos[index], episode)
        return observations, rewards, dones, infos

    def close(self) -> None:
        for writer in self._writers:
            writer.close()
        super().close()

    def _finished(self, index: int, info: dict[str, Any]) -> dict[str, Any] | None:
        """Return the statistics of the game that this step ended, if it ended one."""
        if self._wrapped:
            taken: dict[str, Any] | None = info.pop(BENEATH_WRAPPERS, None)
            return taken
        episode = {"r": self.episode_returns[index], "l": self.episode_lengths[index]}
        if self._score is None or self._score.observation_field not in info:
            return episode
        over = self._score.final_field
        if over and not info.get(over, True) and not info["TimeLimit.truncated"]:
            return None
        return episode | {"r": info[self._score.observation_field], **info.get("episode", {})}

    def _report(self, index: int, info: dict[str, Any], episode: dict[str, Any]) -> None:
        row = {"r": episode["r"], "l": episode["l"], "t": round(time.time() - self.t_start, 6)}
        info["episode"] = row | {key: info[key] for key in self.info_keywords}
        self.episode_count += 1
        self.episode_returns[index] = self.episode_lengths[index] = 0
        if self._writers:
            self._writers[index].write_row(info["episode"])
