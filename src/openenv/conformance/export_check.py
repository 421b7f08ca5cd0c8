"""Says whether an environment can be saved, and checks that against a copy of the process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from openenv.conformance.outcomes import Failure, Skip
from openenv.conformance.probe import Fingerprint, Probe, Subject, Trajectory
from openenv.conformance.trajectories import branch, compare, fingerprint, play_through, record
from openenv.errors import CapacityReached, EnvError, InvalidRequest, Unsupported

EXPORT_ALL = (
    "Return from export_state all that a later step or reset depends on, as plain data: random "
    "generators, counters and files too. Have import_state replace all of it."
)
_OR_DO_WITHOUT = "Follow that advice, or train without checkpoints of this environment."
_OTHER_SEED = 77


def export(subject: Subject) -> str | None:
    """a checkpoint continues in another session as a copy of the process does"""
    trajectory = subject.trajectories[0]
    steps = len(trajectory.actions)
    try:
        with subject.session() as used:
            record(used, _OTHER_SEED)
            for taken in sorted({0, steps // 2, steps - 1}):
                with subject.session() as new:
                    _check_at(subject, trajectory, taken, {"a new": new, "a used": used})
    except CapacityReached as error:
        raise Skip(str(error)) from None
    how = "by replaying its calls" if subject.description.export == "replay" else "whole"
    return f"It can be saved, {how}."


def _check_at(
    subject: Subject, trajectory: Trajectory, taken: int, others: dict[str, Probe]
) -> None:
    with subject.session() as original:
        result = original.reset(trajectory.seed)
        result = play_through(original, trajectory, 0, EXPORT_ALL, taken) or result
        try:
            copy = original.call("fork", original.env.fork)
        except Unsupported as error:
            raise Skip(str(error)) from None
        with contextlib.closing(copy):
            reference = Probe(subject, copy)
            state = reference.state()
            future = branch(reference, trajectory, taken, result)
            sequel = _next_episode(reference, trajectory)
        with _blaming(f"After a checkpoint at step {taken}"):
            data = original.call("checkpoint", original.env.checkpoint)
            play_through(original, future, taken, EXPORT_ALL)
            # If the copy and its original disagree here, a reset with no seed draws a new one.
            repeats = _next_episode(original, trajectory) == sequel
    for name, probe in others.items():
        with _blaming(f"With a checkpoint of step {taken}, in {name} session"):
            compare(future, taken, probe.restore(data), EXPORT_ALL)
            if probe.position() != (wanted := (state.get("episode_id"), state["step_count"])):
                problem = f"episode_id and step_count are {probe.position()}, and not {wanted}."
                raise Failure(problem, EXPORT_ALL)
            play_through(probe, future, taken, EXPORT_ALL)
            if repeats and _next_episode(probe, trajectory) != sequel:
                raise Failure("The next reset with no seed starts another episode.", EXPORT_ALL)


def _next_episode(probe: Probe, trajectory: Trajectory) -> list[Fingerprint] | None:
    """Play an episode with no seed, as after an autoreset. Return None if it needs a seed."""
    options = {name: one for name, one in probe.subject.plan.options.items() if name != "seed"}
    try:
        result = probe.env.reset(**options, episode_id="validate")
    except (InvalidRequest, EnvError):
        return None
    seen = [fingerprint(result.observation)]
    with contextlib.suppress(InvalidRequest, EnvError):  # Another episode's action may be illegal.
        for action in trajectory.actions:
            if result.done:
                break
            result = probe.env.step(action)
            seen.append(fingerprint({**result.observation, "(reward)": result.reward}))
    return seen


@contextlib.contextmanager
def _blaming(event: str) -> Iterator[None]:
    """Say what came before a failure in the block."""
    try:
        yield
    except Unsupported as error:
        raise Failure(f"{event}: {error}", _OR_DO_WITHOUT) from None
    except InvalidRequest as error:
        raise Failure(f"{event}: {error}", EXPORT_ALL) from None
    except Failure as failure:
        raise type(failure)(f"{event}: {failure}", EXPORT_ALL) from None
