"""A game of several agents from one agent's seat: its own part, its own actions, its own rewards.

Every player that is not a trainer's own client plays through a ``Table``, so this is the one place
that decides what a player may know.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from openenv._hints import unknown_name
from openenv.core.client_types import Fields, StepResult
from openenv.core.env.agents import Agents
from openenv.core.env.spaces import Discrete, Spaces, Text
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, StepTimeout

Result = StepResult[dict[str, Any]]

#: A seat that has left an endless game would otherwise wait for ever.
_MOST_STEPS_WITHOUT_A_TURN = 100_000
_JSON_TYPES = {
    "discrete": "integer",
    "text": "string",
    "dict": "object",
    **dict.fromkeys(("box", "multi_discrete", "multi_binary", "tuple"), "array"),
}


class OthersFailed(OpenEnvError):
    """The game broke off, and not by the seat's own action. The message may show hidden cards."""

    code = "OTHERS_FAILED"


class Other(Protocol):
    """Plays one of the other seats, for one episode."""

    async def choose(self, view: Result, refusal: InvalidRequest | None) -> Any:
        """Return an action. With a ``refusal``, the last one for this view was not taken."""


class PolicyOther:
    """A function from an observation to an action, in another seat."""

    def __init__(self, policy: Callable[[Fields], Any]) -> None:
        self._policy = policy

    async def choose(self, view: Result, refusal: InvalidRequest | None) -> Any:
        seat = view.observation["seat"]
        if refusal is not None:
            raise OthersFailed(f"The policy that plays {seat} was refused: {refusal}")
        try:
            return by_agent(self._policy(Fields.of(view)), seat)
        except Exception as error:
            problem = f"The policy that plays {seat} raised {type(error).__name__}: {error}"
            raise OthersFailed(problem) from error


def chance(agents: Agents, draws: object) -> PolicyOther:
    """Return a player of random legal actions. ``draws`` seeds it, unless it is None."""
    # With an episode's bare seed, it would draw the very numbers that dealt the cards.
    entropy = random.Random(None if draws is None else f"others {draws}").getrandbits(64)
    return PolicyOther(functools.partial(agents.sample, rng=np.random.default_rng(entropy)))


def by_agent(answer: Any, seat: str) -> Any:
    """Return a policy's answer as an action. It is one, a dict by agent, or the seat's own move."""
    if isinstance(answer, BaseModel) or (isinstance(answer, Mapping) and "actions" in answer):
        return answer
    named = isinstance(answer, Mapping) and seat in answer
    return {"actions": answer if named else {seat: answer}}


def choose_seat(agents: Agents, seat: str | None, turn: int) -> str:
    """Return ``seat``, if the game has it. With none, each agent is taken as ``turn`` counts up."""
    names = list(agents.spaces)
    if seat is None:
        return names[turn % len(names)]
    if seat not in names:
        raise InvalidRequest(unknown_name("seat", seat, names))
    return seat


def action_schema(agents: Agents) -> dict[str, Any]:
    """Return the JSON Schema of a seat's action. Its view has the bounds, which may change."""
    kinds = {_JSON_TYPES.get(one.action.kind) for one in agents.spaces.values()}
    kind = kinds.pop() if len(kinds) == 1 else None
    name, about = "action", "one of your legal_actions, or a member of your action_space"
    if kind == "string":
        name, about = "text", "what you say"
    return {
        "type": "object",
        "description": "Take your turn. The result is what you see at your next one.",
        "properties": {name: {"description": about, **({"type": kind} if kind else {})}},
        "required": [name],
    }


def with_action_space(schema: dict[str, Any], spaces: Spaces | None) -> dict[str, Any]:
    """Return a lone agent's action schema, with its space in the field if that has no type."""
    fields = schema.get("properties", {})
    if spaces is None or (field := fields.get(spaces.action_field)) is None:
        return schema
    if field.keys() - {"title", "description"}:
        return schema
    space = spaces.action
    if isinstance(space, Discrete):
        about = f"a whole number from {space.start} to {space.start + space.n - 1}"
    else:
        about = f"a member of this space: {space.model_dump_json():.2000}"
    kind = None if getattr(space, "scalar", False) else _JSON_TYPES.get(space.kind)
    field = {"description": about, **({"type": kind} if kind else {})}
    return schema | {"properties": fields | {spaces.action_field: field}}


