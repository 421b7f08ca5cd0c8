"""Any environment as the ``environment_factory`` of TRL's ``GRPOTrainer``. It imports no TRL."""

from __future__ import annotations

import copyreg
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from openenv.adapters.columns import as_options
from openenv.adapters.endings import MAX_REFUSALS, Refusals, reward_for
from openenv.adapters.model_tools import (
    EPISODE_OVER,
    Tool,
    as_text,
    introduction,
    list_tools,
    player_action,
)
from openenv.adapters.trl_tools import tool_method
from openenv.core._util.awaiting import run_through
from openenv.core.client_types import StepResult
from openenv.core.connecting import add_provider, connect
from openenv.core.containers.runtime.base import Provider
from openenv.core.env.agents import Agents
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.core.seats import Table, choose_seat
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest
from openenv.evaluation.others import Others, Who, refuse_seats, resolve_others

__all__ = ["Rollout", "environment_factory"]

_Result = StepResult[dict[str, Any]]
_OWN_NAMES = ("reset", "get_reward", "close", "client", "result", "reward", "seat")


@dataclass(frozen=True)
class _Arguments:
    """What ``environment_factory`` was given, which is all that a pickle holds."""

    target: str | os.PathLike[str]
    text: Callable[[_Result], str]
    token: str | None
    env_vars: dict[str, str] | None
    settings: dict[str, Any]
    reward_on_timeout: float | None
    reward_on_error: float | None
    reward_on_forfeit: float | None
    max_refusals: int
    seat: str | None
    others: Who | None
    client_options: Mapping[str, Any]


class _Source:
    """What the rollouts of one factory share: a server, and what it says of its environment."""

    def __init__(self, given: _Arguments) -> None:
        self.given = given
        #: It holds no session, only the server.
        self.root = connect(
            given.target,
            env_vars=given.env_vars,
            token=given.token,
            arrays=False,
            **given.client_options,
        ).sync()
        try:
            self.description = self.root.describe()
            self.tools = list_tools(self.root, player_action(self.root, given.settings))
            for name in (tool.name for tool in self.tools):
                if name in _OWN_NAMES or name.startswith("_"):
                    raise InvalidRequest(f"TRL cannot be given a tool named {name!r}. Rename it.")
            self.others = self._others()
            self.root.disconnect()
        except BaseException:
            self.root.close()
            raise
        self.known_options = {*self.description.settings, *self.description.episode_options}
        #: Whether `reset` takes options beyond the known ones. None until a row has some.
        self.takes_any: bool | None = None
        self.clients: list[SyncEnvClient] = []
        self.turns = itertools.count()
        #: Whether an action that was taken has had a negative reward, in any rollout.
        self.playing_costs = False
        #: The least that any rollout's rewards have added up to. TRL scores after a whole batch.
        self.lowest_seen = 0.0
        self._warned: set[str] = set()

    def warn(self, message: str) -> None:
        """Warn once, however many rollouts give the same cause."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=3)

    def _others(self) -> Others:
        who = self.given.others
        refuse_seats(self.description, self.given.seat, who)
        if self.description.agents is None:
            return Others(None)
        if who is None or who == "self":
            raise InvalidRequest(
                'The model plays one agent of this game. Pass others="random", a policy or a '
                "Model for the rest. TRL lets no environment ask the model that it trains, so for "
                "self-play give the Model that serves its weights."
            )
        return Others(resolve_others(who, None), introduction(self.root), self.given.max_refusals)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Source, (self.given,)


class _Factory(type):
    """The type of a factory. Pickle saves a class by its name, unless its type says otherwise."""

    _source: _Source

    # Here, since TRL offers the model every public method that a rollout or its class has.
    def close(cls) -> None:
        """End every rollout's session, and a server started for them. Exiting does so too."""
        while cls._source.clients:
            cls._source.clients.pop().close()
        cls._source.root.close()
        cls._source.others.close()


