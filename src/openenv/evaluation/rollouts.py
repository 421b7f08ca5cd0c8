"""Plays an evaluation's rollouts, many at once, and turns the outcome of each into a row."""

from __future__ import annotations

import asyncio
import copy
import functools
import hashlib
import json
import math
import random
import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from openenv.adapters.columns import option_name
from openenv.adapters.endings import (
    ContextFull,
    EndpointError,
    EndpointRefused,
    PlayerFailed,
    Refusals,
    fault_of,
    reward_for,
)
from openenv.core.env.description import ServedDescription
from openenv.core.generic_client import GenericEnvClient
from openenv.core.protocol.plain import to_plain
from openenv.core.seats import Result, choose_seat
from openenv.errors import (
    CapacityReached,
    InvalidRequest,
    OpenEnvError,
    StepTimeout,
    Unauthorized,
)
from openenv.evaluation.chat import ChatPlayer, Interface
from openenv.evaluation.episodes import Episode, PolicyPlayer, play_episode
from openenv.evaluation.folder import Row
from openenv.evaluation.groups import Group, Sessions, Start
from openenv.evaluation.model import Model, ModelClient
from openenv.evaluation.others import Others, Seating
from openenv.evaluation.policies import Player, Policy, policy_generator, random_policy
from openenv.evaluation.tasks import NAME_COLUMNS, Task, task_name

#: So many errors in a row mean that the endpoint or the server is gone.
_MAX_ERRORS_IN_A_ROW = 100
#: Fields that differ between episodes which start alike.
_INCIDENTAL = ("metadata", "episode_id")
#: Columns that serve as a name even if `reset` does not take them. An `id` may be meant for it.
_ONLY_NAMES = {*NAME_COLUMNS} - {"id"}


@dataclass(frozen=True)
class Plan:
    """What to play, as the arguments of ``evaluate`` say."""

    tasks: Callable[[], Iterable[Task]]
    options: Mapping[str, Any]
    #: The first task's seed, or None if the environment takes none.
    seed: int | None
    rollouts: int
    concurrency: int
    max_steps: int
    max_refusals: int
    policy: Policy | None
    model: tuple[ModelClient, Interface] | None
    #: In a game of several: the player's agent, who plays the rest, and what they are told of it.
    seat: str | None
    others: Model | Policy | None
    about: str
    reward_on_timeout: float | None
    reward_on_error: float | None
    keep_state: bool


class _Misconfigured(OpenEnvError):
    """The options or the tasks' columns are wrong for this environment."""


class _ScoredPolicy(PolicyPlayer):
    """Asks a policy, and again after a refusal. In ``threads`` it may block, or run a loop."""

    def __init__(
        self, policy: Policy, description: ServedDescription, threads: Executor | None = None
    ) -> None:
        super().__init__(policy, description)
        self._threads = threads

    async def act(self, result: Result) -> Any:
        try:
            if self._threads is None:
                return self.choose(result)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self.choose, result)
        except EndpointError:
            raise
        except OpenEnvError as error:
            raise PlayerFailed(str(error)) from error

    def hear_refusal(self, error: InvalidRequest) -> None:
        pass


def fingerprint(value: Any) -> str:
    """Return a short digest of JSON data or arrays."""
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()[:16]