class _Seat:
    """What one agent has been dealt: its latest part, and the rewards since it last looked."""

    def __init__(self, name: str, agents: Agents) -> None:
        self.name, self._space = name, agents.spaces[name].action
        self._part: Mapping[str, Any] | None = None
        self._reward = 0.0

    def hear(self, part: Mapping[str, Any]) -> None:
        self._part = part
        self._reward += part.get("reward") or 0.0

    def view(self, acts: bool, cut_short: bool = False) -> Result:
        """Return the seat's turn, or else its ending. Nothing outside its own part is copied."""
        reward, self._reward = self._reward, 0.0
        part = {**(self._part or {}), "reward": reward}
        fields: dict[str, Any] = {
            "seat": self.name,
            "agents": {self.name: part if acts else _without_masks(part)},
            "to_act": [self.name] if acts else [],
        }
        if not acts:
            truncated = not part.get("terminated") and (cut_short or bool(part.get("truncated")))
            return StepResult(fields, reward, done=True, truncated=truncated)
        if (legal := self._legal()) is not None:
            fields["legal_actions"] = legal
        elif not isinstance(self._space, Text):
            fields["action_space"] = self._space.model_dump(mode="json")
        return StepResult(fields, reward)

    def read(self, action: Any) -> Any:
        """Return the seat's move in an action, or refuse it in words that name no other seat."""
        fields = dict(action) if isinstance(action, Mapping | BaseModel) else {}
        fields.pop("metadata", None)
        if fields.keys() in ({"action"}, {"text"}):
            (move,) = fields.values()
        elif isinstance(moves := fields.get("actions"), Mapping) and self.name in moves:
            move = moves[self.name]
        else:
            field = "text" if isinstance(self._space, Text) else "action"
            raise InvalidRequest(f"You are {self.name}. Give your move as the one field {field!r}.")
        legal, names = self._legal(), (self._part or {}).get("action_names") or ()
        if legal is not None and isinstance(move, str) and names.count(move) == 1:
            return legal[names.index(move)]
        try:
            member = self._space.from_field(move, keep_dtype=True)
        except ValueError as error:
            raise InvalidRequest(f"Invalid action for {self.name}: {error}") from None
        # PettingZoo would end the game for a fixed loss, which can be less than playing on loses.
        if legal is not None and member not in legal:
            shown = ", ".join(map(str, legal[:20])) + (", ..." if legal[20:] else "")
            raise InvalidRequest(f"{self.name} cannot play {move}. Its legal actions are {shown}.")
        return move

    def _legal(self) -> list[int] | None:
        mask = (self._part or {}).get("action_mask")
        if mask is None or not isinstance(self._space, Discrete):
            return None
        legal: list[int] = (self._space.start + np.flatnonzero(mask)).tolist()
        return legal


def _without_masks(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Out of turn, PettingZoo's card games give an agent the mover's mask, which tells its hand."""
    return {
        name: _without_masks(value) if isinstance(value, Mapping) else value
        for name, value in fields.items()
        if name not in ("action_mask", "action_names")
    }


class Table:
    """One episode of a game, as an episode of one agent: the others move between its turns.

    Args:
        agents: The game's agents, as described after its reset.
        seat: The agent that the caller plays.
        step: Steps the whole game.
        other: Returns the player of another seat, given its name.
    """

    def __init__(
        self,
        agents: Agents,
        seat: str,
        step: Callable[[dict[str, Any]], Awaitable[Result]],
        other: Callable[[str], Other],
    ) -> None:
        self.seat, self._step = seat, step
        self._other = functools.cache(other)
        self._seats = {name: _Seat(name, agents) for name in agents.spaces}
        self._to_act: list[str] = []

    async def begin(self, result: Result) -> Result:
        """Play from the game's ``result`` to the seat's first turn, and return its view.

        The view may have a reward, and be done: a hand can end before a seat has acted.

        Raises:
            OthersFailed: Another seat's player failed, or the game did on its action.
        """
        self._hear(result)
        for _ in range(_MOST_STEPS_WITHOUT_A_TURN):
            if self.seat in self._to_act or not self._to_act:
                return self._seats[self.seat].view(bool(self._to_act), result.truncated)
            try:
                result = await self._play({})
            except (EnvError, StepTimeout) as error:
                raise OthersFailed(f"On the turn of {', '.join(self._to_act)}: {error}") from error
            self._hear(result)
        self._to_act = []
        return self._seats[self.seat].view(acts=False, cut_short=True)

    async def step(self, action: Any) -> Result:
        """Play the seat's action, and the others' up to its next turn or the game's end.

        Raises:
            InvalidRequest: The seat's action is refused, and nothing has changed.
            OthersFailed: As for ``begin``.
        """
        if self.seat not in self._to_act:
            raise InvalidRequest("No episode is running. Call reset first.")
        return await self.begin(await self._play({self.seat: self._seats[self.seat].read(action)}))

    def _hear(self, result: Result) -> None:
        self._to_act = [] if result.done else list(result.observation["to_act"])
        parts = result.observation["agents"]
        if unknown := {*parts, *self._to_act} - self._seats.keys():
            raise OthersFailed(f"The game does not describe its agent {min(unknown)!r}.")
        for name, part in parts.items():
            self._seats[name].hear(part)

    async def _play(self, own: dict[str, Any]) -> Result:
        views = {name: self._seats[name].view(True) for name in self._to_act if name not in own}
        refusal = None
        while True:
            moves = {name: await self._move(name, view, refusal) for name, view in views.items()}
            moves |= own
            try:
                return await self._step({"actions": {name: moves[name] for name in self._to_act}})
            except InvalidRequest as error:
                if not views:
                    raise
                if len(moves) > 1:  # The refusal may be of any of them, and may quote them all.
                    raise OthersFailed(f"The game refused its agents' actions: {error}") from error
                refusal = error

    async def _move(self, name: str, view: Result, refusal: InvalidRequest | None) -> Any:
        while True:
            action = await self._other(name).choose(view, refusal)
            try:
                return self._seats[name].read(action)
            except InvalidRequest as error:
                refusal = error
