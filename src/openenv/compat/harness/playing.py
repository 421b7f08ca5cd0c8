"""Puts a model and a session of tools into the one episode loop."""

from __future__ import annotations

import collections
import json
from typing import Any

from openenv.compat.harness.records import (
    HarnessRolloutResult,
    HarnessRunLimits,
    ModelStep,
    RolloutEvent,
    ToolTraceEntry,
)
from openenv.compat.harness.sessions import ResourceSession
from openenv.compat.llm_client import ToolCall
from openenv.core._util.awaiting import run_through
from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.core.seats import Result
from openenv.evaluation.episodes import Episode, play_episode
from openenv.evaluation.policies import Player


class _ToolSteps:
    """A session whose every action is a tool call. It writes each into the rollout."""

    def __init__(self, session: ResourceSession, rollout: HarnessRolloutResult) -> None:
        self._session, self._rollout = session, rollout

    async def reset(self, **options: Any) -> Result:
        raise NotImplementedError("A ResourceSession is one episode.")

    async def step(self, action: ToolCall) -> Result:
        result, rollout = self._session.call_tool(action.name, dict(action.args)), self._rollout
        rollout.done = bool(result.done)
        rollout.tool_trace.append(ToolTraceEntry(action.name, dict(action.args), result))
        facts = {"tool_name": action.name, "arguments": dict(action.args), "done": result.done}
        rollout.events.append(RolloutEvent("tool_call", facts))
        text = result.data
        if not isinstance(text, str | None):
            text = json.dumps(text, sort_keys=True, default=str)
        rollout.messages.append(
            {"role": "tool", "tool_call_id": action.id, "name": action.name, "content": text or ""}
        )
        return StepResult({}, done=rollout.done)


class _Caller(Player):
    """Makes the calls of the model's last turn one by one, and then asks it again."""

    def __init__(
        self,
        model_step: ModelStep,
        session: ResourceSession,
        limits: HarnessRunLimits,
        rollout: HarnessRolloutResult,
    ) -> None:
        self._model_step, self._limits, self._rollout = model_step, limits, rollout
        self._tools = session.list_tools()
        self._calls: collections.deque[ToolCall] = collections.deque()
        self.turns = 0

    async def act(self, result: Result) -> ToolCall | None:
        rollout, most = self._rollout, self._limits.max_total_tool_calls
        while not (self._calls or rollout.done) and self.turns < self._limits.max_turns:
            self._take_turn()
        if self._calls and most is not None and len(rollout.tool_trace) >= most:
            rollout.metrics["truncated"] = True
            return None
        return self._calls.popleft() if self._calls else None

    def _take_turn(self) -> None:
        rollout = self._rollout
        turn = self._model_step(list(rollout.messages), self._tools, dict(self._limits.sampling))
        for tokens in ("prompt_ids", "completion_ids", "logprobs"):
            getattr(rollout, tokens).extend(getattr(turn, tokens))
        reply = turn.response
        rollout.messages.append(reply.to_message_dict())
        asked = [{"id": c.id, "name": c.name, "arguments": dict(c.args)} for c in reply.tool_calls]
        facts = {"turn": self.turns, "content": reply.content, "tool_calls": asked}
        rollout.events.append(RolloutEvent("model_response", facts))
        rollout.done = not asked
        self._calls.extend(reply.tool_calls[: self._limits.max_tool_calls_per_turn])
        self.turns += 1


def play(
    model_step: ModelStep, session: ResourceSession, limits: HarnessRunLimits
) -> HarnessRolloutResult:
    """Play until a tool ends the episode, the model calls none, or a limit is reached."""
    rollout = HarnessRolloutResult(list(session.initial_messages()))
    steps, player = _ToolSteps(session, rollout), _Caller(model_step, session, limits, rollout)
    episode = Episode(seed=None)
    run_through(play_episode(steps, StepResult({}), ServedDescription(), player, episode))
    rollout.metrics.update(turns=player.turns, tool_calls=episode.steps)
    return rollout