class Rollouts:
    """Plays what ``plan`` asks for on the servers of ``root``, and gives each row to ``keep``."""

    def __init__(self, root: GenericEnvClient, plan: Plan, keep: Callable[[Row], None]) -> None:
        self._plan, self._keep = plan, keep
        self._sessions = Sessions(root)
        self._slots = asyncio.Semaphore(plan.concurrency)
        self._threads = ThreadPoolExecutor(plan.concurrency)
        self._others = Others(plan.others, plan.about, plan.max_refusals, self._threads)
        #: The tasks' columns that `reset` turned out not to take.
        self._ignored: set[str] = set()
        self._errors_in_a_row = 0

    async def play(self, finished: Container[tuple[int, int]]) -> None:
        """Play each rollout whose task and number are not in ``finished``.

        Raises:
            OpenEnvError: No further rollout could succeed, as with a wrong key or option.
            OSError: A row could not be written.
        """
        try:
            async with asyncio.TaskGroup() as running:
                for index, task in enumerate(self._plan.tasks()):
                    left = [n for n in range(self._plan.rollouts) if (index, n) not in finished]
                    reset = functools.partial(self._reset, index, task)
                    group = Group(self._sessions, len(left), reset)
                    for number in left:
                        await self._slots.acquire()
                        running.create_task(self._rollout(group, index, number, task))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            await self._sessions.close_all()
            if self._plan.model:
                await self._plan.model[0].close()
            if self._others.client:
                await self._others.client.close()

    def _options(self, index: int, task: Task) -> dict[str, Any]:
        """Return the task's own reset options, and its seed. An empty cell is not given."""
        seeding = {} if self._plan.seed is None else {"seed": self._plan.seed + index}
        return seeding | {
            name: value
            for name, value in task.items()
            if value is not None and name != "prompt" and name not in self._ignored
        }

    async def _reset(self, index: int, task: Task, client: GenericEnvClient) -> Result:
        while True:
            if task.keys() - _ONLY_NAMES and self._ignored.issuperset(task):
                raise _Misconfigured(
                    f"Task {index} has no reset option and no prompt, only {', '.join(task)}. "
                    "Name the columns as the environment's options."
                )
            try:
                return await client.reset(**{**self._plan.options, **self._options(index, task)})
            except InvalidRequest as error:
                if (name := error.details.get("unknown_option")) is None:
                    raise
                if name in self._plan.options or name not in task:
                    raise _Misconfigured(str(error)) from None
                if name not in self._ignored and option_name(name, _ONLY_NAMES) not in _ONLY_NAMES:
                    warnings.warn(f"The tasks' {name!r} is left out. {error}", stacklevel=1)
                self._ignored.add(name)

    async def _rollout(self, group: Group, index: int, number: int, task: Task) -> None:
        episode, start, player, refusals = Episode(None), None, None, None
        seating = None
        outcome: Row
        try:
            start = await group.start()
            episode.seed = self._options(index, task).get("seed")
            seating = self._seating(start, task, episode, index, number)
            player = self._player(start, task, episode.seed, number)
            refusals = Refusals(start.description, self._plan.max_refusals)
            outcome = await self._outcome(start, player, episode, refusals, seating)
        except Exception as error:
            hopeless = _Misconfigured, EndpointRefused, Unauthorized
            if isinstance(error, hopeless) or (isinstance(error, CapacityReached) and not start):
                raise
            outcome = {"status": "error", "return": None, "error": _worded(error)}
            of_no_action = isinstance(error, InvalidRequest | StepTimeout)  # Such as a reset's.
            outcome["fault"] = "environment" if of_no_action else fault_of(error)
            if start and outcome["fault"] == "player":
                outcome |= _forfeit(start)
        row = {"task": index, "rollout": number, **outcome, "steps": episode.steps}
        row |= {
            "refused_actions": refusals.count if refusals else 0,
            "seconds": round(episode.seconds, 4),
            "options": to_plain(self._options(index, task)),
        }
        if seating is not None:
            row |= {"seat": episode.seat, "others_forfeits": seating.forfeits}
        if (name := task_name(task)) is not None:
            row["name"] = name
        if start is not None:
            row["bounds"] = [start.description.lowest_return, start.description.highest_return]
        if ignored := self._ignored.intersection(task):
            row["ignored_columns"] = sorted(ignored)
        if episode.score is not None:
            row |= to_plain({"score": episode.score, "normalised_score": episode.normalised_score})
        if isinstance(player, ChatPlayer):
            row |= player.transcript()
        elif self._plan.model:
            row["messages"] = []
        self._keep(row)
        if start is not None:
            await self._sessions.close(start.client)
        self._slots.release()
        self._errors_in_a_row = self._errors_in_a_row + 1 if row["status"] == "error" else 0
        if self._errors_in_a_row >= _MAX_ERRORS_IN_A_ROW:
            raise OpenEnvError(
                f"Stopped after {_MAX_ERRORS_IN_A_ROW} errors in a row. The last: {row['error']}"
            )

    def _seating(
        self, start: Start, task: Task, episode: Episode, index: int, number: int
    ) -> Seating | None:
        """Give ``episode`` its seat, and return the others. The turn runs on across tasks."""
        if (agents := start.description.agents) is None:
            return None
        try:
            turn = index * self._plan.rollouts + number
            episode.seat = choose_seat(agents, self._plan.seat, turn)
        except InvalidRequest as error:
            raise _Misconfigured(str(error)) from None
        return self._others.seat(agents, (episode.seed, index, number), task.get("prompt"))

    def _player(self, start: Start, task: Task, seed: int | None, number: int) -> Player:
        plan = self._plan
        if plan.model:
            return ChatPlayer(*plan.model, task.get("prompt"), start.client.render)
        if plan.policy:
            return _ScoredPolicy(plan.policy, start.description, self._threads)
        # The first rollout draws what `openenv run` does, and each other one differently.
        generator = policy_generator(seed)
        if number:
            generator = random.Random(f"{generator.random()} {number}")
        return _ScoredPolicy(random_policy(start.description, generator), start.description)

    async def _outcome(
        self,
        start: Start,
        player: Player,
        episode: Episode,
        refusals: Refusals,
        seating: Seating | None,
    ) -> Row:
        """Play, and tell what counts against the player from what is raised as a broken run."""
        plan = self._plan
        first = copy.deepcopy(start.result)  # Forks share it, and a policy may change it.
        seen = {name: one for name, one in first.observation.items() if name not in _INCIDENTAL}
        row: Row = {"status": "ok", "start": fingerprint(seen)}
        chosen = None
        try:
            await play_episode(
                start.client,
                first,
                start.description,
                player,
                episode,
                plan.max_steps,
                refusals=refusals,
                other=seating.other if seating else None,
            )
        except ContextFull as error:
            row |= {"end": "context_full", "error": str(error)}
        except StepTimeout as error:
            chosen = plan.reward_on_timeout
            row |= {"status": "timeout", "end": "timeout", "error": str(error)}
        except OpenEnvError as error:
            if (chosen := reward_for(error, None, plan.reward_on_error)) is None:
                raise
            row |= {"end": "exception", "error": str(error)}
        else:
            row["end"] = player.end or episode.end
            if refusals.forfeited:
                row |= {"end": "forfeit", "error": refusals.reason}
        verdict = start.description.verdict_field
        if (plan.keep_state or verdict) and row["end"] not in ("timeout", "exception"):
            state = to_plain(await start.client.state())
            if verdict and (tests := state.get(verdict)):
                row["tests"] = tests
            if plan.keep_state:
                row["state"] = state
        row["return"] = episode.total_reward if chosen is None else chosen
        if not math.isfinite(row["return"]):
            raise OpenEnvError(f"The rewards add up to {row['return']}.")
        stopped_early = chosen is None and row["end"] in ("context_full", "no_action", "timeout")
        # There, the rewards so far would beat those of a player that went on.
        it_pays = refusals.steps_cost or (start.description.lowest_return or 0) < 0
        it_pays |= row["end"] == "context_full" and not refusals.has_played
        if refusals.forfeited or (stopped_early and (it_pays or seating is not None)):
            row |= _forfeit(start)
        return row


def _forfeit(start: Start) -> Row:
    return {"forfeit": True, "return": start.description.lowest_return}


def _worded(error: Exception) -> str:
    return str(error) if isinstance(error, OpenEnvError) else f"{type(error).__name__}: {error}"
