"""Whose fault an ending is, the same in training and in evaluation.

A player's failure counts against it. The environment's and the endpoint's leave no score.
"""

from __future__ import annotations

import re
from typing import Any, Literal

from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, StepTimeout

Fault = Literal["player", "environment", "endpoint"]

#: So many refused actions in a row are a forfeit.
MAX_REFUSALS = 5
#: The `system_fingerprint` of Ollama's completions.
OLLAMA = "fp_ollama"


class PlayerFailed(OpenEnvError):
    """A policy raised an exception, or returned what is no action."""


class EndpointError(OpenEnvError):
    """The endpoint gave no usable reply, retries included."""

    code = "ENDPOINT_ERROR"


class EndpointRefused(EndpointError):
    """The key, the account, the path or the model's name is wrong, so every request would fail."""


class Filtered(EndpointError):
    """The endpoint's filter held the request or the reply back."""


class ContextFull(EndpointError):
    """The conversation is longer than the model's context."""


class UnreadableReply(EndpointError):
    """The endpoint could not parse what the model wrote, such as a tool call."""


def fault_of(error: BaseException) -> Fault:
    """Say whose fault it is that choosing or taking an action raised ``error``."""
    players = InvalidRequest | StepTimeout | PlayerFailed | ContextFull | UnreadableReply
    if isinstance(error, players):
        return "player"
    return "endpoint" if isinstance(error, EndpointError) else "environment"


def reward_for(
    error: BaseException, on_timeout: float | None, on_error: float | None
) -> float | None:
    """Return the return that the user chose for an episode whose step raised ``error``, if any."""
    if isinstance(error, StepTimeout):
        return on_timeout
    return on_error if isinstance(error, EnvError) else None


class Refusals:
    """Follows one episode's actions, and says when the player has forfeited it."""

    def __init__(self, description: ServedDescription, limit: int = MAX_REFUSALS) -> None:
        self._field, self._limit = description.refusal_field, limit
        self._in_a_row = 0
        self._lowest, self._earned, self._was_fined = description.lowest_return, 0.0, False
        #: Whether an action was taken, and whether one that was taken had a negative reward.
        self.has_played = self.steps_cost = False
        self.count = 0
        #: Why the latest action was refused, if it was.
        self.reason: str | None = None
        self.forfeited = False

    def refuse(self, reason: object = None) -> None:
        """Count an action that was refused, or a reply that held none."""
        self.count += 1
        self._in_a_row += 1
        self.reason = None if reason is None else str(reason)
        self.forfeited |= self._in_a_row >= self._limit

    def see(self, result: StepResult[dict[str, Any]]) -> None:
        """Count a step, whose observation may say that the action was refused."""
        if self._field and (reason := result.observation.get(self._field)):
            self.refuse(reason)
            self.forfeited |= result.done  # The environment's own limit of refusals.
            self._was_fined |= (result.reward or 0) < 0
        else:
            self._in_a_row, self.reason, self.has_played = 0, None, True
            self.steps_cost |= (result.reward or 0) < 0
        self._earned += result.reward or 0
        # Penalties for refused actions need no bound, and must not put play below a forfeit.
        if self._was_fined and self._lowest is not None and self._earned < self._lowest - 1e-9:
            self.forfeited = True
            self.reason = self.reason or "Refused actions took the return below the lowest."


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Few servers have a code for these, so their wording decides. llama.cpp's "Context size has been
# exceeded" is not among them: it means that other requests have filled the cache that all share.
_CONTEXT_FULL = _any_of(
    "context_length_exceeded",  # OpenAI, OpenRouter
    "exceeds the context window",  # OpenAI
    "maximum context length",  # vLLM, SGLang, OpenRouter
    "longer than the maximum model length",  # vLLM
    r"(longer|greater) than the (model\\?'s )?context length",  # SGLang, Ollama, LM Studio
    "exceeds the (maximum allowed( input)?|context) length",  # SGLang, Ollama, OpenRouter
    "exceed_context_size_error|exceeds the available context size",  # llama.cpp, Ollama
    "prompt (is )?too long|exceed context limit",  # Anthropic, Ollama
    "reduce the length of the messages",  # Groq, Cerebras
    "maximum prompt length is",  # xAI
    "input token count .{0,20}exceeds the maximum",  # Gemini
)
_UNREADABLE = _any_of(
    "Failed to parse (input at pos|tool call arguments)",  # llama.cpp
    "produced output that does not match the expected",  # llama.cpp
    "error parsing tool call",  # Ollama
    "tool_use_failed|output_parse_failed",  # Groq
)
_FILTERED = _any_of("content.filter|content_policy_violation|flagged|guardrail")
_NO_CREDIT = _any_of("insufficient_quota|credit balance is too low")

#: The values of `finish_reason` by which the model ended its reply, and was cut off.
_WHOLE = {"stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence"}
_WHOLE |= {"eos", "eos_token"}
_CUT = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "repetition"}


def is_cut(finish_reason: str | None) -> bool:
    """Whether a reply was stopped before the model had finished it."""
    return (finish_reason or "").lower() in _CUT


def endpoint_failure(status: int, body: Any) -> tuple[type[EndpointError], str] | None:
    """Return what went wrong and the endpoint's words for it, or None for the model's own reply.

    Args:
        status: The HTTP status. A failure may come with 200.
        body: The response as JSON data, or else as text.
    """
    if status >= 300 or not isinstance(body, dict):
        return _by_wording(status, body)
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if body.get("error") or not isinstance(choice, dict):
        return _by_wording(status, body)
    if choice.get("error"):
        return _by_wording(status, choice)
    reason = str(choice.get("finish_reason") or "").lower()
    if (native := choice.get("native_finish_reason")) in ("abort", "refusal"):
        reason = native  # OpenRouter may call either a stop.
    said = f"ended its reply with the finish_reason {reason or None!r}"
    if reason in ("content_filter", "refusal"):
        return Filtered, said
    if reason:
        return None if reason in _WHOLE or reason in _CUT else (EndpointError, said)
    # Some servers never give a reason. Ollama gives none when it has lost its runner.
    message = choice.get("message")
    spoke = isinstance(message, dict) and (message.get("content") or message.get("tool_calls"))
    return None if spoke and body.get("system_fingerprint") != OLLAMA else (EndpointError, said)


def _by_wording(status: int, body: Any) -> tuple[type[EndpointError], str]:
    error = body.get("error") if isinstance(body, dict) else None
    text = str(error or body)
    said = f"answered {status}: {text}" if error or status >= 300 else f"sent no completion: {text}"
    if _UNREADABLE.search(text):  # First, since the rest of that text is the model's.
        return UnreadableReply, said
    if status != 429 and _CONTEXT_FULL.search(text):
        return ContextFull, said
    if _FILTERED.search(text):
        return Filtered, said
    if status in (401, 402, 403, 404) or _NO_CREDIT.search(text):
        return EndpointRefused, said
    return EndpointError, said
