"""Writes ``report.html``: one page with no script and no request, in which all text stays text."""

from __future__ import annotations

import collections
import itertools
import math
import operator
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from openenv.evaluation import pages
from openenv.evaluation.folder import Row
from openenv.evaluation.summary import TaskScores, figures
from openenv.evaluation.tasks import NAME_COLUMNS

_BARS = 12


def report_lines(
    summary: Mapping[str, Any],
    settings: Mapping[str, Any],
    tasks: Mapping[int, TaskScores],
    rows: Iterable[Row],
) -> Iterator[str]:
    """Yield the page piece by piece. ``rows`` come in the order of their tasks."""
    plan = [f"tasks: {summary['tasks']:,}", f"rollouts of each: {settings['rollouts']:,}"]
    if others := settings.get("others"):
        plan.append(f"against {others['name'] if isinstance(others, dict) else others}")
    yield pages.head(f"{summary['player']} on {summary['environment']}", " · ".join(plan))
    yield '<div class="figures">'
    yield from itertools.starmap(pages.figure, figures(summary))
    yield "</div>"
    yield from map(pages.notice, _notices(summary))
    returns = [value for task in tasks.values() for value in task.returns]
    if bars := "".join(_bars(returns, summary)):
        yield f'<h2>Returns</h2><div class="card histogram">{bars}</div>'
    yield f'<section><div class="heading"><h2>Tasks</h2>{pages.legend()}{_filters(tasks)}</div>'
    for number, group in itertools.groupby(rows, operator.itemgetter("task")):
        yield from _task(number, tasks[number], list(group), summary["pass_threshold"])
    shown = pages.fields(pages.flattened(settings))
    yield f'</section><details class="card settings"><summary>Settings</summary>{shown}</details>'
    yield "</html>"


def _notices(summary: Mapping[str, Any]) -> Iterator[str]:
    if unplayed := summary["planned_rollouts"] - summary["rollouts"]:
        yield f"Rollouts not yet played: {unplayed:,}. The same command plays them."
    for message, count in summary["commonest_errors"].items():
        yield f"{count:,} of the errors: {message}"
    if ignored := [one for one in summary["ignored_columns"] if one not in NAME_COLUMNS]:
        yield f"Columns that the environment did not take: {', '.join(ignored)}"
    if unlike := summary["tasks_with_different_starts"]:
        yield f"Tasks whose rollouts began unalike: {len(unlike):,}"
    if over := summary.get("tasks_over_at_reset"):
        yield f"Tasks that ended before the player could act: {len(over):,}"


def _bars(returns: Sequence[float], summary: Mapping[str, Any]) -> Iterator[str]:
    """Draw a bar for each return where there are few, and otherwise bins with round edges."""
    counts = collections.Counter(float(f"{value:.6g}") for value in returns)
    if len(counts) <= _BARS:
        bars = [(f"{value:g}", count, "") for value, count in sorted(counts.items())]
    else:
        least = (max(returns) - min(returns)) / _BARS
        unit = 10 ** math.floor(math.log10(least))
        width = next(unit * times for times in (1, 2, 5, 10) if unit * times >= least)
        bins = collections.Counter(math.floor(round(value / width, 9)) for value in returns)
        bars = [(f"≥{n * width:,.6g}", bins[n], "") for n in range(min(bins), max(bins) + 1)]
    if left_out := summary["forfeits_left_out"]:
        bars.insert(0, ("forfeit", left_out, "forfeit"))
    if unscored := summary["open_rollouts"]:
        bars.append(("no score", unscored, "error"))
    tallest = max((count for _, count, _ in bars), default=1)
    for label, count, kind in bars:
        bar = f'<i class="{kind}" style="height:{70 * count / tallest:.1f}%"></i>'
        yield f"<div><small>{count:,}</small>{bar}<small>{label}</small></div>"


def _groups(scores: TaskScores) -> list[str]:
    """Return the filters that show a task."""
    holds = {
        "all": True,
        "missed": scores.passed < scores.scored,
        "forfeits": scores.forfeits,
        "errors": scores.errors or scores.timeouts,
    }
    return [name for name, held in holds.items() if held]


def _filters(tasks: Mapping[int, TaskScores]) -> str:
    counts = collections.Counter(name for task in tasks.values() for name in _groups(task))
    labels = {"all": "All", "missed": "Not passed", "forfeits": "Forfeits", "errors": "Broken"}
    choices = [
        f'<label><input type="radio" name="show" id="{name}"{" checked" * (name == "all")}>'
        f"{label} <small>{counts[name]:,}</small></label>"
        for name, label in labels.items()
        if counts[name] and (name == "all" or counts[name] < counts["all"])
    ]
    return f'<div class="filters">{"".join(choices)}</div>' if len(choices) > 1 else ""


def _task(number: int, scores: TaskScores, rows: list[Row], threshold: float) -> Iterator[str]:
    mean = f"mean {statistics.fmean(scores.returns):,.4g}" if scores.returns else "no mean"
    name = rows[0].get("name") or f"Task {number}"
    yield (
        f'<details class="task {" ".join(_groups(scores))}"><summary>'
        f'<span class="name">{escape(name)}</span>{pages.marks(rows, threshold)}'
        f"<span>{mean}</span><span>{scores.passed} of {len(rows)} passed</span></summary>"
    )
    yield pages.fields(rows[0]["options"])
    for row in rows:
        yield from pages.rollout(row, threshold, is_open=len(rows) == 1)
    yield "</details>"