class Rollout(metaclass=_Factory):
    """One session, as TRL drives it. TRL offers the model each public method but these two."""

    _source: ClassVar[_Source]

    def __init__(self) -> None:
        self.client: SyncEnvClient = self._source.root.new_session()
        self._source.clients.append(self.client)
        self._row_settings: set[str] = set()
        self._clear()

    def _clear(self) -> None:
        #: The latest result, and the sum of this episode's rewards, for a reward function.
        self.result: _Result | None = None
        self.reward = 0.0
        #: In a game of several, the agent that the model plays.
        self.seat: str | None = None
        self._table: Table | None = None
        self._refusals = Refusals(self._source.description, self._source.given.max_refusals)
        self._failure: Exception | None = None
        #: A timeout or an environment's error has been given its reward.
        self._scored = False

    def reset(self, **row: Any) -> str:
        """Start an episode with those of the row's columns that are reset options."""
        source = self._source
        self._clear()
        # `datasets` fills an empty cell with None.
        row = {k: v for k, v in as_options(row, source.description).items() if v is not None}
        prompt = row.pop("prompt", None)
        seat = source.given.seat
        if source.description.agents is not None:
            seat = row.pop("seat", seat)
        if self._row_settings.difference(row, source.given.settings):
            self.client.disconnect()  # The session would keep an earlier row's setting.
        self._row_settings = row.keys() & source.description.settings.keys()
        first = self._start(row)
        if source.description.refusal_field:  # A reset may change the lowest return.
            self._refusals = Refusals(self.client.describe(), source.given.max_refusals)
        if source.description.agents and (agents := self.client.describe().agents):
            first = self._sit(agents, seat, first, (source.given.settings | row).get("seed"))
        self.result = first
        text = source.given.text(first)
        # TRL appends this to the prompt's last message, with nothing between them.
        return f"\n\n{text}" if text and prompt and _has_content(prompt) else text

    def get_reward(self) -> float:
        """Return the sum of the steps' rewards or that of a forfeit, or raise what broke them."""
        if self._failure is not None:
            raise self._failure
        if self._scored or not self._has_forfeited():
            return self.reward
        if (chosen := self._source.given.reward_on_forfeit) is not None:
            return chosen
        lowest = self.client.describe().lowest_return
        # TRL would count None as 0 beside other rewards, and as no fault of the model's alone.
        return self._source.lowest_seen - 1 if lowest is None else lowest

    def _has_forfeited(self) -> bool:
        """TRL does not say why a model stopped. So stopping is a forfeit wherever it would pay."""
        refusals = self._refusals
        if refusals.forfeited or self.result is None or self.result.done:
            return refusals.forfeited
        if self._source.playing_costs or self._table is not None:
            return True
        return (self.client.describe().lowest_return or 0) < 0

    def _start(self, row: dict[str, Any]) -> _Result:
        source = self._source
        known = {name: value for name, value in row.items() if name in source.known_options}
        if source.takes_any is False or len(known) == len(row):
            if left_out := ", ".join(sorted(row.keys() - known.keys())):
                source.warn(f"These columns are no reset options, and are left out: {left_out}.")
            return self.client.reset(**(source.given.settings | known))
        try:
            result = self.client.reset(**(source.given.settings | row))
        except InvalidRequest as error:
            if source.takes_any or "unknown_option" not in error.details:
                raise
            source.takes_any = False
            return self._start(row)
        source.takes_any = True
        return result

    def _sit(self, agents: Agents, seat: str | None, first: _Result, seed: int | None) -> _Result:
        async def step(action: dict[str, Any]) -> _Result:
            return self.client.step(action)

        turn = next(self._source.turns)
        self.seat = choose_seat(agents, seat, turn)
        # With the seed alone, every epoch would meet the same moves, for the model to learn.
        seating = self._source.others.seat(agents, None if seed is None else (seed, turn))
        self._table = Table(agents, self.seat, step, seating.other)
        view = run_through(self._table.begin(first))
        self.reward += view.reward or 0.0
        return view

    def _act(self, action: dict[str, Any]) -> str:
        over = self._scored or self._failure or self._refusals.forfeited
        if over or (self.result is not None and self.result.done):
            return EPISODE_OVER
        table, given = self._table, self._source.given
        # TRL shows the model whatever a tool raises, and goes on. That suits the model's own
        # mistakes. After any other failure the reward would be wrong, so get_reward raises it.
        try:
            self.result = run_through(table.step(action)) if table else self.client.step(action)
        except InvalidRequest as error:
            self._refusals.refuse(error)
            if self._refusals.forfeited:
                return f"Error: {error}\n{EPISODE_OVER}"
            raise
        except Exception as error:
            reward = reward_for(error, given.reward_on_timeout, given.reward_on_error)
            if reward is None:
                self._failure = error
            else:
                self.reward, self._scored = reward, True
            if table:  # The error's words could tell another seat's cards.
                return f"Error: The game failed.\n{EPISODE_OVER}"
            if reward is None:
                raise
            return f"Error: {error}\n{EPISODE_OVER}"
        self.reward += self.result.reward or 0.0
        self._refusals.see(self.result)
        self._source.lowest_seen = min(self._source.lowest_seen, self.reward)
        self._source.playing_costs |= self._refusals.steps_cost
        try:
            text = given.text(self.result)
        except Exception as error:
            self._failure = error
            raise
        ends_here = self._refusals.forfeited and not self.result.done
        return f"{text}\n{EPISODE_OVER}" if ends_here else text


