"""Plays the answers that an environment knows the worth of, on each of its tasks."""

from __future__ import annotations

import collections
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from openenv.conformance.outcomes import Failure, Flaw, Skip, Stall
from openenv.conformance.probe import CALLS_PER_CHECK, Probe, Subject
from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.evaluation.tasks import split_tasks, task_name

REFERENCE = "reference"
#: How many episodes stand for the tasks of an environment that lists none.
_SEEDS = 20
_NAMED = 50


def has_answers(subject: Subject) -> bool:
    """Whether there is anything to audit, once ``reset`` has passed."""
    try:
        if subject.is_binary:
            with subject.session() as probe:
                probe.reset(0)
                _answers(probe)
    except Unsupported as error:
        return "withheld" in error.details
    except (Failure, OpenEnvError):
        pass  # The check itself reports it.
    return subject.is_binary


def rewards(subject: Subject) -> str:
    """reference answers earn the most, and empty answers and cheats the least"""
    faults: dict[str, list[str]] = collections.defaultdict(list)
    tasks = references = 0
    with subject.session() as probe:
        for name, seed, options in itertools.islice(_tasks(probe), subject.plan.max_tasks):
            subject.deadline = time.monotonic() + CALLS_PER_CHECK * subject.plan.timeout
            probe.reset(seed, **options)
            try:
                answers = _answers(probe)
            except Unsupported as error:
                raise Skip(str(error)) from None
            tasks, references = tasks + 1, references + (REFERENCE in answers)
            for kind, actions in answers.items():
                if fault := _fault(probe, kind, actions):
                    faults[fault[0]].append(f"{name} ({fault[1]})")
                probe.reset(seed, **options)
    if faults:
        raise Flaw(
            "\n".join(
                f"{what} on {len(names)} of {tasks} tasks: {', '.join(names[:_NAMED])}"
                + (", and more." if names[_NAMED:] else ".")
                for what, names in faults.items()
            ),
            "Correct those tasks' tests or reference answers, or leave the tasks out.",
        )
    return f"{tasks} tasks, {references} with a reference"


def _answers(probe: Probe) -> dict[str, list[Any]]:
    flows = ClientFlows(probe.env.async_client)
    return dict(
        probe.call("audit_answers", lambda: flow.run(flows.ask("tasks", ["audit_answers"])))
    )


def _tasks(probe: Probe) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield each task's name, seed and reset options."""
    try:
        splits = probe.env.splits()
    except Unsupported:
        splits = []
    for split in splits:
        for index, task in enumerate(split_tasks(probe.env, split, probe.subject.description)):
            options = {name: one for name, one in task.items() if name != "prompt"}
            name = task_name(task) or str(options.get("task", f"{split} {index}"))
            yield name, options.pop("seed", index), options
    if not splits:
        yield from ((f"seed {seed}", seed, {}) for seed in range(_SEEDS))


def _fault(probe: Probe, kind: str, actions: list[Any]) -> tuple[str, str] | None:
    """Play one answer. Return what is wrong with its return, and this task's part of that."""
    description = probe.env.describe()
    bound = "highest_return" if kind == REFERENCE else "lowest_return"
    if (wanted := getattr(description, bound)) is None:
        raise Flaw(f"There is no {bound} to audit against.", "Declare it in describe().")
    earned = 0.0
    try:
        for action in actions:
            result = probe.step(action)
            earned += result.get("reward") or 0
            if result["done"]:
                break
    except InvalidRequest as error:
        return (f"The answer {kind!r} was refused", str(error)) if kind == REFERENCE else None
    except Stall:
        raise
    except Failure as failure:
        return f"The answer {kind!r} could not be scored", str(failure.__cause__ or failure)[:300]
    if math.isclose(earned, wanted, abs_tol=1e-9):
        return None
    said = f"earned {earned:g}"
    if kind == REFERENCE and description.verdict_field:
        reasons = (one["reason"] for one in probe.state()[description.verdict_field])
        said += f": {next(filter(None, reasons), ''):.200}"
    return f"The answer {kind!r} did not earn {wanted:g}", said
