"""The figures of an evaluation: the mean with its interval, pass@k, turns and tokens."""

from __future__ import annotations

import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from openenv.adapters.endings import is_cut
from openenv.evaluation.folder import Row

_AVERAGED = ("steps", "turns", "prompt_tokens", "completion_tokens", "score", "normalised_score")
#: Student's t at 97.5%, for the degrees of freedom at which the series below is poor.
_T_OF_FEW = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764}


@dataclasses.dataclass(slots=True)
class TaskScores:
    """One task's rollouts. An error has no return, and a forfeit may have none."""

    returns: list[float] = dataclasses.field(default_factory=list)
    #: Those that count for or against the player.
    scored: int = 0
    passed: int = 0
    forfeits: int = 0
    timeouts: int = 0
    errors: int = 0
    start: str | None = None
    starts_differ: bool = False
    #: An episode ended before the player could act.
    over_at_reset: bool = False


def standing(row: Row, threshold: float) -> str:
    """Return ``passed``, ``failed``, ``forfeit``, ``timeout`` or ``error``."""
    if row.get("forfeit"):
        return "forfeit"
    if row["status"] != "ok":
        return str(row["status"])
    return "passed" if row["return"] >= threshold else "failed"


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
        rows: The rollouts. Those that broke, or are missing, leave each figure a range.
        settings: The evaluation's header.
        threshold: The least return that passes. A timeout or a forfeit never does.
    """
    tasks: dict[int, TaskScores] = collections.defaultdict(TaskScores)
    values: dict[str, list[float]] = collections.defaultdict(list)
    ends: collections.Counter[str] = collections.Counter()
    errors: collections.Counter[str] = collections.Counter()
    faults: collections.Counter[str] = collections.Counter()
    declared: set[tuple[float | None, ...]] = set()
    ignored: set[str] = set()
    refused: list[int | None] = []
    cut = others_forfeits = 0
    seats: dict[str, list[float]] = collections.defaultdict(list)
    for row in rows:
        task, kind = tasks[row["task"]], standing(row, threshold)
        refused.append(row.get("refused_actions"))
        cut += sum(is_cut(one.get("finish_reason")) for one in row.get("completions", ()))
        ignored.update(row.get("ignored_columns", ()))
        if "bounds" in row:
            declared.add(tuple(row["bounds"]))
        if row["status"] == "error":
            task.errors += 1
            errors[row["error"]] += 1
            faults[row.get("fault", "unknown")] += 1
        if kind == "error":
            continue
        task.scored += 1
        task.passed += kind == "passed"
        task.forfeits += kind == "forfeit"
        task.timeouts += row["status"] == "timeout"
        if row["return"] is not None:
            task.returns.append(row["return"])
            if "seat" in row:
                seats[row["seat"]].append(row["return"])
        others_forfeits += bool(row.get("others_forfeits"))
        if row["status"] == "error":
            continue
        task.start = task.start or row["start"]
        task.starts_differ |= task.start != row["start"]
        task.over_at_reset |= row.get("steps") == 0 and row["end"] in ("terminated", "truncated")
        ends[row["end"]] += 1
        for name in _AVERAGED:
            if row.get(name) is not None:
                values[name].append(row[name])
    count, each = settings["tasks"]["count"], settings["rollouts"]
    played = list(tasks.values())
    groups = [task.returns for task in played if task.returns]
    returns = [value for group in groups for value in group]
    scored = sum(task.scored for task in played)
    bounds, unscored = widest_returns(declared, returns), count * each - scored
    summary = {
        "environment": settings["environment"],
        "player": settings["model"]["name"] if settings["model"] else settings["policy"],
        "tasks": count,
        "rollouts": len(refused),
        "planned_rollouts": count * each,
        "open_rollouts": unscored,
        "timeouts": sum(task.timeouts for task in played),
        "errors": errors.total(),
        "forfeits": sum(task.forfeits for task in played),
        "forfeits_left_out": scored - len(returns),
        "refused_actions": None if None in refused else sum(filter(None, refused)),
        "cut_replies": cut,
        "mean_return": statistics.fmean(returns) if returns else None,
        "mean_return_interval": _possible_interval(groups, bounds),
        "mean_return_range": _mean_range(returns, unscored, bounds) if unscored else None,
        "pass_threshold": threshold,
        "pass_at_k": _pass_rates(played, each),
        "pass_at_k_range": _pass_ranges(played, count, each) if unscored else None,
        **{f"mean_{name}": statistics.fmean(one) for name, one in values.items()},
        **{name: sum(one) for name, one in values.items() if name.endswith("_tokens")},
        "ends": dict(ends),
        "faults": dict(faults),
        "commonest_errors": dict(errors.most_common(5)),
        "ignored_columns": sorted(ignored),
        "tasks_with_different_starts": [key for key, one in tasks.items() if one.starts_differ],
    }
    over = sorted(key for key, one in tasks.items() if one.over_at_reset)
    if over and not seats:  # The others may fairly end a game before the player's turn.
        summary["tasks_over_at_reset"] = over
    if (others := settings.get("others")) is not None:
        summary |= {
            "others": others["name"] if isinstance(others, dict) else others,
            "others_forfeits": others_forfeits,
            "seats": {
                name: {"rollouts": len(own), "mean_return": statistics.fmean(own)}
                for name, own in sorted(seats.items())
            },
        }
    return summary, tasks


def widest_returns(
    declared: set[tuple[float | None, ...]], returns: list[float]
) -> tuple[float, float]:
    """Return the widest that any task declared, and wider still if a return lies outside."""
    declared = declared or {(None, None)}
    lows = [-math.inf if low is None else low for low, _ in declared]
    highs = [math.inf if high is None else high for _, high in declared]
    return min(lows + returns), max(highs + returns)


def _possible_interval(
    groups: Sequence[Sequence[float]], bounds: tuple[float, float]
) -> list[float] | None:
    if (interval := mean_interval(groups)) is None:
        return None
    (low, high), seen = interval, {value for group in groups for value in group}
    if len(seen) == 1:
        # Student's has no width. By Clopper and Pearson, this share could earn anything else.
        share = 1 - 0.025 ** (1 / (len(groups) if len(groups) > 1 else len(groups[0])))
        (value,) = seen
        ends = [value + share * (bound - value) for bound in bounds]
        return ends if all(map(math.isfinite, ends)) else None
    lowest, highest = bounds
    if seen == {0, 1}:  # A rate, unless the environment says otherwise.
        lowest = lowest if math.isfinite(lowest) else 0.0
        highest = highest if math.isfinite(highest) else 1.0
    return [max(low, lowest), min(high, highest)]


def _mean_range(
    returns: Sequence[float], unscored: int, bounds: tuple[float, float]
) -> list[float | None]:
    """Return the mean if every open rollout earned the least, and the most. None is unbounded."""
    means = ((math.fsum(returns) + unscored * one) / (len(returns) + unscored) for one in bounds)
    return [mean if math.isfinite(mean) else None for mean in means]


def _usual_ks(rollouts: int) -> list[int]:
    return [
        k
        for k in range(1, rollouts + 1)
        if k <= 10 or k == rollouts or k in (20, 50, 100) or k.bit_count() == 1
    ]


def _pass_rates(tasks: Sequence[TaskScores], rollouts: int) -> dict[str, float]:
    """Average each k over the tasks that have that many scored rollouts."""
    return {
        str(k): statistics.fmean(pass_at_k(one.scored, one.passed, k) for one in enough)
        for k in _usual_ks(rollouts)
        if (enough := [one for one in tasks if one.scored >= k])
    }


def _pass_ranges(tasks: Sequence[TaskScores], count: int, rollouts: int) -> dict[str, list[float]]:
    """Return each pass@k over all ``count`` tasks, if no open rollout passed and if all did."""
    ranges = {}
    for k in _usual_ks(rollouts):
        least = math.fsum(pass_at_k(rollouts, one.passed, k) for one in tasks)
        most = math.fsum(pass_at_k(rollouts, rollouts - t.scored + t.passed, k) for t in tasks)
        ranges[str(k)] = [least / count, (most + count - len(tasks)) / count]
    return ranges


def range_text(ends: Sequence[float | None], form: str) -> str:
    """Return a range in words. An end that is None is unbounded."""
    low, high = (None if one is None else format(one, form) for one in ends)
    if low and high:
        return f"{low} to {high}"
    return f"{low} or more" if low else f"{high} or less" if high else "unknown"


def _mean_figure(summary: Mapping[str, Any]) -> tuple[str, str, str]:
    mean, interval = summary["mean_return"], summary["mean_return_interval"]
    value = "none" if mean is None else f"{mean:,.4g}"
    remarks = [f"95% interval {interval[0]:,.4g} to {interval[1]:,.4g}"] if interval else []
    if mean is not None and (unscored := summary["open_rollouts"]):
        planned = summary["planned_rollouts"]
        remarks.insert(0, f"{value} without {unscored:,} of the {planned:,} rollouts")
        value = range_text(summary["mean_return_range"], ",.4g")
    if left_out := summary["forfeits_left_out"]:
        remarks.append(f"leaves out forfeits: {left_out:,}")
    return "mean return", value, "; ".join(remarks)


def _pass_figure(summary: Mapping[str, Any], k: str) -> tuple[str, str, str]:
    rate, remark = summary["pass_at_k"].get(k), f"return >= {summary['pass_threshold']:g}"
    low, high = (summary["pass_at_k_range"] or {}).get(k, (rate, rate))
    if low == high:
        return f"pass@{k}", f"{low:.1%}", remark
    known = "" if rate is None else f"; {rate:.1%} over the scored rollouts"
    return f"pass@{k}", f"{low:.1%} to {high:.1%}", remark + known


def _seat_figures(summary: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    if "others" not in summary:
        return []
    seats = [
        f"mean {one['mean_return']:,.4g} as {name} ({one['rollouts']:,})"
        for name, one in summary["seats"].items()
    ]
    shown = [("against", summary["others"], "; ".join(seats[:4] + ["..."] * (len(seats) > 4)))]
    if forfeits := summary["others_forfeits"]:
        shown.append(("others' forfeits", f"{forfeits:,}", "rollouts in which chance played on"))
    return shown


def figures(summary: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return the headline figures, each as its name, its value and a remark."""
    shown = [_mean_figure(summary)]
    ks = [*(summary["pass_at_k_range"] or summary["pass_at_k"])]
    shown += (_pass_figure(summary, k) for k in dict.fromkeys(ks[:1] + ks[-1:]))
    forfeits = summary["forfeits"]
    counted = "never pass" if summary["forfeits_left_out"] else "at the lowest return"
    shown.append(("forfeits", f"{forfeits:,}", counted if forfeits else ""))
    if summary["refused_actions"] is not None:
        shown.append(("refused actions", f"{summary['refused_actions']:,}", ""))
    if "mean_turns" in summary or summary["cut_replies"]:
        fix = "at the limit of tokens" if summary["cut_replies"] else ""
        shown.append(("cut replies", f"{summary['cut_replies']:,}", fix))
    shown += _seat_figures(summary)
    planned = f"of {summary['planned_rollouts']:,}; timeouts: {summary['timeouts']:,}"
    if full := summary["ends"].get("context_full"):
        planned += f"; full contexts: {full:,}"
    shown.append(("rollouts", f"{summary['rollouts']:,}", planned))
    faults = (f"the {who}'s: {n:,}" for who, n in summary["faults"].items() if who != "unknown")
    shown.append(("errors", f"{summary['errors']:,}", "; ".join(faults)))
    if "mean_normalised_score" in summary:
        whole = summary["ends"].get("terminated", 0) + summary["ends"].get("truncated", 0)
        some = f"over the {whole:,} whole games only" if whole < summary["planned_rollouts"] else ""
        shown.append(("normalised score", f"{summary['mean_normalised_score']:.1%}", some))
    name = "turns" if "mean_turns" in summary else "steps"
    if f"mean_{name}" in summary:
        shown.append((name, f"{summary[f'mean_{name}']:,.1f}", "a rollout"))
    if "completion_tokens" in summary:
        read = f"{summary.get('prompt_tokens', 0):,} read"
        shown.append(("tokens written", f"{summary['completion_tokens']:,}", read))
    return shown
