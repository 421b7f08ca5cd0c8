"""What passes between a session, a model and the harness. The fields are OpenEnv's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

from openenv.compat.llm_client import LLMResponse
from openenv.core.env.tool_models import Tool

Json = dict[str, Any]
Message = dict[str, Any]


@dataclass
class ToolResult:
    """What a tool gave. The model sees ``data``. A reward goes in ``metadata`` or ``data``."""

    data: Any = None
    done: bool = False
    metadata: Json = field(default_factory=dict)
    error: str | None = None


@dataclass
class ToolTraceEntry:
    """One call of a tool."""

    tool_name: str
    arguments: Json
    result: ToolResult


@dataclass
class RolloutEvent:
    """A ``model_response`` or a ``tool_call``."""

    type: str
    payload: Json = field(default_factory=dict)


@dataclass
class ModelStepResult:
    """A model's turn, with its tokens if a trainer needs them."""

    response: LLMResponse
    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


#: Takes the conversation, the tools and the sampling options.
ModelStep = Callable[[list[Message], list[Tool], Json], ModelStepResult]


@dataclass
class HarnessRunLimits:
    """When a rollout stops, and the sampling options that each turn gets."""

    max_turns: int = 10
    max_tool_calls_per_turn: int | None = None
    max_total_tool_calls: int | None = None
    sampling: Json = field(default_factory=dict)


@dataclass
class HarnessRolloutResult:
    """One rollout. Its tokens are those of every turn, joined."""

    messages: list[Message] = field(default_factory=list)
    tool_trace: list[ToolTraceEntry] = field(default_factory=list)
    events: list[RolloutEvent] = field(default_factory=list)
    done: bool = False
    metrics: Json = field(default_factory=dict)
    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass
class VerifyResult:
    """A session's verdict on a rollout. ``env_reward`` only repeats the environment's."""

    env_reward: float | None = None
    done: bool = False
    metrics: Json = field(default_factory=dict)
    artifacts: Json = field(default_factory=dict)


class TraceEntry(TypedDict, total=False):
    """One request that an agent with a loop of its own made of its model."""

    request: Json
    response: Json
    metadata: Json
    reward: float | None
    prompt_token_ids: list[int]
    completion_token_ids: list[int]
    completion_tokens: list[str]
    per_token_logps: list[float]
    loss_mask: list[int]


def plain_trace(rollout: HarnessRolloutResult) -> list[Json]:
    """Return the tool calls as dicts. ``asdict`` would copy each observation too."""
    return [vars(call) | {"result": dict(vars(call.result))} for call in rollout.tool_trace]


def final_reward(rollout: HarnessRolloutResult, verdict: VerifyResult) -> float:
    """Return the last reward of a tool, or else the verdict's. They may not disagree."""
    places = (
        place for call in rollout.tool_trace for place in (call.result.data, call.result.metadata)
    )
    given = [one["reward"] for one in places if isinstance(one, dict) and "reward" in one]
    last = [one for one in given if one is not None][-1:]
    rewards = [float(one) for one in (*last, verdict.env_reward) if one is not None]
    if not rewards:
        raise ValueError("The session did not produce an environment reward, in a tool or verify.")
    if not math.isclose(rewards[0], rewards[-1], abs_tol=1e-6):
        raise ValueError(
            f"verify.env_reward must forward the environment reward, which was {rewards[0]} and "
            f"not {rewards[-1]}."
        )
    return rewards[0]


def as_listed(tool: Tool) -> Json:
    """Return a tool as MCP lists it."""
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
