"""Checks that trajectories are right: repeatable, apart from each other, and safe from errors."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from openenv.conformance.outcomes import Failure, Skip
from openenv.conformance.probe import Probe, Result, Subject, brief
from openenv.conformance.trajectories import continue_from, record, repeat
from openenv.errors import CapacityReached, EnvError, InvalidRequest

_UNKNOWN = "openenv_validate_unknown"
_USE_THE_SEED = (
    "Draw all randomness from a generator that reset seeds whenever seed is not None. Keep "
    "clocks, ids and the order of sets out of the observation, or put them in its metadata."
)
_CLEAR_AT_RESET = "Have reset seed again and clear all that an episode changes."
_SHARE_NOTHING = (
    "Give each session an environment of its own, and share no variable, file or port between them."
)
_REFUSE_FIRST = "Check the input before changing anything, the random generator included."


def _finish(calls: Iterator[Result]) -> None:
    for _ in calls:
        pass


def determinism(subject: Subject) -> None:
    """the same seed and actions give the same trajectory"""
    with subject.session() as probe:
        for trajectory in subject.trajectories:
            _finish(repeat(probe, trajectory, _USE_THE_SEED))
        # In another order, whatever one episode leaves to the next shows.
        for trajectory in reversed(subject.trajectories):
            _finish(repeat(probe, trajectory, _CLEAR_AT_RESET))
    subject.repeatable = True


def sessions(subject: Subject) -> None:
    """two sessions at once do not affect each other"""
    first, second = subject.trajectories[:2]
    with subject.session() as one, subject.session() as other:
        one.reset(first.seed)
        before = one.position()
        try:
            record(other, second.seed, lambda result: True)
        except CapacityReached:
            raise Skip("the server has no room for a second session") from None
        if (after := one.position()) != before:
            raise Failure(
                f"Another session moved this one's episode_id and step_count from {before} to "
                f"{after}.",
                _SHARE_NOTHING,
            )
        if subject.repeatable:
            turns = repeat(one, first, _SHARE_NOTHING), repeat(other, second, _SHARE_NOTHING)
            for _ in itertools.zip_longest(*turns):
                pass


def errors(subject: Subject) -> None:
    """a bad request gets an error, changes nothing and keeps the session"""
    trajectory = subject.trajectories[0]
    with subject.session() as probe:
        # Before a reset any answer will do, so long as the session outlives it.
        with _any_error():
            probe.step(trajectory.actions[0])
        if _try_illegal_action(probe, probe.reset(trajectory.seed)):
            probe.reset(trajectory.seed)
        action = trajectory.actions[0]
        fields = action if isinstance(action, Mapping) else {}
        _expect_refusal(
            probe, "an action with an unknown field", lambda: probe.step({**fields, _UNKNOWN: 1})
        )
        if subject.description.settings_schema is not None:
            unknown = {_UNKNOWN: 1}
            _expect_refusal(
                probe, "a reset with an unknown option", lambda: probe.reset(99, **unknown)
            )
        if subject.repeatable:
            _finish(continue_from(probe, trajectory, 0, _REFUSE_FIRST))
            if trajectory.ended:
                with _any_error():
                    probe.step(trajectory.actions[-1])
        probe.state()


@contextlib.contextmanager
def _any_error() -> Iterator[None]:
    try:
        yield
    except InvalidRequest:
        pass
    except Failure as failure:
        if not isinstance(failure.__cause__, EnvError):
            raise


def _is_refused(probe: Probe, what: str, request: Callable[[], object]) -> bool:
    before = probe.position()
    try:
        request()
    except InvalidRequest:
        if (after := probe.position()) != before:
            raise Failure(
                f"Refusing {what} moved episode_id and step_count from {before} to {after}.",
                _REFUSE_FIRST,
            ) from None
        return True
    except Failure as failure:
        if failure.__cause__ is not None:
            failure.fix = f"Refuse {what} with InvalidRequest (VALIDATION_ERROR on the wire)."
        raise
    return False


def _expect_refusal(probe: Probe, what: str, request: Callable[[], object]) -> None:
    if not _is_refused(probe, what, request):
        raise Failure(
            f"The server accepted {what}, so a typing mistake would go unnoticed.",
            "Refuse it with VALIDATION_ERROR. A subclass of Action or Settings does, unless it "
            "allows extra fields.",
        )


def _try_illegal_action(probe: Probe, result: Result) -> bool:
    """Return whether it was played. A game may answer one with a penalty."""
    legal, action = (
        probe.subject.description.legal_actions,
        probe.subject.trajectories[0].actions[0],
    )
    if legal is None or not isinstance(action, Mapping):
        return False
    choices = result["observation"].get(legal.observation_field)
    choices = choices.tolist() if isinstance(choices, np.ndarray) else choices
    kinds = set(map(type, choices or ()))
    if kinds not in ({int}, {str}):
        return False
    value: Any = max(choices) + 1000 if kinds == {int} else _UNKNOWN
    illegal = {**action, legal.action_field: value}
    return not _is_refused(probe, f"the illegal action {brief(value)}", lambda: probe.step(illegal))
