"""The parts that the report and the comparison share. All text that they are given stays text."""

from __future__ import annotations

import contextlib
import importlib.resources
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import Any

from openenv.adapters.endings import is_cut
from openenv.evaluation.folder import Row
from openenv.evaluation.summary import standing
from openenv.evaluation.transcripts import reasoning_of, text_of, turns

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PICTURE = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")
MARKS = {"passed": "●", "failed": "○", "forfeit": "⊘", "timeout": "◔", "error": "✕"}
_LONGEST_VALUE = 2000
_ENDS = {
    "stopped": "stopped at the limit of steps",
    "no_action": "stopped acting",
    "context_full": "outgrew the context",
    "forfeit": "kept being refused",
    "exception": "the environment raised",
}


def head(title: str, subtitle: str) -> str:
    """Open a page that runs no script and makes no request."""
    style = importlib.resources.files(__package__).joinpath("report.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style>"
        f'<h1>{escape(title)}</h1><p class="subtitle">{escape(subtitle)}</p>'
    )


def notice(text: str) -> str:
    """Return something that a reader of the figures has to know."""
    return f'<div class="card notice">{escape(text)}</div>'


def figure(name: str, value: str, remark: str, drawing: str = "") -> str:
    """Return a figure, with a line for each part of its remark. ``drawing`` is markup."""
    lines = "".join(f"<small>{escape(one)}</small>" for one in remark.split("; "))
    return f"<div>{escape(name)}<b>{escape(value)}</b>{drawing}{lines}</div>"


def block(text: object, kind: str = "") -> str:
    """Return text with its lines and indents."""
    # A browser drops a line end that comes first.
    shown = escape(str(text))
    return f'<pre class="{kind}">{shown[:1] if shown.startswith(chr(10)) else ""}{shown}</pre>'


def fields(values: Mapping[str, Any], longest: int | None = _LONGEST_VALUE) -> str:
    """Return names and values. Text, such as code, is shown as it is and not as JSON."""
    shown = []
    for name, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict) and "\\n" in text:
            inner = fields(value, longest)
        else:
            inner = block(text if len(text) <= (longest or len(text)) else f"{text[:longest]}…")
        kind = ' class="lines"' if "\n" in text else ""
        shown.append(f"<div{kind}><dt>{escape(name)}</dt><dd>{inner}</dd></div>")
    return f"<dl>{''.join(shown)}</dl>" if shown else ""


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under names such as ``model.request.temperature``."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat


def mark(kind: str) -> str:
    """Return the sign of a rollout's standing."""
    return f'<b class="{kind}" title="{kind}">{MARKS[kind]}</b>'


def marks(rows: Iterable[Row], threshold: float) -> str:
    """Return a sign for each rollout."""
    return f'<span class="marks">{" ".join(mark(standing(one, threshold)) for one in rows)}</span>'


def legend() -> str:
    """Return what the signs mean."""
    entries = " ".join(f"<span>{mark(kind)} {kind}</span>" for kind in MARKS)
    return f'<small class="legend">{entries}</small>'


def rollout(row: Row, threshold: float, is_open: bool = False) -> Iterator[str]:
    """Yield one rollout's outcome and transcript."""
    kind = standing(row, threshold)
    facts = [f"as {row['seat']}"] if row.get("seat") else []
    if kind in ("forfeit", "error"):
        facts.append(f"the {row['fault']}'s error" if "fault" in row else kind)
    if row["return"] is not None:
        facts.append(f"return {row['return']:g}")
    if "end" in row:
        facts.append(_ENDS.get(row["end"]) or str(row["end"]))
    counts = {
        "steps": row["steps"],
        "refused": row.get("refused_actions"),
        "cut": sum(is_cut(one.get("finish_reason")) for one in row.get("completions", ())),
        "forfeits by others": row.get("others_forfeits"),
        "tests timed out": sum(one.get("status") == "timeout" for one in row.get("tests", ())),
    }
    facts += (f"{name}: {count:,}" for name, count in counts.items() if count or name == "steps")
    yield (
        f'<details class="rollout"{" open" if is_open else ""}><summary>{mark(kind)} '
        f"Rollout {row['rollout']} <small>{escape(' · '.join(facts))}</small></summary>"
    )
    for message, completion in turns(row):
        yield _message(message, completion)
    if tests := row.get("tests"):
        ends = ((one.get("status"), one.get("reason")) for one in tests)
        names = (str(one.get("name")) for one in tests)
        said = (f"{status}: {reason}" if reason else status for status, reason in ends)
        yield fields(dict(zip(names, said, strict=True)), None)
    if "state" in row:
        yield fields({"last state": row["state"]}, None)
    yield f"{block(row['error'], 'error') if row.get('error') else ''}</details>"


def _object(text: object) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(value := json.loads(text) if isinstance(text, str) else text, dict):
            json.dumps(value, indent=0)  # It raises for one too deep to show.
            return value
    return None


def _observed(text: str) -> Iterator[str]:
    """Lay out an observation that is a line of JSON with several lines of text inside."""
    for piece in re.split(r'(?m)^(\{".*\\n.*\})$', text):
        if "\\n" in piece and (values := _object(piece)):
            yield fields(values, None)
        elif piece := piece.strip("\n"):
            yield block(piece)


def _message(message: Row, completion: Row | None) -> str:
    content, parts = message.get("content"), []
    if reasoning := reasoning_of(message, completion):
        parts.append(
            f'<details class="reasoning"{" open" if len(reasoning) < 600 else ""}>'
            f"<summary>reasoning</summary>{block(reasoning)}</details>"
        )
    if message["role"] == "assistant":
        parts += [block(text)] if (text := text_of(content)) else []
    else:
        for part in content if isinstance(content, list) else [{"text": content or ""}]:
            picture = part.get("image_url")
            if isinstance(picture, dict) and _PICTURE.fullmatch(str(picture.get("url"))):
                parts.append(f'<img alt="What the model was shown" src="{picture["url"]}">')
            else:
                parts += _observed(str(part.get("text", part)))
    for call in message.get("tool_calls") or ():
        given = call["function"]["arguments"]
        arguments = block(given) if (values := _object(given)) is None else fields(values, None)
        parts.append(
            f'<div class="call"><b>{escape(call["function"]["name"])}</b>{arguments}</div>'
        )
    cut = is_cut((completion or {}).get("finish_reason"))
    role = escape(message["role"]) + (' <b class="timeout">cut off</b>' if cut else "")
    kind = "message assistant" if message["role"] == "assistant" else "message"
    return f'<div class="{kind}"><div class="role">{role}</div>{"".join(parts)}</div>'
