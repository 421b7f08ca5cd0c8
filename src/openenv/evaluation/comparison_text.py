"""A comparison in words, for a terminal and for its page."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from openenv.evaluation.summary import figures, range_text

Comparison = Mapping[str, Any]

_TASKS_LISTED = 20


def headline(one: Comparison) -> str:
    """Return the verdict as a sentence."""
    if one["verdict"] != "unclear":
        return f"{one['run']} is {one['verdict']} than {one['baseline']}"
    if one["forfeits_left_out"]:
        return f"Forfeits have no return, so {one['run']} and {one['baseline']} are not ranked"
    return f"No clear difference in return between {one['run']} and {one['baseline']}"


def differences(one: Comparison) -> list[tuple[str, str, str]]:
    """Return the paired figures, each as its name, its value and a remark."""
    mean, remark = _difference(one, "difference", "+,.4g")
    remark += f"; paired tasks: {one['paired_tasks']:,}"
    if left_out := one["forfeits_left_out"]:
        remark += f"; leaves out forfeits: {left_out:,}"
    return [
        ("mean return", mean, remark),
        ("pass@1", *_difference(one, "pass_difference", "+.1%")),
        (
            "tasks",
            f"{one['better_tasks']:,} better",
            f"{one['worse_tasks']:,} worse; {one['equal_tasks']:,} the same",
        ),
    ]


def _difference(one: Comparison, name: str, form: str) -> tuple[str, str]:
    """Return a difference, or the range that errors leave it, and a remark."""
    value = "none" if one[name] is None else format(one[name], form)
    if (interval := one[f"{name}_interval"]) is None:
        remark = "no interval"
    elif math.isclose(*interval, abs_tol=1e-12):
        remark = "the same on each task"
    else:
        remark = f"95% interval {range_text(interval, form)}"
    if (ends := one[f"{name}_range"]) is None:
        return value, remark
    return range_text(ends, form), f"{value} without the errors; {remark}"


def side_by_side(result: Comparison) -> dict[str, list[tuple[str, str]]]:
    """Return each headline figure's value and remark in each run."""
    shown = [{name: (value, note) for name, value, note in figures(run)} for run in result["runs"]]
    names: list[str] = []
    for run in shown:  # A figure that only a later run has keeps its place among the others.
        for before, name in zip([None, *run], run, strict=False):
            if name not in names:
                names.insert(0 if before is None else names.index(before) + 1, name)
    return {name: [run.get(name, ("", "")) for run in shown] for name in names}


def outcome(task: Comparison, side: int) -> str:
    """Return how one of the two runs did on a task on which they differ."""
    mean, forfeits = task["mean_returns"][side], task["forfeits"][side]
    if mean is None:
        return "forfeit"
    return f"{mean:,.4g}" + (f" (forfeits: {forfeits})" if forfeits else "")


def setting(value: Any) -> str:
    """Return a setting's value as text."""
    return value if isinstance(value, str) else "unset" if value is None else json.dumps(value)


def text_lines(result: Comparison) -> Iterator[str]:
    """Yield what ``openenv compare`` prints."""
    labels = [run["run"] for run in result["runs"]]
    rows = [["", *labels], ["player", *(run["player"] for run in result["runs"])]]
    rows += ([name, *(one for one, _ in cells)] for name, cells in side_by_side(result).items())
    if any(left_out := [run["forfeits_left_out"] for run in result["runs"]]):
        rows.insert(3, ["  forfeits left out of it", *(f"{count:,}" for count in left_out)])
    settings = result["different_settings"]
    # Beside a policy, every one of a model's settings would differ.
    hidden = ("policy", "model." if None in settings.get("model.name", ()) else "model.name")
    if shown := [[k, *map(setting, v)] for k, v in settings.items() if not k.startswith(hidden)]:
        rows += [[title, *[""] * len(labels)] for title in ("", "settings that differ")] + shown
    yield from _table(rows)
    for one in result["comparisons"]:
        yield from ("", f"{_printable(headline(one))}.")
        yield from (f"  {name:<12}{value:>10}  {note}" for name, value, note in differences(one))
        yield from (f"  {_printable(note)}" for note in one["notes"])
        if tasks := one["different_tasks"]:
            rows = [[task["name"], outcome(task, 0), outcome(task, 1)] for task in tasks]
            yield ""
            yield from _table([["task", one["baseline"], one["run"]], *rows[:_TASKS_LISTED]])
            if more := len(rows[_TASKS_LISTED:]):
                yield f"and {more:,} more, which --json and --out FILE.html list"


def _printable(text: str) -> str:
    """A task's or a model's name must not steer the terminal."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def _table(rows: list[list[str]]) -> Iterator[str]:
    cells = [
        [_printable(one if len(one) <= 40 else f"{one[:37]}...") for one in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        aligned = (one.rjust(width) for one, width in zip(values, widths[1:], strict=True))
        yield "   ".join([name.ljust(widths[0]), *aligned]).rstrip()
