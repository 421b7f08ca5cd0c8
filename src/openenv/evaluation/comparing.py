"""``compare``: evaluations side by side, with their differences paired by task."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import json
import math
import operator
import os
import statistics
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from openenv.errors import InvalidRequest
from openenv.evaluation import folder
from openenv.evaluation.code import code_changes
from openenv.evaluation.pages import flattened
from openenv.evaluation.summary import TaskScores, mean_interval, summarise, widest_returns
from openenv.evaluation.transcripts import judged

#: With no spread among fewer tasks, even a sign test cannot tell a difference from chance.
_FEWEST_ALIKE = 6


@dataclasses.dataclass(frozen=True)
class _Task:
    number: int
    name: str | None
    seed: str
    #: Digests of its other reset options, and of its own prompt if a model played it.
    options: int
    has_options: bool
    prompt: int | None
    scores: TaskScores


class Run:
    """One evaluation's figures, made anew from its rows."""

    def __init__(self, path: Path, threshold: float) -> None:
        self.path, self.label = path, str(path)
        header = folder.read_header(path)
        self.settings, self.code = header["settings"], header.get("code", {})
        self.summary, scores = summarise(self.rows(), self.settings, threshold)
        self.tasks: list[_Task] = []
        #: The rows of version 1 that today's rules do not score as play.
        self.rejudged = 0
        self.bounds: set[tuple[float | None, ...]] = set()
        stored = itertools.groupby(folder.read_rollouts(path), operator.itemgetter("task"))
        for number, group in stored:
            rows = list(group)
            self.rejudged += sum(judged(one) is not one for one in rows)
            self.bounds.update(tuple(one["bounds"]) for one in rows if "bounds" in one)
            row = next((one for one in rows if one["status"] != "error"), rows[0])
            self.tasks.append(_task(row, scores[number]))

    def rows(self) -> Iterator[folder.Row]:
        """Yield its rollouts."""
        return map(judged, folder.read_rollouts(self.path))


def _task(row: folder.Row, scores: TaskScores) -> _Task:
    options = dict(row["options"])
    seed = str(options.pop("seed", None))
    own = [one["content"] for one in row.get("prompt", ()) if one["role"] != "system"]
    prompt = hash(json.dumps(own)) if "prompt" in row else None
    digest = hash(json.dumps(options, sort_keys=True))
    return _Task(row["task"], row.get("name"), seed, digest, bool(options), prompt, scores)


def open_runs(
    directories: Sequence[str | os.PathLike[str]], threshold: float | None = None
) -> list[Run]:
    """Read evaluations of one environment, or raise ``InvalidRequest``."""
    if isinstance(directories, str) or len(directories) < 2:
        raise InvalidRequest("A comparison needs the folders of two evaluations or more.")
    paths = [Path(one).expanduser() for one in directories]
    if threshold is None:
        threshold = 1.0
        with contextlib.suppress(OSError, ValueError, KeyError):  # A killed run has no summary.
            threshold = json.loads((paths[0] / folder.SUMMARY_NAME).read_bytes())["pass_threshold"]
    first, *others = runs = [Run(path, threshold) for path in paths]
    for run in others:
        if (theirs := run.summary["environment"]) != first.summary["environment"]:
            raise InvalidRequest(
                f"{first.path} played {first.summary['environment']} and {run.path} played "
                f"{theirs}, so their returns cannot be compared."
            )
    if len({path.resolve().name for path in paths}) == len(paths):
        for run in runs:
            run.label = run.path.resolve().name
    return runs


def compare(
    directories: Sequence[str | os.PathLike[str]], *, pass_threshold: float | None = None
) -> dict[str, Any]:
    """Compare each later evaluation with the first, task by task.

    Args:
        directories: The folders of two or more evaluations of one environment.
        pass_threshold: The least return that passes. The default is the first evaluation's.

    Returns:
        ``runs``, with each one's summary, and ``comparisons``, with one for each later run. The
        fields of the first comparison, such as ``difference``, are also at the top.

    Raises:
        InvalidRequest: A folder holds no evaluation, or the runs have no task in common.
    """
    return compare_runs(open_runs(directories, pass_threshold))


