"""Turns a model's rollouts into the conversational data sets that TRL's trainers load."""

from __future__ import annotations

import collections
import itertools
import json
import operator
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from openenv.adapters.endings import is_cut
from openenv.errors import InvalidRequest
from openenv.evaluation.folder import Row, check_output, read_header, read_rollouts, replacing
from openenv.evaluation.replies import parse_arguments
from openenv.evaluation.transcripts import judged, reasoning_of, text_of, turns

#: A longer setting, such as a book of openings, would swell every row.
_LONGEST_COLUMN = 10_000


def write_sft(folder: Path, out: Path, min_return: float | None = None) -> int:
    """Write each rollout that ended well as ``messages``, and return how many.

    Raises:
        InvalidRequest: No model played, it saw pictures, or no rollout qualifies.
    """
    tools = _tools_column(folder)
    examples = (
        {"messages": messages, **tools}
        for row in map(judged, read_rollouts(folder))
        if _is_good(row, min_return) and (messages := _conversation(row))
    )
    return _write(examples, folder, out, f"No rollout in {folder} {_wanted(min_return)}.")


def write_dpo(folder: Path, out: Path, min_return: float | None = None) -> int:
    """Write each task's best and worst rollout as a preference, and return how many pairs.

    Raises:
        InvalidRequest: No model played, it saw pictures, or no task has such a pair.
    """
    tools = _tools_column(folder)
    pairs = (pair | tools for rows in _by_task(folder) if (pair := _pair(rows, min_return)))
    return _write(
        pairs,
        folder,
        out,
        f"No task in {folder} has a rollout that {_wanted(min_return)}, and a worse one from the "
        "same start. Evaluate with --rollouts 2 or more, at a temperature above 0.",
    )


def write_grpo(folder: Path, out: Path, min_return: float | None = None) -> int:
    """Write each task as a ``prompt`` and reset options, and return how many.

    Raises:
        InvalidRequest: No model played, or no task qualifies.
    """
    settings = _model_settings(folder)
    options = settings["options"] | ({"seat": settings["seat"]} if settings.get("seat") else {})
    # An empty cell means "not given", so None cannot be a column's value.
    shared = {
        name: value
        for name, value in options.items()
        if value is not None and len(str(value)) <= _LONGEST_COLUMN
    }
    if left := [name for name in options if name not in shared]:
        warnings.warn(
            f"Pass {', '.join(left)} to environment_factory: no column holds it.", stacklevel=2
        )

    def tasks() -> Iterator[Row]:
        for rows in _by_task(folder):
            if min_return is None:  # A task that the model forfeited is still one to learn.
                kept = (row for row in rows if row["status"] != "error")
            else:
                kept = (row for row in rows if _earned(row, min_return))
            if good := next(kept, None):
                yield {"prompt": good["prompt"], **shared, **good["options"]}

    # `datasets` takes the columns from the start of a file.
    columns = dict.fromkeys(name for task in tasks() for name in task)
    examples = (columns | task for task in tasks())
    return _write(examples, folder, out, f"No rollout in {folder} {_wanted(min_return)}.")


def _model_settings(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = read_header(folder)["settings"]
    if not settings.get("model"):
        raise InvalidRequest(f"A policy played in {folder}, so it holds no conversations.")
    return settings


def _tools_column(folder: Path) -> dict[str, Any]:
    settings = _model_settings(folder)
    if settings["model"]["images"]:
        raise InvalidRequest(f"The model in {folder} saw pictures, and this format holds text.")
    # As text, since Arrow would give every tool the parameters of all the others.
    return {"tools": json.dumps(settings["tools"])} if settings["tools"] else {}


def _by_task(folder: Path) -> Iterator[list[Row]]:
    groups = itertools.groupby(map(judged, read_rollouts(folder)), operator.itemgetter("task"))
    return (list(rows) for _, rows in groups)


def _is_play(row: Row) -> bool:
    return row["status"] != "error" and not row.get("forfeit")


def _earned(row: Row, min_return: float | None) -> bool:
    ended_well = row["status"] == "ok" and _is_play(row)
    return ended_well and (min_return is None or row["return"] >= min_return)


def _is_good(row: Row, min_return: float | None) -> bool:
    """Whether a model may learn to write it. From a cut reply, it would learn to stop there."""
    cut = any(is_cut(one.get("finish_reason")) for one in row.get("completions", ()))
    return _earned(row, min_return) and not cut


def _wanted(min_return: float | None) -> str:
    return "ended well" if min_return is None else f"has a return of {min_return:g} or more"


def _conversation(row: Row) -> list[Row]:
    """Return the messages up to the model's last, or none if a call's arguments are no object."""
    messages: list[Row] = []
    unanswered: collections.deque[str] = collections.deque()
    end = 0
    for message, completion in turns(row):
        content = message.get("content") or ""
        turn = {"role": message["role"], "content": content}
        if message["role"] == "assistant":
            turn["content"] = text_of(content)
            if reasoning := reasoning_of(message, completion):
                turn["reasoning_content"] = reasoning
            if message.get("tool_calls"):
                try:
                    turn["tool_calls"] = list(map(_call, message["tool_calls"]))
                except ValueError:
                    return []
                unanswered = collections.deque(c["function"]["name"] for c in turn["tool_calls"])
        elif message["role"] == "tool" and unanswered:
            # Results come in the order of their calls, whose ids an endpoint may repeat.
            turn |= {"name": unanswered.popleft(), "tool_call_id": message.get("tool_call_id")}
        messages.append(turn)
        end = end if completion is None else len(messages)
    return messages[:end]


def _call(call: Row) -> Row:
    """Chat templates take the arguments as a dict, and endpoints send text."""
    given = call["function"]["arguments"]
    arguments = given if isinstance(given, dict) else parse_arguments(given)
    function = {"name": call["function"]["name"], "arguments": arguments}
    return {"id": call.get("id"), "type": "function", "function": function}


def _said(messages: list[Row]) -> list[Any]:
    """Return a conversation without its ids, which differ where nothing else does."""
    return [
        (one["content"], one.get("reasoning_content"), [c["function"] for c in calls])
        for one in messages
        for calls in [one.get("tool_calls", ())]
    ]


def _pair(rows: list[Row], min_return: float | None) -> Row | None:
    played = [(row, _conversation(row)) for row in rows if _is_play(row)]
    ranked = sorted((one for one in played if one[1]), key=lambda one: one[0]["return"])
    for best, chosen in reversed(ranked):
        if not _is_good(best, min_return):
            continue
        opening = len(best["prompt"])
        for worst, rejected in ranked:
            if (
                worst["return"] < best["return"]
                and worst.get("seat") == best.get("seat")
                and rejected[:opening] == chosen[:opening]
                and _said(rejected) != _said(chosen)
            ):
                return {
                    "prompt": chosen[:opening],
                    "chosen": chosen[opening:],
                    "rejected": rejected[opening:],
                }
    return None


def _write(examples: Iterable[Row], folder: Path, out: Path, if_empty: str) -> int:
    check_output(out, [folder], "train.jsonl")
    count = 0
    with replacing(out) as file:
        for example in examples:
            print(json.dumps(example, ensure_ascii=False), file=file)
            count += 1
        if not count:
            raise InvalidRequest(if_empty)
    return count
