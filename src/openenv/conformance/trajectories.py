"""Plays bounded episodes, and finds the first place at which a repeat differs."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from openenv.conformance.outcomes import Failure
from openenv.conformance.probe import Fingerprint, Probe, Result, Trajectory, brief
from openenv.core.client_types import StepResult
from openenv.errors import EnvError, InvalidRequest, OpenEnvError
from openenv.evaluation.policies import Policy, choose_action, policy_generator, random_policy

#: An episode stops after this long, once it has a few steps, since it is played several times.
_EPISODE_SECONDS = 2.0
_FEW_STEPS = 3
_DRAWS = 25
_OTHER_SEED = 1000
_DECLARE_ACTIONS = (
    "Declare legal_actions in describe(), give the action's fields bounds or examples, or pass "
    "--policy."
)


class _BadGuess(Exception):
    """The environment raised on a guessed action, and may have changed before it did."""


def record(probe: Probe, seed: int, enough: Callable[[Result], bool] | None = None) -> Trajectory:
    """Play until the episode ends, a limit is reached, or a step's result is ``enough``."""
    subject, first = probe.subject, probe.reset(seed)
    policy = subject.plan.policy or random_policy(subject.description, policy_generator(seed))
    for attempt in range(1, _DRAWS + 1):
        trajectory = Trajectory(seed, [], [fingerprint(first)])
        try:
            return _extend(probe, trajectory, first, policy, enough)
        except _BadGuess as guess:
            # What came before that action is sound. It serves, if there is enough of it.
            if len(trajectory.actions) >= (_FEW_STEPS if attempt < _DRAWS // 2 else 1):
                return trajectory
            problem = str(guess)
        first = probe.reset(seed)
    raise Failure(
        f"The environment raised on each of {_DRAWS} random actions. The last, {problem}",
        f"If that action is legal, fix the exception. If not: {_DECLARE_ACTIONS}",
    )


def branch(probe: Probe, trajectory: Trajectory, steps: int, result: Result) -> Trajectory:
    """Play on from ``result``, which came after ``steps`` of the trajectory, in another way.

    A policy that the user gave plays as it likes, since only it knows what is safe to do.
    """
    subject = probe.subject
    other = Trajectory(
        trajectory.seed, trajectory.actions[:steps], trajectory.fingerprints[: steps + 1]
    )
    if subject.plan.policy is not None:
        return _extend(probe, other, result, subject.plan.policy)
    draw = random_policy(subject.description, policy_generator(trajectory.seed + _OTHER_SEED))
    avoided = [_digest(trajectory.actions[steps])]

    def policy(observation: Any) -> Any:
        # Only once, as the action to avoid may be the only one that is accepted.
        unwanted = avoided.pop() if avoided else None
        for _ in range(_DRAWS):
            if _digest(action := draw(observation)) != unwanted:
                break
        return action

    with contextlib.suppress(_BadGuess):
        _extend(probe, other, result, policy)
    return other


def _extend(
    probe: Probe,
    trajectory: Trajectory,
    result: Result,
    policy: Policy,
    enough: Callable[[Result], bool] | None = None,
) -> Trajectory:
    plan, first = probe.subject.plan, len(trajectory.actions)
    stop_at = time.monotonic() + _EPISODE_SECONDS
    while not result["done"] and len(trajectory.actions) < plan.max_steps:
        if len(trajectory.actions) >= first + _FEW_STEPS and time.monotonic() > stop_at:
            break
        action, result = _act(probe, policy, result)
        trajectory.actions.append(action)
        trajectory.fingerprints.append(fingerprint(result))
        if enough is not None and enough(result):
            break
    trajectory.ended = result["done"]
    return trajectory


def _act(probe: Probe, policy: Policy, result: Result) -> tuple[Any, Result]:
    description, is_given = probe.subject.description, probe.subject.plan.policy is not None
    seen = StepResult(result["observation"], result.get("reward"), result["done"])
    bad_guesses = probe.subject.bad_guesses
    for _ in range(_DRAWS):
        try:
            for _ in range(_DRAWS):
                action = choose_action(policy, seen, description)
                if not bad_guesses or _digest(action) not in bad_guesses:
                    break
        except OpenEnvError as error:
            offer = "Offer a legal action until the episode is done."
            fix = offer if description.legal_actions else _DECLARE_ACTIONS
            raise Failure(str(error), "Fix the policy." if is_given else fix) from None
        try:
            return action, probe.step(action)
        except InvalidRequest as error:
            refusal = f"step({brief(action)}) was refused: {error}"
        except Failure as failure:
            if not (probe.subject.is_guessed_at and isinstance(failure.__cause__, EnvError)):
                raise
            bad_guesses[_digest(action)] = str(failure)
            raise _BadGuess(str(failure)) from None
        if description.legal_actions and not is_given:
            raise Failure(
                refusal,
                f"List in {description.legal_actions.observation_field} only what step accepts. "
                "If the action has other fields, give them defaults or pass --policy.",
            )
    raise Failure(
        f"None of {_DRAWS} actions was accepted. The last, {refusal}",
        "Fix the policy." if is_given else _DECLARE_ACTIONS,
    )


def repeat(probe: Probe, trajectory: Trajectory, fix: str) -> Iterator[Result]:
    """Play the trajectory again, pausing after each call. Fail with ``fix`` if it differs."""
    result = probe.reset(trajectory.seed)
    compare(trajectory, 0, result, fix)
    yield result
    yield from continue_from(probe, trajectory, 0, fix)


def continue_from(probe: Probe, trajectory: Trajectory, steps: int, fix: str) -> Iterator[Result]:
    """Repeat the actions after the first ``steps``, pausing after each, as ``repeat`` does."""
    for number, action in enumerate(trajectory.actions[steps:], steps + 1):
        try:
            result = probe.step(action)
        except InvalidRequest as error:
            problem = f"With seed {trajectory.seed}, step {number} was refused this time: {error}"
            raise Failure(problem, fix) from None
        compare(trajectory, number, result, fix)
        yield result


def play_through(
    probe: Probe, trajectory: Trajectory, steps: int, fix: str, count: int | None = None
) -> Result | None:
    """Repeat ``count`` actions after the first ``steps``, or all. Return the last result."""
    last = deque(itertools.islice(continue_from(probe, trajectory, steps, fix), count), maxlen=1)
    return last[0] if last else None


def compare(trajectory: Trajectory, step: int, result: Result, fix: str) -> None:
    """Raise ``Failure`` with ``fix`` if ``result`` differs from the one kept for ``step``."""
    before, now = trajectory.fingerprints[step], fingerprint(result)
    absent = (b"", "absent")
    for name in {**before, **now}:
        (digest, was), (new_digest, shown) = before.get(name, absent), now.get(name, absent)
        if digest != new_digest:
            when = f"at step {step}" if step else "after reset"
            values = "" if was == shown else f": first {was}, then {shown}"
            raise Failure(f"With seed {trajectory.seed}, {name} differs {when}{values}.", fix)


def fingerprint(result: Result) -> Fingerprint:
    """Return what of a result must repeat."""
    # Metadata is free-form, and is the place for what cannot repeat, such as a timing.
    fields = {name: one for name, one in result["observation"].items() if name != "metadata"}
    fields |= {name: result.get(name) for name in ("reward", "done")}
    fields["truncated"] = result.get("truncated", False)
    return {name: (_digest(value), _shown(value)) for name, value in fields.items()}


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 6:
        return f"an array of shape {value.shape}"
    return brief(value.tolist() if isinstance(value, np.ndarray) else value)


_NESTED = {list, tuple, set, frozenset, dict, np.ndarray}


def _digest(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        data = f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, dict):
        data = b"{" + b"".join(sorted(_digest(key) + _digest(one) for key, one in value.items()))
    elif isinstance(value, set | frozenset):
        data = b"<" + b"".join(sorted(map(_digest, value)))
    elif isinstance(value, list | tuple) and not _NESTED.isdisjoint(map(type, value)):
        data = b"[" + b"".join(map(_digest, value))
    else:
        data = repr(value).encode()
    return hashlib.sha256(data).digest()
