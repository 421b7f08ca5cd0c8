"""An episode as a set of tools, and any client's episode in that form."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from openenv.compat.harness.records import Json, Message, ToolResult, TraceEntry, VerifyResult
from openenv.core.client_types import StepResult
from openenv.core.env.tool_models import RESERVED_TOOL_NAMES, Tool

Step = StepResult[Any]


class ResourceSession(ABC):
    """One episode, already started, which a model plays through tools."""

    @abstractmethod
    def initial_messages(self) -> list[Message]:
        """Return the start of the conversation."""

    @abstractmethod
    def list_tools(self) -> list[Tool]:
        """Return what the model may call."""

    @abstractmethod
    def call_tool(self, name: str, arguments: Json) -> ToolResult:
        """Run a tool. Raise ``KeyError`` if there is none of that name."""

    @abstractmethod
    def verify(self, transcript: list[Message], final_state: Any = None) -> VerifyResult:
        """Report on the finished rollout."""

    @abstractmethod
    def close(self) -> None:
        """Release what the episode holds."""


SessionT = TypeVar("SessionT", bound=ResourceSession)


class ResourceSessionFactory(ABC, Generic[SessionT]):
    """Starts a session for each rollout."""

    @abstractmethod
    def create(self, task: Any, seed: int | None = None, episode_id: str | None = None) -> SessionT:
        """Return a new session, which the caller closes."""


@runtime_checkable
class LoopOwningSession(Protocol):
    """A session whose agent asks the model by itself."""

    def wait_for_completion(self, timeout_s: float | None = ...) -> int: ...
    def fetch_proxy_trace(self) -> list[TraceEntry]: ...


def _fields(state: Any) -> Any:
    return state.model_dump() if hasattr(state, "model_dump") else state


def _report_step(name: str, arguments: Json, step: Step, state: Any) -> ToolResult:
    seen = {key: getattr(step, key) for key in ("observation", "reward", "done")}
    return ToolResult(
        {"tool_name": name, "arguments": arguments, **seen},
        bool(step.done),
        {"reward": step.reward, "state": _fields(state)},
    )


def _report_end(transcript: list[Message], _: Any, last: Step | None, state: Any) -> VerifyResult:
    fields = _fields(state)
    verdict = VerifyResult(last.reward, bool(last.done)) if last else VerifyResult()
    verdict.artifacts.update(final_state=fields, transcript_length=len(transcript))
    if isinstance(fields, dict) and "step_count" in fields:
        verdict.metrics["step_count"] = fields["step_count"]
    return verdict


class StepEnvSessionAdapter(ResourceSession):
    """Resets a client, makes each tool call a step, and closes the client with the session.

    Args:
        client: An ``EnvClient``, or anything with a blocking ``reset`` and ``step``.
        task: Passed to ``initial_messages_builder``.
        seed: Passed to ``reset``, as ``episode_id`` and ``reset_kwargs`` are.
        tool_specs: The tools to offer.
        action_builder: From a tool's name and arguments to an action.
        initial_messages_builder: From the reset's result and the task to the first messages.
        tool_result_builder: From the name, the arguments, the step's result and the state.
        verify_builder: From the transcript, the final state, the last result and the state.

    Raises:
        ValueError: A tool has a reserved name, such as ``reset``.
    """

    def __init__(
        self,
        client: Any,
        *,
        task: Any = None,
        seed: int | None = None,
        episode_id: str | None = None,
        tool_specs: list[Tool],
        action_builder: Callable[[str, Json], Any],
        initial_messages_builder: Callable[[Step, Any], list[Message]],
        tool_result_builder: Callable[[str, Json, Step, Any], ToolResult] | None = None,
        verify_builder: Callable[[list[Message], Any, Step | None, Any], VerifyResult]
        | None = None,
        reset_kwargs: Json | None = None,
    ) -> None:
        self._tools = {tool.name: tool for tool in tool_specs}
        if taken := sorted(self._tools.keys() & RESERVED_TOOL_NAMES):
            raise ValueError(f"The name {taken[0]!r} is reserved. Give that tool another.")
        self._client = client.sync() if hasattr(client, "sync") else client
        self._to_action = action_builder
        self._to_result = tool_result_builder or _report_step
        self._to_verdict = verify_builder or _report_end
        self._last: Step | None = None
        chosen = {"seed": seed, "episode_id": episode_id}
        options = {name: value for name, value in chosen.items() if value is not None}
        with contextlib.ExitStack() as opened:
            if hasattr(self._client, "close"):
                opened.callback(self._client.close)
            first = self._client.reset(**options | (reset_kwargs or {}))
            self._note_state()
            self._opened = opened.pop_all()
        self._opening = functools.partial(initial_messages_builder, first, task)

    def initial_messages(self) -> list[Message]:
        return list(self._opening())

    def list_tools(self) -> list[Tool]:
        return list(self._tools.values())

    def call_tool(self, name: str, arguments: Json) -> ToolResult:
        if name not in self._tools:
            raise KeyError(f"Unknown tool: {name}")
        step = self._last = self._client.step(self._to_action(name, dict(arguments)))
        self._note_state()
        return self._to_result(name, dict(arguments), step, self._state)

    def verify(self, transcript: list[Message], final_state: Any = None) -> VerifyResult:
        return self._to_verdict(list(transcript), final_state, self._last, self._state)

    def close(self) -> None:
        self._opened.close()

    def _note_state(self) -> None:
        ask = getattr(self._client, "state", None)
        self._state = ask() if callable(ask) else None