def compare_runs(runs: Sequence[Run]) -> dict[str, Any]:
    """Return what ``compare`` does."""
    comparisons = [_comparison(runs[0], run) for run in runs[1:]]
    settings = [flattened(run.settings) for run in runs]
    names = dict.fromkeys(name for one in settings for name in one if name != "tools")
    values = {name: [one.get(name) for one in settings] for name in names}
    return {
        **comparisons[0],
        "runs": [{"run": run.label, "folder": str(run.path), **run.summary} for run in runs],
        "comparisons": comparisons,
        "different_settings": {k: v for k, v in values.items() if v.count(v[0]) != len(v)},
    }


def _pairs(first: Run, second: Run) -> list[tuple[_Task, _Task]]:
    """Pair tasks by name, or by their place in the same list, or else by their reset options."""
    key: Callable[[_Task], Hashable] = operator.attrgetter("options", "seed")
    same_list = first.settings["tasks"] == second.settings["tasks"]
    same_seeds = first.settings["seed"] == second.settings["seed"]
    names = [[task.name for task in run.tasks] for run in (first, second)]
    if all(None not in one and len(set(one)) == len(one) for one in names):
        key = operator.attrgetter("name")
    elif same_list and (same_seeds or any(task.has_options for task in first.tasks)):
        key = operator.attrgetter("number")
    waiting: dict[Hashable, collections.deque[_Task]] = collections.defaultdict(collections.deque)
    for task in second.tasks:
        waiting[key(task)].append(task)
    pairs = [(task, waiting[key(task)].popleft()) for task in first.tasks if waiting[key(task)]]
    if not pairs:
        raise InvalidRequest(
            f"{first.path} and {second.path} have played no task in common. Evaluate both with "
            "the same tasks and --seed, or name each task in a task_id column."
        )
    return pairs


def _mean(task: _Task) -> float | None:
    return statistics.fmean(task.scores.returns) if task.scores.returns else None


def _left_out(task: _Task) -> int:
    """Return how many of its forfeits have no return."""
    return task.scores.scored - len(task.scores.returns)


def _lead(before: _Task, after: _Task) -> float:
    """Return by how much ``after`` did better. A forfeit with no return is below any play."""
    shares = [_left_out(one) / one.scores.scored for one in (before, after)]
    if shares[0] != shares[1]:
        return math.copysign(math.inf, shares[0] - shares[1])
    old, new = _mean(before) or 0.0, _mean(after) or 0.0
    if math.isclose(old, new, abs_tol=1e-12):  # At the lowest return, playing still wins.
        shares = [one.scores.forfeits / one.scores.scored for one in (before, after)]
        return math.ulp(0) * ((shares[0] > shares[1]) - (shares[0] < shares[1]))
    return new - old


def _bounds(runs: Sequence[Run]) -> tuple[float, float]:
    """Return the widest returns that were declared or seen."""
    seen = [value for run in runs for task in run.tasks for value in task.scores.returns]
    return widest_returns(set().union(*(run.bounds for run in runs)), seen)


def _interval(differences: Sequence[float], widest: float) -> list[float] | None:
    """Return Student's 95% interval over the tasks, within what is possible."""
    if len(differences) < 2 or (found := mean_interval([[one] for one in differences])) is None:
        return None
    return [max(found[0], -widest), min(found[1], widest)]


def _range(
    pairs: Sequence[tuple[_Task, _Task]], runs: Sequence[Run], bounds: tuple[float, float]
) -> list[float | None] | None:
    """Return the least and the most that the difference may be once every rollout has a score."""

    def mean_if(task: _Task, run: Run, value: float) -> float:
        unscored = run.settings["rollouts"] - task.scores.scored
        return statistics.fmean([*task.scores.returns, *[value] * unscored] or [math.nan])

    first, second = runs
    if all(
        t.scores.scored == r.settings["rollouts"]
        for p in pairs
        for t, r in zip(p, runs, strict=True)
    ):
        return None
    ends: list[float | None] = []
    for theirs, ours in (bounds[::-1], bounds):
        each = [mean_if(new, second, ours) - mean_if(old, first, theirs) for old, new in pairs]
        each = [one for one in each if not math.isnan(one)] or [math.nan]
        ends.append(mean if math.isfinite(mean := statistics.fmean(each)) else None)
    return ends


