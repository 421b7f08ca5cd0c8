"""An MCP client's seat in a game of several agents. The worker plays the others."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from openenv.core._util.awaiting import run_through
from openenv.core.client_types import StepResult
from openenv.core.env.agents import Agents
from openenv.core.loading.targets import import_object
from openenv.core.protocol.plain import dump_json
from openenv.core.seats import PolicyOther, Result, Table, chance, choose_seat
from openenv.core.worker.session.mcp_rules import McpRules
from openenv.errors import InvalidRequest, OpenEnvError

logger = logging.getLogger("openenv")

Data = dict[str, Any]


def _result(data: Data) -> Result:
    cut = data.get("truncated", False)
    return StepResult(data["observation"], data["reward"], data["done"], truncated=cut)


class McpSeat:
    """Turns a session's resets and steps into those of one seat.

    Args:
        rules: Name the seat and the others.
        step: Steps the whole game.
        agents: Returns the game's agents as they are now.
    """

    def __init__(
        self, rules: McpRules, step: Callable[[Data], Data], agents: Callable[[], Agents]
    ) -> None:
        self._rules, self._step_game, self._agents = rules, step, agents
        self._turns = itertools.count()
        self._table: Table | None = None
        #: The game's result that the table last heard.
        self._heard: Data | None = None

    def begin(self, first: Data, seed: int | None = None, seat: str | None = None) -> Data:
        """Return the seat's first view of the episode that starts with ``first``."""
        self._table, self._heard, agents = None, first, self._agents()
        seat = choose_seat(agents, self._rules.seat or seat, next(self._turns))
        who = self._rules.others
        other = chance(agents, seed) if who == "random" else PolicyOther(import_object(who))
        self._table = Table(agents, seat, self._step, lambda name: other)
        return self._view(self._table.begin(_result(first)))

    def step(self, action: Data, latest: Data | None) -> Data:
        """Play the seat's action. ``latest`` is the session's latest result."""
        if latest is not None and dump_json(latest) != dump_json(self._heard):
            # The session's owner has reset, stepped or restored it, by another route.
            waiting = latest["observation"]["to_act"]
            view = self.begin(latest, seat=next(iter(waiting), None))
            if self._table is not None and self._table.seat not in waiting:
                return view | {"warnings": ["It was not your turn, so your action was not played."]}
        if self._table is None:
            raise InvalidRequest("No episode is running. Call reset first.")
        return self._view(self._table.step(action))

    async def _step(self, action: Data) -> Result:
        self._heard = self._step_game(action)
        return _result(self._heard)

    def _view(self, playing: Coroutine[Any, Any, Result]) -> Data:
        try:
            view = run_through(playing)
        except InvalidRequest:
            raise
        except Exception as error:
            logger.exception("A game that is played over MCP failed")
            # Its words could tell another seat's cards.
            raise OpenEnvError("The game failed. The server's log says why.") from error
        data = {"observation": view.observation, "reward": view.reward, "done": view.done}
        return data | {"truncated": True} if view.truncated else data
