"""Rubrics that score a whole episode once it is done."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from openenv.core.rubrics.base import Rubric

__all__ = ["ExponentialDiscountingTrajectoryRubric", "TrajectoryRubric"]


class TrajectoryRubric(Rubric):
    """Scores a whole episode at its last step.

    Implement ``score_trajectory`` and ``compute_step_rewards``.

    Args:
        intermediate_reward: The score of each step but the last.
    """

    def __init__(self, intermediate_reward: float = 0.0) -> None:
        self.intermediate_reward = intermediate_reward
        self._trajectory: list[tuple[Any, Any]] = []

    @property
    def trajectory(self) -> list[tuple[Any, Any]]:
        """The episode's actions and observations so far."""
        return list(self._trajectory)

    def forward(self, action: Any, observation: Any) -> Any:
        """Keep the step. Return the episode's score if it is done, or ``intermediate_reward``."""
        self._trajectory.append((action, observation))
        over = getattr(observation, "done", False)
        return self.score_trajectory(self._trajectory) if over else self.intermediate_reward

    @abstractmethod
    def score_trajectory(self, trajectory: list[tuple[Any, Any]]) -> float:
        """Return the score of the whole episode.

        Args:
            trajectory: Each step's action and observation.
        """

    @abstractmethod
    def compute_step_rewards(self) -> list[float]:
        """Return each step's share of the episode's score."""

    def reset(self) -> None:
        """Forget the steps so far, and reset every child."""
        super().reset()
        self._trajectory = []

    def state_dict(self) -> dict[str, Any]:
        """Return ``intermediate_reward``, for a checkpoint."""
        return {"intermediate_reward": self.intermediate_reward}


class ExponentialDiscountingTrajectoryRubric(TrajectoryRubric):
    """A step that is ``n`` before the last is credited the score times ``gamma ** n``.

    Args:
        gamma: The discount for each step.
        intermediate_reward: The score of each step but the last.

    Raises:
        ValueError: ``gamma`` is not between 0 and 1.
    """

    def __init__(self, gamma: float = 0.99, intermediate_reward: float = 0.0) -> None:
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be between 0 and 1, not {gamma}.")
        super().__init__(intermediate_reward)
        self.gamma = gamma

    def compute_step_rewards(self) -> list[float]:
        """Return the discounted score of each step, first step first."""
        if not self._trajectory:
            return []
        score = self.score_trajectory(self._trajectory)
        return [score * self.gamma**before for before in reversed(range(len(self._trajectory)))]

    def state_dict(self) -> dict[str, Any]:
        """Return ``gamma`` and ``intermediate_reward``, for a checkpoint."""
        return super().state_dict() | {"gamma": self.gamma}
