"""A comparison as one page, like the report."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from openenv.evaluation import pages
from openenv.evaluation.comparing import Run
from openenv.evaluation.comparison_text import (
    Comparison,
    differences,
    headline,
    outcome,
    setting,
    side_by_side,
)
from openenv.evaluation.folder import Row

#: The tasks that differ most have their transcripts. Each run's report has all of its own.
_TASKS_IN_FULL = 200


def page_lines(result: Comparison, runs: Sequence[Run]) -> Iterator[str]:
    """Yield the page piece by piece."""
    labels = [run.label for run in runs]
    yield pages.head(
        f"{' and '.join([', '.join(labels[:-1]), labels[-1]])} on {runs[0].summary['environment']}",
        f"Differences are from {labels[0]}, paired by task.",
    )
    for one in result["comparisons"]:
        yield f'<h2 class="{one["verdict"]}">{escape(headline(one))}</h2><div class="figures">'
        plots = [_plot(one[k], one[f"{k}_interval"]) for k in ("difference", "pass_difference")]
        for figure, drawing in zip(differences(one), [*plots, _split(one)], strict=True):
            yield pages.figure(*figure, drawing)
        yield "</div>"
        yield from map(pages.notice, one["notes"])
    rows = {"player": [escape(run.summary["player"]) for run in runs]}
    for name, cells in side_by_side(result).items():
        rows[name] = [pages.figure("", *cell) for cell in cells]
    yield f"<h2>Side by side</h2>{_table(labels, rows.items())}"
    for run, one in zip(runs[1:], result["comparisons"], strict=True):
        yield from _tasks(one, (runs[0], run))
    if settings := result["different_settings"]:
        shown = {k: [pages.block(setting(one)[:2000]) for one in v] for k, v in settings.items()}
        yield f"<h2>Settings that differ</h2>{_table(labels, shown.items())}"
    yield "</html>"


def _plot(value: float | None, interval: Sequence[float] | None) -> str:
    """Draw a difference and its interval about a line at zero."""
    if value is None or interval is None:
        return ""
    reach = max(map(abs, interval)) or 1
    low, middle, high = (50 + 46 * one / reach for one in (interval[0], value, interval[1]))
    return (
        f'<div class="plot"><i style="left:{low:.1f}%;width:{high - low:.1f}%"></i>'
        f'<u style="left:{middle:.1f}%"></u></div>'
    )


def _split(one: Comparison) -> str:
    kinds = [kind for kind in ("worse", "equal", "better") if one[f"{kind}_tasks"]]
    parts = (f'<i class="{kind}" style="flex:{one[f"{kind}_tasks"]}"></i>' for kind in kinds)
    return f'<div class="split">{"".join(parts)}</div>'


def _table(labels: Sequence[str], rows: Iterable[tuple[str, list[str]]]) -> str:
    head = "".join(f"<th>{escape(label)}" for label in labels)
    body = "".join(f"<tr><th>{escape(name)}<td>{'<td>'.join(cells)}" for name, cells in rows)
    return f'<div class="card table"><table><thead><tr><td>{head}<tbody>{body}</table></div>'


def _tasks(one: Comparison, runs: Sequence[Run]) -> Iterator[str]:
    if not (tasks := one["different_tasks"]):
        return
    title = f"Tasks that differ, from {one['baseline']} to {one['run']}"
    yield f'<div class="heading"><h2>{escape(title)}</h2>{pages.legend()}</div>'
    threshold = runs[0].summary["pass_threshold"]
    played: list[dict[int, list[Row]]] = []
    for side, run in enumerate(runs):
        wanted = {task["tasks"][side] for task in tasks[:_TASKS_IN_FULL]}
        played.append(collections.defaultdict(list))
        for row in (row for row in run.rows() if row["task"] in wanted):
            played[side][row["task"]].append(row)
    for task in tasks:
        kind = "better" if task["better"] else "worse"
        sides = [played[side].get(number, []) for side, number in enumerate(task["tasks"])]
        yield (
            f'<details class="task"><summary><span class="name">{escape(task["name"])}</span>'
            f"<span>{outcome(task, 0)} → {outcome(task, 1)}</span>"
            f'<span class="{kind}">{kind}</span></summary>'
        )
        if not sides[0]:
            yield "<p><small>Its transcripts are in each run's report.</small></p></details>"
            continue
        yield f'{pages.fields(sides[0][0]["options"])}<div class="sides">'
        for run, rows in zip(runs, sides, strict=True):
            yield f"<div><h3>{escape(run.label)} {pages.marks(rows, threshold)}</h3>"
            for row in rows:
                yield from pages.rollout(row, threshold, is_open=len(rows) == 1)
            yield "</div>"
        yield "</div></details>"
