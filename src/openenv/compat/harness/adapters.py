"""The ways to play a session, and a trainer's rollout function on top of them."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from openenv.compat.harness.records import (
    HarnessRolloutResult,
    HarnessRunLimits,
    Json,
    ModelStep,
    VerifyResult,
    as_listed,
    final_reward,
    plain_trace,
)
from openenv.compat.harness.sessions import ResourceSession
from openenv.core.env.tool_models import RESERVED_TOOL_NAMES
from openenv.core.protocol.jsonrpc import JsonRpcErrorCode, RpcError, failure, read_call, success
from openenv.errors import InvalidRequest


@dataclass
class SessionMCPBridge:
    """Answers ``tools/list`` and ``tools/call`` for a session, with no server."""

    session: ResourceSession

    def handle_request(self, request: Json) -> Json:
        """Return the JSON-RPC response to a request. A tool's exception becomes its error."""
        try:
            method, params = read_call(request)
            if method == "tools/list":
                return success(request, {"tools": list(map(as_listed, self.session.list_tools()))})
            if method == "tools/call":
                return success(request, self._call(params))
            raise RpcError(JsonRpcErrorCode.METHOD_NOT_FOUND, "Method not found")
        except RpcError as error:
            return failure(request, error)

    def _call(self, params: Json) -> Json:
        name, arguments = params.get("name"), params.get("arguments") or {}
        try:
            if not (isinstance(name, str) and isinstance(arguments, dict)):
                raise ValueError("Give the tool's name as text, and its arguments as an object.")
            if name in RESERVED_TOOL_NAMES:
                raise ValueError(f"Reserved orchestration tool: {name}")
            return dict(vars(self.session.call_tool(name, dict(arguments))))
        except KeyError as error:
            reason = " ".join(map(str, error.args))
            raise RpcError(JsonRpcErrorCode.METHOD_NOT_FOUND, reason) from None
        except (ValueError, InvalidRequest) as error:
            raise RpcError(JsonRpcErrorCode.INVALID_PARAMS, str(error)) from None
        except Exception as error:
            raise RpcError(JsonRpcErrorCode.INTERNAL_ERROR, str(error)) from None


class HarnessAdapter(ABC):
    """A way to play a session."""

    @abstractmethod
    def run_white_box(
        self,
        model_step: ModelStep,
        session: ResourceSession,
        limits: HarnessRunLimits | None = None,
    ) -> HarnessRolloutResult:
        """Play with the caller's model, whose tokens a trainer can then learn from."""

    @abstractmethod
    def run_black_box(
        self, session: ResourceSession, limits: HarnessRunLimits | None = None
    ) -> HarnessRolloutResult:
        """Play with an agent that brings its own model."""


class MCPHarnessAdapter(HarnessAdapter):
    """Asks the model and runs the tools that it calls, in turn."""

    def run_white_box(
        self,
        model_step: ModelStep,
        session: ResourceSession,
        limits: HarnessRunLimits | None = None,
    ) -> HarnessRolloutResult:
        # Here, since environments import the harness in their `__init__`, and so in each server.
        from openenv.compat.harness.playing import play

        return play(model_step, session, limits or HarnessRunLimits())

    def run_black_box(
        self, session: ResourceSession, limits: HarnessRunLimits | None = None
    ) -> HarnessRolloutResult:
        raise NotImplementedError("This adapter has no model. Use CLIHarnessAdapter for an agent.")


class CLIHarnessAdapter(HarnessAdapter):
    """Leaves the play to ``runner(bridge, session, limits)``, which drives an outside agent."""

    def __init__(
        self,
        runner: Callable[
            [SessionMCPBridge, ResourceSession, HarnessRunLimits], HarnessRolloutResult
        ],
    ) -> None:
        self._play = runner

    def run_white_box(
        self,
        model_step: ModelStep,
        session: ResourceSession,
        limits: HarnessRunLimits | None = None,
    ) -> HarnessRolloutResult:
        raise NotImplementedError("The runner has its own model. Use MCPHarnessAdapter for yours.")

    def run_black_box(
        self, session: ResourceSession, limits: HarnessRunLimits | None = None
    ) -> HarnessRolloutResult:
        return self._play(SessionMCPBridge(session), session, limits or HarnessRunLimits())


def play_and_verify(
    adapter: HarnessAdapter,
    model_step: ModelStep,
    session: ResourceSession,
    limits: HarnessRunLimits | None,
) -> tuple[HarnessRolloutResult, VerifyResult]:
    """Play a session with the caller's model, and have it report on the rollout."""
    rollout = adapter.run_white_box(model_step=model_step, session=session, limits=limits)
    end = {
        "done": rollout.done,
        "metrics": dict(rollout.metrics),
        "events": [dict(vars(event)) for event in rollout.events],
        "tool_trace": plain_trace(rollout),
    }
    return rollout, session.verify(transcript=rollout.messages, final_state=end)


def build_harness_rollout_func(
    *,
    session_factory: Any,
    harness_adapter: HarnessAdapter,
    model_step_builder: Callable[[Any, ResourceSession], ModelStep],
    limits: HarnessRunLimits | None = None,
    reward_key: str = "env_reward",
) -> Callable[[list[Any], Any], dict[str, list[Any]]]:
    """Return a ``rollout_func(prompts, trainer)`` for TRL, which plays a session for each prompt.

    It returns the tokens, the reward under ``reward_key`` and ``verify_metrics``, as columns.
    """
    columns = ("prompt_ids", "completion_ids", "logprobs", reward_key, "verify_metrics")

    def row(prompt: Any, trainer: Any) -> tuple[Any, ...]:
        with contextlib.closing(session_factory.create(task=prompt)) as session:
            model_step = model_step_builder(trainer, session)
            rollout, verdict = play_and_verify(harness_adapter, model_step, session, limits)
        tokens = (rollout.prompt_ids, rollout.completion_ids, rollout.logprobs)
        return (*tokens, final_reward(rollout, verdict), verdict.metrics)

    def rollout_func(prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        rows = [row(prompt, trainer) for prompt in prompts]
        return {name: [one[index] for one in rows] for index, name in enumerate(columns)}

    return rollout_func