def _pass_range(pairs: Sequence[tuple[_Task, _Task]], runs: Sequence[Run]) -> list[float]:
    """Return the same for pass@1."""

    def rates(side: int) -> tuple[float, float]:
        planned = len(pairs) * runs[side].settings["rollouts"]
        passed = sum(pair[side].scores.passed for pair in pairs)
        unscored = planned - sum(pair[side].scores.scored for pair in pairs)
        return passed / planned, (passed + unscored) / planned

    old, new = rates(0), rates(1)
    return [new[0] - old[1], new[1] - old[0]]


def _comparison(first: Run, second: Run) -> dict[str, Any]:
    shared = _pairs(first, second)
    scored = [pair for pair in shared if all(task.scores.scored for task in pair)]
    means = [(_mean(old), _mean(new)) for old, new in scored]
    differences = [new - old for old, new in means if old is not None and new is not None]
    rates = [
        b.scores.passed / b.scores.scored - a.scores.passed / a.scores.scored for a, b in scored
    ]
    bounds = _bounds((first, second))
    widest = bounds[1] - bounds[0]
    if {value for pair in scored for task in pair for value in task.scores.returns} == {0, 1}:
        widest = widest if math.isfinite(widest) else 1.0  # A rate, as in a summary.
    leads = sorted(((_lead(*pair), pair) for pair in scored), key=lambda one: -abs(one[0]))
    ends = _range(shared, (first, second), bounds)
    result = {
        "baseline": first.label,
        "run": second.label,
        "paired_tasks": len(differences),
        "difference": statistics.fmean(differences) if differences else None,
        "difference_interval": _interval(differences, widest),
        "difference_range": ends,
        "pass_difference": statistics.fmean(rates) if rates else None,
        "pass_difference_interval": _interval(rates, 1.0),
        "pass_difference_range": ends and _pass_range(shared, (first, second)),
        "forfeits_left_out": sum(_left_out(task) for pair in scored for task in pair),
        "better_tasks": sum(lead > 0 for lead, _ in leads),
        "worse_tasks": sum(lead < 0 for lead, _ in leads),
        "equal_tasks": sum(lead == 0 for lead, _ in leads),
        "notes": list(_notes(first, second, shared, len(scored))),
        "different_tasks": [
            {
                "name": old.name or new.name or f"Task {old.number}",
                "tasks": [old.number, new.number],
                "mean_returns": [_mean(old), _mean(new)],
                "forfeits": [old.scores.forfeits, new.scores.forfeits],
                "better": lead > 0,
            }
            for lead, (old, new) in leads
            if lead
        ],
    }
    return {"verdict": _verdict(result), **result}


def _verdict(result: Mapping[str, Any]) -> str:
    """Name a winner only if neither chance nor a rollout without a return could undo that."""
    interval, difference = result["difference_interval"], result["difference"]
    if interval is None or result["forfeits_left_out"]:
        return "unclear"
    if math.isclose(*interval) and result["paired_tasks"] < _FEWEST_ALIKE:
        return "unclear"
    # The interval must hold its side of zero wherever the errors may move the difference.
    least, most = result["difference_range"] or (difference, difference)
    if least is not None and interval[0] + min(least - difference, 0) > 0:
        return "better"
    if most is not None and interval[1] + max(most - difference, 0) < 0:
        return "worse"
    return "unclear"


def _notes(
    first: Run, second: Run, shared: Sequence[tuple[_Task, _Task]], scored: int
) -> Iterator[str]:
    for run in (first, second):
        if alone := run.summary["tasks"] - len(shared):
            yield f"Tasks of {run.label} left out, as not both have played them: {alone:,}."
        if run.rejudged:
            yield (
                f"Rollouts of {run.label} that an earlier release scored, and that count here as "
                f"forfeits or the endpoint's failures: {run.rejudged:,}."
            )
    if broken := len(shared) - scored:
        yield f"Tasks left out, as one run has only errors on them: {broken:,}."
    if other := sum(old.options != new.options for old, new in shared):
        yield f"Paired tasks whose reset options differ: {other:,}."
    if other := sum(len({old.prompt, new.prompt} - {None}) > 1 for old, new in shared):
        yield f"Paired tasks whose prompts differ: {other:,}."
    if first.summary.get("others") != second.summary.get("others"):
        yield "The two runs had different opponents."
    if first.settings.get("seat") != second.settings.get("seat"):
        yield "The two runs had different seats."
    theirs = {role: one for role, one in second.code.items() if role == "environment"}
    if changes := list(code_changes(first.code, theirs)):
        yield f"Between the two runs, {'; '.join(changes[:3])}."
