"""Checks that forks and snapshots share nothing with the session that they were copied from."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from openenv.conformance.export_check import EXPORT_ALL
from openenv.conformance.outcomes import Failure, Skip
from openenv.conformance.probe import Probe, Result, Subject, Trajectory
from openenv.conformance.trajectories import branch, compare, play_through
from openenv.errors import CapacityReached, Unsupported

_SHARE_NOTHING = (
    "Keep an episode's files in openenv.sandbox.workspace(). Release anything else that a copied "
    "process cannot share in before_fork, and reopen it in after_fork."
)


def _halfway(probe: Probe, trajectory: Trajectory) -> tuple[int, Result]:
    """Play the first half of the trajectory. Return its number of steps, and its last result."""
    taken = len(trajectory.actions) // 2
    result = probe.reset(trajectory.seed)
    compare(trajectory, 0, result, _SHARE_NOTHING)
    return taken, play_through(probe, trajectory, 0, _SHARE_NOTHING, taken) or result


def _copy(probe: Probe, what: str, call: Callable[[], Any]) -> Any:
    try:
        return probe.call(what, call)
    except (Unsupported, CapacityReached) as error:
        raise Skip(str(error)) from None


@contextlib.contextmanager
def _after(event: str, fix: str = _SHARE_NOTHING) -> Iterator[None]:
    """Say what came before a failure in the block. A refusal there is one too."""
    try:
        yield
    except Unsupported as error:
        raise Failure(f"After {event}: {error}", fix) from None
    except Failure as failure:
        raise type(failure)(f"After {event}: {failure}", fix) from None


def _detail(other: Trajectory, trajectory: Trajectory) -> str | None:
    if other.fingerprints == trajectory.fingerprints:
        return "the other actions that were tried gave the same results"
    return None


def fork(subject: Subject) -> str | None:
    """a fork and its original play different actions, and neither affects the other"""
    trajectory = subject.trajectories[0]
    with subject.session() as original:
        taken, result = _halfway(original, trajectory)
        twin = _copy(original, "fork", original.env.fork)
        with contextlib.closing(twin), _after("a fork, in the copy"):
            other = branch(Probe(subject, twin), trajectory, taken, result)
        with _after("its fork played other actions and closed"):
            play_through(original, trajectory, taken, _SHARE_NOTHING)
    with subject.session() as original:
        _halfway(original, trajectory)
        with contextlib.closing(_copy(original, "fork", original.env.fork)) as twin:
            with _after("a fork, with the actions that an earlier copy played"):
                play_through(original, other, taken, _SHARE_NOTHING)
            original.env.close()
            with _after("its original played other actions and closed"):
                play_through(Probe(subject, twin), trajectory, taken, _SHARE_NOTHING)
    return _detail(other, trajectory)


def restore(subject: Subject) -> str | None:
    """a restore undoes other actions, as often as it is asked to"""
    trajectory = subject.trajectories[0]
    fix = EXPORT_ALL if subject.description.export == "direct" else _SHARE_NOTHING
    with subject.session() as probe:
        taken, result = _halfway(probe, trajectory)
        position = probe.position()
        handle = _copy(probe, "snapshot", probe.env.snapshot)
        with _after("a snapshot", fix):
            other = branch(probe, trajectory, taken, result)
        for future in (trajectory, other):
            with _after("a restore", fix):
                compare(trajectory, taken, probe.restore(handle), _SHARE_NOTHING)
                if (now := probe.position()) != position:
                    problem = f"episode_id and step_count are {now}, and not {position}."
                    raise Failure(problem, _SHARE_NOTHING)
                play_through(probe, future, taken, _SHARE_NOTHING)
    return _detail(other, trajectory)
