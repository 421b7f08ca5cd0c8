"""The one episode loop, which every command plays through, and its blocking form."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from openenv.adapters.endings import Refusals
from openenv.adapters.model_tools import introduction
from openenv.core._util.awaiting import run_through
from openenv.core.env.description import ServedDescription
from openenv.core.seats import Other, Result, Table, choose_seat
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest
from openenv.evaluation.model import Model
from openenv.evaluation.others import Others, Who, refuse_seats, resolve_others
from openenv.evaluation.policies import (
    Player,
    Policy,
    choose_action,
    policy_generator,
    random_policy,
)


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
    #: In a game of several, the agent whose steps and rewards these are.
    seat: str | None = None


class Session(Protocol):
    """The calls that the loop makes, as a generic client has them inside an event loop."""

    def reset(self, **options: Any) -> Awaitable[Result]: ...
    def step(self, action: Any) -> Awaitable[Result]: ...


class PolicyPlayer(Player):
    """A function from an observation to an action, as a player."""

    def __init__(self, policy: Policy, description: ServedDescription) -> None:
        self._policy, self._description = policy, description

    def choose(self, result: Result) -> Any:
        """Ask the policy, and block until it answers."""
        return choose_action(self._policy, result, self._description)

    async def act(self, result: Result) -> Any:
        return self.choose(result)


def _is_over(result: Result, description: ServedDescription) -> bool:
    """Whether the scored game has ended, and not only one of its episodes, such as a life."""
    if not result.done:
        return False
    score = description.score
    unfinished = score and result.observation.get(score.final_field or "") is False
    return result.truncated or not (unfinished and description.continue_options)


async def play_episode(
    env: Session,
    result: Result,
    description: ServedDescription,
    player: Player,
    episode: Episode,
    max_steps: int | None = None,
    on_step: Callable[[], object] | None = None,
    refusals: Refusals | None = None,
    other: Callable[[str], Other] | None = None,
) -> None:
    """Play from ``result`` to the end, and keep ``episode`` current, also if a call fails.

    An action that is refused with ``InvalidRequest`` is no step. ``refusals`` stops the episode at
    a forfeit, which ``max_steps`` of those also are. In a game of several agents the player has
    ``episode.seat``, and ``other`` returns the player of each other seat.

    Raises:
        OpenEnvError: The player failed, or a call to the server did.
    """

    async def watched_step(action: Any) -> Result:
        result = await env.step(action)
        if on_step is not None:
            on_step()
        return result

    step: Callable[[Any], Awaitable[Result]] = env.step if on_step is None else watched_step
    started, refused = time.perf_counter(), 0
    try:
        if description.agents is not None:
            assert episode.seat is not None and other is not None
            table = Table(description.agents, episode.seat, step, other)
            step, result = table.step, await table.begin(result)
            episode.total_reward += result.reward or 0.0
        while episode.steps != max_steps and not _is_over(result, description):
            if refusals and refusals.forfeited:
                break
            if result.done:
                result = await env.reset(**description.continue_options)
                await player.see(result)
                continue
            try:
                if (action := await player.act(result)) is None:
                    break
                result = await step(action)
            except InvalidRequest as error:
                player.hear_refusal(error)
                refused += 1
                if refusals:
                    refusals.refuse(error)
                    refusals.forfeited |= refused == max_steps
                continue
            episode.steps += 1
            episode.total_reward += result.reward or 0.0
            if refusals:
                refusals.see(result)
            await player.see(result)
    finally:
        episode.seconds = time.perf_counter() - started
    if over := _is_over(result, description):
        episode.end = "truncated" if result.truncated else "terminated"
    score = description.score
    if score is not None and (value := result.observation.get(score.observation_field)) is not None:
        episode.score = value
        # Published baselines are for whole games: Pong stopped at 0 would be 59% of a human.
        episode.normalised_score = score.normalise(value) if over else None


class _Blocking:
    """A blocking client as a ``Session``, whose calls never suspend the loop."""

    def __init__(self, env: SyncEnvClient) -> None:
        self._env = env

    async def reset(self, **options: Any) -> Result:
        return self._env.reset(**options)

    async def step(self, action: Any) -> Result:
        return self._env.step(action)


def play_episodes(
    env: SyncEnvClient,
    count: int,
    *,
    seed: int | None = None,
    options: Mapping[str, Any] | None = None,
    policy: Policy | None = None,
    seat: str | None = None,
    others: Who | None = None,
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
        seat: In a game of several, the agent that ``policy`` plays. By default, each in turn.
        others: Who plays the rest, as for ``evaluate``. By default, ``policy`` does.
        max_steps: Stop an episode after this many steps.
        on_reset: Called at the start of each episode.
        on_step: Called after each step.

    Yields:
        Each episode, once it has ended.

    Raises:
        OpenEnvError: The policy failed, or a call to the server did.
    """
    rest = resolve_others(others, policy)
    about = introduction(env) if isinstance(rest, Model) else ""
    with contextlib.closing(Others(rest, about)) as seated:
        for index in range(count):
            episode = Episode(None if seed is None else seed + index)
            seeding = {} if episode.seed is None else {"seed": episode.seed}
            result = env.reset(**{**(options or {}), **seeding})
            if on_reset is not None:
                on_reset()
            description, seating = env.describe(), None
            refuse_seats(description, seat, others)
            if description.agents is not None:
                episode.seat = choose_seat(description.agents, seat, index)
                seating = seated.seat(description.agents, episode.seed)
            act = policy or random_policy(description, policy_generator(episode.seed))
            player, other = PolicyPlayer(act, description), seating.other if seating else None
            run_through(
                play_episode(
                    _Blocking(env),
                    result,
                    description,
                    player,
                    episode,
                    max_steps,
                    on_step,
                    other=other,
                )
            )
            yield episode
