"""Who plays the other seats of a game: chance, a policy or a language model."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, TypeVar

from openenv.adapters.endings import MAX_REFUSALS, ContextFull, Refusals
from openenv.adapters.model_tools import step_tool
from openenv.core._util.awaiting import run_through
from openenv.core.env.agents import Agents
from openenv.core.env.description import ServedDescription
from openenv.core.seats import Other, PolicyOther, Result, action_schema, chance
from openenv.errors import InvalidRequest
from openenv.evaluation.chat import ChatPlayer, Interface
from openenv.evaluation.model import Model, ModelClient
from openenv.evaluation.policies import Policy, load_policy
from openenv.evaluation.replies import Message

#: ``random``, ``self``, ``MODULE:FUNCTION``, ``model:NAME``, or the player itself.
Who = str | Policy | Model
_T = TypeVar("_T")


def refuse_seats(description: ServedDescription, seat: object, others: object) -> None:
    """Raise if a seat or others are given for an environment of one agent."""
    if description.agents is None and (seat is not None or others is not None):
        raise InvalidRequest(
            f"{description.name or 'This environment'} describes no agents, so it takes neither a "
            "seat nor others."
        )


def resolve_others(who: Who | None, player: Model | Policy | None) -> Model | Policy | None:
    """Return the player that ``who`` names, or None for random play. By default it is ``self``."""
    if who is None and isinstance(player, Model):
        raise InvalidRequest(
            "This game has several agents, and a model plays one. Say who plays the rest with "
            "--others: random, self, MODULE:FUNCTION or model:NAME."
        )
    if who is None or who == "self":
        return player
    if not isinstance(who, str):
        return who
    if who.startswith("model:"):
        name = who.removeprefix("model:")
        if isinstance(player, Model):
            return dataclasses.replace(player, name=name)
        if url := os.environ.get("OPENAI_BASE_URL"):
            return Model(name, url)
        raise InvalidRequest(f"{who} has no URL. Set OPENAI_BASE_URL, or pass a Model as others.")
    if who != "random" and ":" not in who:
        raise InvalidRequest(
            f"The others are random, self, MODULE:FUNCTION or model:NAME, not {who!r}."
        )
    return None if who == "random" else load_policy(who)


def refuse_pictures(player: object) -> None:
    """Raise if a model in a seat would be shown the game's picture."""
    if isinstance(player, Model) and player.images:
        raise InvalidRequest(
            "A game's picture can show every hand, so a model in a seat cannot have --images."
        )


class _ModelOther:
    """A model in another seat, with a conversation of its own. If it forfeits, chance plays on."""

    def __init__(self, player: ChatPlayer, refusals: Refusals, stand_in: Other) -> None:
        self._player, self.refusals, self._stand_in = player, refusals, stand_in
        self._has_chosen = False

    async def choose(self, view: Result, refusal: InvalidRequest | None) -> Any:
        if self.refusals.forfeited:
            return await self._stand_in.choose(view, refusal)
        if refusal is not None:
            self._refuse(refusal)
        elif self._has_chosen:
            self.refusals.see(view)
            await self._player.see(view)
        self._has_chosen = True
        while not self.refusals.forfeited:
            try:
                return await self._player.act(view)
            except InvalidRequest as error:
                self._refuse(error)
            except ContextFull:
                self.refusals.forfeited = True
        return await self._stand_in.choose(view, None)

    def _refuse(self, error: InvalidRequest) -> None:
        self._player.hear_refusal(error)
        self.refusals.refuse(error)


@dataclasses.dataclass
class _Elsewhere:
    """A player whose choices ``run`` makes in another thread."""

    other: Other
    run: Callable[[Coroutine[Any, Any, Any]], Coroutine[Any, Any, Any]]

    async def choose(self, view: Result, refusal: InvalidRequest | None) -> Any:
        return await self.run(self.other.choose(view, refusal))


@dataclasses.dataclass
class Seating:
    """The others in one episode."""

    #: Returns the player of a seat, given its name.
    other: Callable[[str], Other]
    refusals: list[Refusals] = dataclasses.field(default_factory=list)

    @property
    def forfeits(self) -> int:
        """How many of them were models that stopped playing."""
        return sum(one.forfeited for one in self.refusals)


class Others:
    """Seats one player in the other seats of any number of episodes.

    Args:
        player: As ``resolve_others`` returns it.
        about: What the environment says that it is, for a model.
        max_refusals: So many of a model's refused actions in a row are its forfeit.
        threads: Where a policy is asked, if the episodes run in an event loop. Without them the
            episodes block, and a model is asked on a loop of this object's own.
    """

    def __init__(
        self,
        player: Model | Policy | None,
        about: str = "",
        max_refusals: int = MAX_REFUSALS,
        threads: Executor | None = None,
    ) -> None:
        refuse_pictures(player)
        self._policy = None if isinstance(player, Model) else player
        self.client = ModelClient(player) if isinstance(player, Model) else None
        self._about, self._max_refusals, self._threads = about, max_refusals, threads
        self._loop: asyncio.AbstractEventLoop | None = None
        if self.client is not None and threads is None:
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()

    def seat(
        self, agents: Agents, draws: object, prompt: str | list[Message] | None = None
    ) -> Seating:
        """Return the others of one episode. ``draws`` seeds their random play."""
        at_random = chance(agents, draws)
        if (client := self.client) is None:
            other: Other = at_random if self._policy is None else PolicyOther(self._policy)
            if self._policy is not None and self._threads is not None:
                other = _Elsewhere(other, self._in_a_thread)
            return Seating(lambda name: other)
        interface = Interface(client.model, [step_tool(action_schema(agents))], self._about)

        def model(name: str) -> Other:
            seating.refusals.append(Refusals(ServedDescription(), self._max_refusals))
            player = ChatPlayer(client, interface, prompt, _no_picture)
            seated = _ModelOther(player, seating.refusals[-1], at_random)
            return seated if self._loop is None else _Elsewhere(seated, self._on_own_loop)

        seating = Seating(model)
        return seating

    def close(self) -> None:
        """End the loop on which a model was asked for blocking episodes."""
        if self._loop is not None and self.client is not None and not self._loop.is_closed():
            with contextlib.closing(self._loop):
                run_through(self._on_own_loop(self.client.close()))
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()

    async def _in_a_thread(self, work: Coroutine[Any, Any, _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, run_through, work)

    async def _on_own_loop(self, work: Coroutine[Any, Any, _T]) -> _T:
        assert self._loop is not None
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _no_picture() -> Any:
    raise AssertionError("A model in a seat is shown no picture.")