def _has_content(prompt: Any) -> bool:
    return bool(prompt[-1].get("content") if isinstance(prompt, list) else prompt)


def _call_tool(tool: Tool, rollout: Rollout, arguments: dict[str, Any]) -> str:
    return rollout._act(tool.action(arguments))


def _factory(source: _Source) -> type[Rollout]:
    methods = {
        tool.name: tool_method(
            tool.name, tool.description, tool.schema, functools.partial(_call_tool, tool)
        )
        for tool in source.tools
    }
    name = source.description.name or "environment"
    return _Factory(name, (Rollout,), {"_source": source, **methods})  # type: ignore[return-value]


def _reduce(factory: _Factory) -> Any:
    source = vars(factory).get("_source")
    # A user's subclass has a name in its module, which makes its own factory on import.
    return factory.__qualname__ if source is None else (_factory, (source,))


copyreg.pickle(_Factory, _reduce)


def environment_factory(
    target: str | os.PathLike[str],
    *,
    seat: str | None = None,
    others: Who | None = None,
    text: Callable[[StepResult[dict[str, Any]]], str] = as_text,
    token: str | None = None,
    env_vars: dict[str, str] | None = None,
    python: Python = None,
    requires: Requires = None,
    provider: Provider | str | None = None,
    reward_on_timeout: float | None = None,
    reward_on_error: float | None = None,
    reward_on_forfeit: float | None = None,
    max_refusals: int = MAX_REFUSALS,
    **settings: Any,
) -> type[Rollout]:
    """Return a class to pass as ``environment_factory``. Each instance has a session of its own.

    The model gets one tool, ``step``, with the action's fields, or else a tool environment's own
    tools. The class can be pickled: loading it connects again, or starts another server.

    Args:
        target: As for ``openenv.make``.
        seat: In a game of several agents, the one that the model plays, unless its row has a
            ``seat``. By default, each in turn.
        others: Who plays the rest, which such a game needs. As for ``evaluate``, but for ``self``.
        text: Turns each result into what the model reads.
        token: The server's bearer token.
        env_vars: Variables for a server that is started.
        python: As for ``openenv.make``.
        requires: As for ``openenv.make``.
        provider: As for ``openenv.make_vec``.
        reward_on_timeout: The reward of a rollout whose step times out. With None, ``get_reward``
            raises the error.
        reward_on_error: Ends a rollout with this reward when the environment raises an exception.
            With None, ``get_reward`` raises it.
        reward_on_forfeit: The reward of a forfeit. The default is the lowest return that the
            environment declares, or else 1 less than any rollout here has earned.
        max_refusals: So many refused actions in a row are a forfeit.
        **settings: Options for every reset.

    Raises:
        InvalidRequest: A tool has a name that a rollout needs for itself, or ``others`` is
            missing or wrong.
    """
    if max_refusals < 1:
        raise InvalidRequest("max_refusals must be 1 or more.")
    rewards = reward_on_timeout, reward_on_error, reward_on_forfeit
    target = with_python(target, python, requires)
    options = add_provider(provider, [target], None, settings) or {}
    given = _Arguments(
        target, text, token, env_vars, settings, *rewards, max_refusals, seat, others, options
    )
    return _factory(_Source(given))
