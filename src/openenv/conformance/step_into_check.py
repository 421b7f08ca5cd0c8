"""Checks that a trainer, whose steps skip the models, sees the episode that a client sees."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from openenv.conformance.outcomes import Breakdown, Failure, Flaw, Skip
from openenv.conformance.probe import Subject, Trajectory
from openenv.core.env.reading import FieldReader
from openenv.core.protocol.dumping import dump_action
from openenv.errors import EnvError, InvalidRequest, Unsupported

_FIX = (
    "Have step_into give what step does. With stacks_frames, each step must drop the first frame "
    "along axis 0 and add a last one, and `out` may be the whole stack or its newest frame."
)
_NAMES = ("the observation", "the reward", "terminated", "truncated")


def step_into(subject: Subject) -> None:
    """step_into gives the same episode as step"""
    if subject.description.spaces is None:
        raise Skip("It is never called, since describe() declares no spaces.")
    reader = FieldReader(subject.description.spaces)
    for trajectory in subject.trajectories:
        steps = list(_by_models(subject, reader, trajectory))
        with _trainers_view(subject) as env:
            env.reset(seed=trajectory.seed)
            for number, (action, expected) in enumerate(steps, 1):
                where = f"With seed {trajectory.seed}, at step {number}"
                try:
                    seen = env.step(action)
                except (EnvError, InvalidRequest) as error:
                    raise Flaw(f"{where}, step_into failed: {error}", _FIX) from None
                for name, ours, theirs in zip(_NAMES, seen, expected, strict=False):
                    try:
                        np.testing.assert_equal(ours, theirs)
                    except AssertionError:
                        raise Flaw(f"{where}, {name} differs from that of step.", _FIX) from None


def _by_models(
    subject: Subject, reader: FieldReader, trajectory: Trajectory
) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield each action as a trainer gives it, and what that should see."""
    space, field = reader.spaces.action, reader.spaces.action_field
    with subject.session() as probe:
        result = probe.reset(trajectory.seed)
        for action in trajectory.actions:
            fields = action if isinstance(action, dict) else dump_action(action)
            try:
                chosen = space.from_field(fields if field is None else fields[field])
                value = space.to_field(chosen)
                result = probe.step(value if field is None else {field: value})
            except Breakdown:
                raise
            except (KeyError, ValueError, InvalidRequest, Failure):
                return  # A client's action can say more than a trainer's.
            yield chosen, (reader.observation(result["observation"]), *reader.outcome(result)[:3])
            if result["done"]:
                return


@contextlib.contextmanager
def _trainers_view(subject: Subject) -> Iterator[Any]:
    try:
        from openenv.adapters.gym_env import ServedEnv
        from openenv.vector.opening import open_pool
    except Unsupported as error:  # It names the extra that is missing.
        raise Skip(str(error)) from None
    settings = {name: one for name, one in subject.plan.options.items() if name != "seed"}
    options = {"token": subject.options.token, "message_timeout_s": subject.plan.timeout}
    with open_pool([subject.url], [settings], None, options) as pool, ServedEnv(pool, None) as env:
        yield env
