"""Reads a stored rollout, whichever release wrote it, for the pages and the exports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from openenv.adapters.endings import MAX_REFUSALS, endpoint_failure

Row = dict[str, Any]


def turns(row: Row) -> Iterator[tuple[Row, Row | None]]:
    """Yield each message. One that the model wrote comes with what the endpoint said of it."""
    completions, given = iter(row.get("completions", ())), len(row.get("prompt", ()))
    for place, message in enumerate(row.get("messages", ())):
        played = place >= given and message["role"] == "assistant"
        yield message, next(completions, {}) if played else None


def text_of(content: Any, kind: str = "text") -> str:
    """Return a message's text, or that of its parts of another kind, such as ``thinking``."""
    if isinstance(content, list):
        parts = (one for one in content if isinstance(one, dict) and one.get("type") == kind)
        return "".join(text_of(one.get(kind)) for one in parts)
    return content if isinstance(content, str) and kind == "text" else ""


def reasoning_of(message: Row, completion: Row | None) -> str:
    """Return the reasoning that came apart from a reply's text."""
    given = (completion or {}).get("reasoning") or message.get("reasoning_content")
    return text_of(given) or text_of(message.get("content"), "thinking")


def judged(row: Row) -> Row:
    """Mark a forfeit or an endpoint's failure in a row of version 1, which scored both as play."""
    if "refused_actions" in row or "forfeit" in row or row["status"] == "error":
        return row
    for completion in row.get("completions", ()):
        choice = {"finish_reason": completion.get("finish_reason") or "stop"}
        if failure := endpoint_failure(200, {"choices": [choice]}):
            error = f"The endpoint {failure[1]}"
            return row | {"status": "error", "return": None, "fault": "endpoint", "error": error}
    answers = [one for one in row.get("messages", ()) if one["role"] != "assistant"]
    refused = sum(text_of(one["content"]).startswith("Error: ") for one in answers[-MAX_REFUSALS:])
    end = row.get("end")
    if (end == "stopped" and refused == MAX_REFUSALS) or (end == "no_action" and not row["steps"]):
        return row | {"forfeit": True, "return": None, "rewards_earned": row["return"]}
    return row
