"""Writes ``report.html``: one page with no script and no request, in which all text stays text."""

from __future__ import annotations

import collections
import importlib.resources
import itertools
import json
import operator
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from openenv.evaluation.folder import Row
from openenv.evaluation.summary import TaskScores, figures, standing

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PICTURE = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")
_BARS = 20
_MARKS = {"passed": "●", "failed": "○", "forfeit": "⊘", "timeout": "◔", "error": "✕"}


def report_lines(
    summary: Mapping[str, Any],
    settings: Mapping[str, Any],
    tasks: Mapping[int, TaskScores],
    rows: Iterable[Row],
) -> Iterator[str]:
    """Yield the page piece by piece. ``rows`` come in the order of their tasks."""
    title = escape(f"{summary['player']} on {summary['environment']}")
    style = importlib.resources.files(__package__).joinpath("report.css").read_text("utf-8")
    yield (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{title}</title><style>{style}</style><h1>{title}</h1><div class="figures">'
    )
    for name, value, remark in figures(summary):
        yield f"<div>{name}<b>{value}</b><small>{escape(remark)}</small></div>"
    yield "</div>"
    for message, count in summary["commonest_errors"].items():
        yield f'<div class="card notice">{count:,} of the errors: {escape(message)}</div>'
    if unlike := summary["tasks_with_different_starts"]:
        yield f'<div class="card notice">Tasks whose rollouts began unalike: {len(unlike):,}</div>'
    if returns := [value for task in tasks.values() for value in task.returns]:
        yield f'<h2>Returns</h2><div class="card histogram">{"".join(_bars(returns))}</div>'
    legend = " &nbsp; ".join(f"{_mark(kind)} {kind}" for kind in _MARKS)
    yield f"<h2>Tasks &nbsp; <small>{legend}</small></h2>"
    for number, group in itertools.groupby(rows, operator.itemgetter("task")):
        yield from _task(number, tasks[number], list(group), summary["pass_threshold"])
    shown = _text(json.dumps(_shortened(settings), indent=2, ensure_ascii=False))
    yield f'<h2>Settings</h2><details class="card"><summary>Show</summary>{shown}</details></html>'


def _text(text: object, kind: str = "") -> str:
    return f'<pre class="{kind}">{escape(str(text))}</pre>'


def _shortened(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _shortened(one) for key, one in value.items()}
    return f"{value[:2000]}…" if isinstance(value, str) and len(value) > 2000 else value


def _bars(returns: Sequence[float]) -> Iterator[str]:
    """Draw a bar for each return where there are few, and otherwise equal bins."""
    counts = collections.Counter(float(f"{value:.6g}") for value in returns)
    if len(counts) <= _BARS:
        bars = [(f"{value:g}", count) for value, count in sorted(counts.items())]
    else:
        heights, edges = np.histogram(returns, _BARS)
        bars = [(f"≥{edge:.3g}", count) for edge, count in zip(edges, heights, strict=False)]
    tallest = max(count for _, count in bars)
    for label, count in bars:
        bar = f'<i style="height:{70 * count / tallest:.1f}%"></i>'
        yield f"<div><small>{count:,}</small>{bar}<small>{label}</small></div>"


def _mark(kind: str) -> str:
    return f'<b class="{kind}" title="{kind}">{_MARKS[kind]}</b>'


def _task(number: int, scores: TaskScores, rows: list[Row], threshold: float) -> Iterator[str]:
    mean = f"{statistics.fmean(scores.returns):,.4g}" if scores.returns else "none"
    marks = " ".join(_mark(standing(row, threshold)) for row in rows)
    yield (
        f'<details class="task"><summary><span>Task {number}</span><span>mean {mean}</span>'
        f"<span>{scores.passed} of {scores.scored} passed</span> {marks}</summary>"
    )
    yield _text(json.dumps(_shortened(rows[0]["options"]), ensure_ascii=False))
    for row in rows:
        facts = [] if row["return"] is None else [f"return {row['return']:g}"]
        facts.append(row.get("end", "error"))
        facts.append(f"steps: {row['steps']}")
        yield (
            f'<details class="rollout"><summary>{_mark(standing(row, threshold))} '
            f"Rollout {row['rollout']} &nbsp; {escape(', '.join(facts))}</summary>"
        )
        completions = iter(row.get("completions", ()))
        own = len(row.get("prompt", ()))
        for index, message in enumerate(row.get("messages", ())):
            played = index >= own and message["role"] == "assistant"
            yield _message(message, next(completions, {}) if played else {})
        if "state" in row:
            yield _text(json.dumps(row["state"], ensure_ascii=False))
        yield f"{_text(row['error'], 'error') if row.get('error') else ''}</details>"
    yield "</details>"


def _message(message: Row, completion: Row) -> str:
    content = message.get("content") or []
    parts = [_text(completion["reasoning"], "reasoning")] if "reasoning" in completion else []
    given: list[Row] = [{"text": content}] if isinstance(content, str) else content
    for part in given:
        url = part.get("image_url", {}).get("url", "")
        picture = f'<img alt="What the model was shown" src="{url}">'
        parts.append(picture if _PICTURE.fullmatch(url) else _text(part.get("text", part)))
    for call in message.get("tool_calls", ()):
        parts.append(_text(f"{call['function']['name']}({call['function']['arguments']})"))
    role = escape(message["role"])
    cut = ", cut off at the limit of tokens" if completion.get("finish_reason") == "length" else ""
    kind = "message assistant" if role == "assistant" else "message"
    return f'<div class="{kind}"><div class="role">{role}{cut}</div>{"".join(parts)}</div>'
