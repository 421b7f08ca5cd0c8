"""The figures of an evaluation: the mean with its interval, pass@k, turns and tokens."""

from __future__ import annotations

import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from openenv.evaluation.folder import Row

_AVERAGED = ("steps", "turns", "prompt_tokens", "completion_tokens", "score", "normalised_score")
#: Student's t at 97.5%, for the degrees of freedom at which the series below is poor.
_T_OF_FEW = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764}


@dataclasses.dataclass(slots=True)
class TaskScores:
    """One task's rollouts. An error has no return."""

    returns: list[float] = dataclasses.field(default_factory=list)
    passed: int = 0
    timeouts: int = 0
    errors: int = 0
    start: str | None = None
    starts_differ: bool = False


def pass_at_k(rollouts: int, passed: int, k: int) -> float:
    """Return the chance that ``k`` rollouts, drawn without replacement, hold one that passed.

    This is the unbiased estimator of Chen et al. (2021).
    """
    return 1 - math.comb(rollouts - passed, k) / math.comb(rollouts, k)


def _t_quantile(freedom: int) -> float:
    z = statistics.NormalDist().inv_cdf(0.975)
    terms = (  # Fisher's expansion, which is within 0.001 from 5 degrees up.
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    series = z + sum(term / freedom**power for power, term in enumerate(terms, 1))
    return _T_OF_FEW.get(freedom, series)


def mean_interval(groups: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """Return the 95% interval of the mean of all values, or None if there is only one.

    Rollouts of one task are alike, so the standard error is clustered by group. With one group,
    its values count as independent.
    """
    if len(groups) == 1:
        groups = [[value] for value in groups[0]]
    if len(groups) < 2:
        return None
    count = sum(map(len, groups))
    mean = math.fsum(map(math.fsum, groups)) / count
    spread = math.hypot(*(math.fsum(group) - mean * len(group) for group in groups))
    error = spread * math.sqrt(len(groups) / (len(groups) - 1)) / count
    margin = _t_quantile(len(groups) - 1) * error
    return mean - margin, mean + margin


def summarise(
    rows: Iterable[Row], settings: Mapping[str, Any], threshold: float
) -> tuple[dict[str, Any], dict[int, TaskScores]]:
    """Return what ``summary.json`` holds, and each task's scores.

    Args:
        rows: The rollouts. Those with the status ``error`` are counted, and are in no mean.
        settings: The evaluation's header.
        threshold: The least return that passes. A timeout never does.
    """
    tasks: dict[int, TaskScores] = collections.defaultdict(TaskScores)
    values: dict[str, list[float]] = collections.defaultdict(list)
    ends: collections.Counter[str] = collections.Counter()
    errors: collections.Counter[str] = collections.Counter()
    for row in rows:
        task = tasks[row["task"]]
        if row["status"] == "error":
            task.errors += 1
            errors[row["error"]] += 1
            continue
        task.returns.append(row["return"])
        task.passed += row["status"] == "ok" and row["return"] >= threshold
        task.timeouts += row["status"] == "timeout"
        task.start = task.start or row["start"]
        task.starts_differ |= task.start != row["start"]
        ends[row["end"]] += 1
        for name in _AVERAGED:
            if row.get(name) is not None:
                values[name].append(row[name])
    scored = [task for task in tasks.values() if task.returns]
    returns = [value for task in scored for value in task.returns]
    summary = {
        "environment": settings["environment"],
        "player": settings["model"]["name"] if settings["model"] else settings["policy"],
        "tasks": settings["tasks"]["count"],
        "rollouts": len(returns) + errors.total(),
        "planned_rollouts": settings["tasks"]["count"] * settings["rollouts"],
        "timeouts": sum(task.timeouts for task in scored),
        "errors": errors.total(),
        "mean_return": statistics.fmean(returns) if returns else None,
        "mean_return_interval": list(mean_interval([one.returns for one in scored]) or ()) or None,
        "pass_threshold": threshold,
        "pass_at_k": _pass_rates(scored, settings["rollouts"]),
        **{f"mean_{name}": statistics.fmean(one) for name, one in values.items()},
        **{name: sum(one) for name, one in values.items() if name.endswith("_tokens")},
        "ends": dict(ends),
        "commonest_errors": dict(errors.most_common(5)),
        "tasks_with_different_starts": [key for key, one in tasks.items() if one.starts_differ],
    }
    return summary, tasks


def _pass_rates(tasks: Sequence[TaskScores], rollouts: int) -> dict[str, float]:
    """Average each k over the tasks that have that many scored rollouts."""
    rates = {}
    for k in range(1, rollouts + 1):
        usual = k <= 10 or k == rollouts or k in (20, 50, 100) or k.bit_count() == 1
        if usual and (enough := [one for one in tasks if len(one.returns) >= k]):
            rates[str(k)] = statistics.fmean(
                pass_at_k(len(one.returns), one.passed, k) for one in enough
            )
    return rates


def figures(summary: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return the headline figures, each as its name, its value and a remark."""
    mean, interval = summary["mean_return"], summary["mean_return_interval"]
    spread = f"95% interval {interval[0]:,.4g} to {interval[1]:,.4g}" if interval else ""
    shown = [("mean return", "none" if mean is None else f"{mean:,.4g}", spread)]
    rates = summary["pass_at_k"]
    for k in dict.fromkeys([*rates][:1] + [*rates][-1:]):
        shown.append((f"pass@{k}", f"{rates[k]:.1%}", f"return >= {summary['pass_threshold']:g}"))
    planned = f"of {summary['planned_rollouts']:,}; timeouts: {summary['timeouts']:,}"
    shown.append(("rollouts", f"{summary['rollouts']:,}", planned))
    shown.append(("errors", f"{summary['errors']:,}", "in no mean" if summary["errors"] else ""))
    if "mean_normalised_score" in summary:
        shown.append(("normalised score", f"{summary['mean_normalised_score']:.1%}", ""))
    name = "turns" if "mean_turns" in summary else "steps"
    if f"mean_{name}" in summary:
        shown.append((name, f"{summary[f'mean_{name}']:,.1f}", "a rollout"))
    if "completion_tokens" in summary:
        read = f"{summary.get('prompt_tokens', 0):,} read"
        shown.append(("tokens written", f"{summary['completion_tokens']:,}", read))
    return shown
