"""Plays whole episodes and sums them up."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.core.sync_client import SyncEnvClient
from openenv.evaluation.policies import Policy, choose_action, policy_generator, random_policy


@dataclass
class Episode:
    """One episode's seed, length, reward, score and way of ending."""

    seed: int | None
    steps: int = 0
    total_reward: float = 0.0
    #: "terminated", "truncated", or "stopped" at the caller's own limit of steps.
    end: str = "stopped"
    score: float | None = None
    normalised_score: float | None = None
    #: Time from the first step to the last, the policy's included.
    seconds: float = 0.0


def _is_over(result: StepResult[dict[str, Any]], description: ServedDescription) -> bool:
    """Whether the scored game has ended, and not only one of its episodes, such as a life."""
    if not result.done:
        return False
    score = description.score
    unfinished = score and result.observation.get(score.final_field or "") is False
    return result.truncated or not (unfinished and description.continue_options)


def play_episodes(
    env: SyncEnvClient,
    count: int,
    *,
    seed: int | None = None,
    options: Mapping[str, Any] | None = None,
    policy: Policy | None = None,
    max_steps: int | None = None,
    on_reset: Callable[[], object] | None = None,
    on_step: Callable[[], object] | None = None,
) -> Iterator[Episode]:
    """Play whole episodes, one after another.

    Where a scored game spans several of the environment's episodes, as with one per life, it counts
    as one here.

    Args:
        env: A blocking generic client, such as ``connect(target).sync()``.
        count: How many episodes to play.
        seed: Episode ``i`` has the seed ``seed + i``. With ``None``, none is sent.
        options: Passed to each episode's ``reset``.
        policy: Chooses each action. The default draws legal actions at random.
        max_steps: Stop an episode after this many steps.
        on_reset: Called at the start of each episode.
        on_step: Called after each step.

    Yields:
        Each episode, once it has ended.

    Raises:
        OpenEnvError: The policy failed, or a call to the server did.
    """
    for index in range(count):
        episode = Episode(None if seed is None else seed + index)
        seeding = {} if episode.seed is None else {"seed": episode.seed}
        result = env.reset(**{**(options or {}), **seeding})
        if on_reset is not None:
            on_reset()
        description = env.describe()
        score = description.score
        act = policy or random_policy(description, policy_generator(episode.seed))
        started = time.perf_counter()
        while episode.steps != max_steps and not _is_over(result, description):
            if result.done:
                result = env.reset(**description.continue_options)
                continue
            result = env.step(choose_action(act, result, description))
            episode.steps += 1
            episode.total_reward += result.reward or 0.0
            if on_step is not None:
                on_step()
        episode.seconds = time.perf_counter() - started
        if over := _is_over(result, description):
            episode.end = "truncated" if result.truncated else "terminated"
        if (
            score is not None
            and (value := result.observation.get(score.observation_field)) is not None
        ):
            episode.score = value
            # Published baselines are for whole games: Pong stopped at 0 would be 59% of a human.
            episode.normalised_score = score.normalise(value) if over else None
        yield episode
