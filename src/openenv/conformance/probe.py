"""The server under test, and sessions whose every error becomes advice for its author."""

from __future__ import annotations

import contextlib
import math
import reprlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from openenv.conformance.outcomes import Breakdown, Failure, Stall
from openenv.core.client import flow
from openenv.core.client.http import fetch
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown
from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.core.generic_client import GenericEnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import (
    CapacityReached,
    EnvError,
    InvalidRequest,
    OpenEnvError,
    SessionLost,
    StepTimeout,
    Unsupported,
)
from openenv.evaluation.policies import Policy

Result = dict[str, Any]
#: A digest of each field and a short form to show, since whole frames would fill the memory.
Fingerprint = dict[str, tuple[bytes, str]]

#: A whole check may take this many times as long as one call.
CALLS_PER_CHECK = 10
_RESULT_FORM = 'Answer with {"observation": {...}, "reward": a number or null, "done": a boolean}.'
_SEE_TRACEBACK = "Fix that exception. `openenv serve` prints its traceback."


@dataclass(frozen=True)
class Plan:
    """How to play."""

    timeout: float = 30.0
    max_steps: int = 100
    options: Mapping[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    #: How many tasks the audit of rewards plays. None: all.
    max_tasks: int | None = None


@dataclass
class Trajectory:
    """An episode that was played, in enough detail to play it again and compare."""

    seed: int
    actions: list[Any] = field(default_factory=list)
    #: One for the reset, then one for each action.
    fingerprints: list[Fingerprint] = field(default_factory=list)
    ended: bool = False


class _RawClient(GenericEnvClient):
    def _parse_result(self, payload: dict[str, Any]) -> StepResult[dict[str, Any]]:
        return StepResult(payload)


@dataclass
class Subject:
    """A running server, and what earlier checks have learnt about it."""

    url: str
    options: ClientOptions
    plan: Plan
    #: It speaks the binary wire, and not only the JSON one.
    is_binary: bool
    schemas: dict[str, Any] = field(default_factory=dict)
    description: ServedDescription = field(default_factory=ServedDescription)
    trajectories: list[Trajectory] = field(default_factory=list)
    #: The trajectories repeat, so that a difference from them has some other cause.
    repeatable: bool = False
    #: What went wrong, by the digest of each guessed action on which the environment raised.
    bad_guesses: dict[bytes, str] = field(default_factory=dict)
    deadline: float = math.inf

    @property
    def is_guessed_at(self) -> bool:
        """Whether actions come from the schema alone, which may allow more than the game does."""
        said = self.description
        return (self.plan.policy, said.legal_actions, said.spaces, said.agents) == (None,) * 4

    def get(self, path: str) -> Any:
        """Return the JSON at one of the server's paths, or raise ``Failure``."""
        address = Address.parse(self.url)
        try:
            return flow.run(fetch(address, self.options, "GET", path, self.plan.timeout))
        except (OpenEnvError, LinkDown, ValueError) as error:
            raise Failure(
                f"GET {path} failed: {error}", f"Answer GET {path} with status 200 and JSON."
            ) from None

    @contextlib.contextmanager
    def session(self, *, arrays: bool = True) -> Iterator[Probe]:
        """Open a session. Without ``arrays``, replies come in their JSON form."""
        client = _RawClient(
            self.url,
            token=self.options.token,
            arrays=arrays,
            connect_timeout_s=self.plan.timeout,
            message_timeout_s=self.plan.timeout,
            reconnect_timeout_s=min(self.plan.timeout, 5),
        )
        with contextlib.closing(client.sync()) as env:
            yield Probe(self, env)


@dataclass
class Probe:
    """One session. A refusal stays what it is, since a check may expect it."""

    subject: Subject
    env: SyncEnvClient

    def reset(self, seed: int, **options: Any) -> Result:
        """Reset with the plan's options. A malformed reply is a ``Failure``."""
        options = {**self.subject.plan.options, "seed": seed, **options}
        options.setdefault("episode_id", episode_id(seed))
        return self._result("reset", lambda: self.env.reset(**options))

    def step(self, action: Any) -> Result:
        """Take a step. A malformed reply is a ``Failure``."""
        return self._result(f"step({brief(action)})", lambda: self.env.step(action))

    def restore(self, handle: str | bytes) -> Result:
        """Return to a snapshot or a checkpoint. A malformed reply is a ``Failure``."""
        return self._result("restore", lambda: self.env.restore(handle))

    def state(self) -> dict[str, Any]:
        """Return the state. One with no integer ``step_count`` is a ``Failure``."""
        try:
            state = self.call("state", self.env.state)
        except Failure as failure:
            kind = type(failure) if isinstance(failure, Breakdown) else Breakdown
            raise kind(str(failure), failure.fix) from failure.__cause__
        if not isinstance(state, dict) or type(state.get("step_count")) is not int:
            raise Failure(
                f"state returned {brief(state)}.",
                "Return an object with episode_id and an integer step_count.",
            )
        return state

    def position(self) -> tuple[Any, int]:
        """The part of the state that only a reset or a step may change."""
        state = self.state()
        return state.get("episode_id"), state["step_count"]

    def call(self, what: str, function: Callable[[], Any]) -> Any:
        """Call ``function``, which messages name ``what``.

        Raises:
            Stall: The call or the whole check took too long.
            Failure: It failed in any way but a refusal, which is raised unchanged.
        """
        timeout = self.subject.plan.timeout
        if time.monotonic() > self.subject.deadline:
            raise Stall(
                f"The check was still running after {CALLS_PER_CHECK * timeout:g} s.",
                "Allow more time with --timeout, or play less with --max-steps.",
            )
        try:
            return function()
        except (InvalidRequest, Unsupported, CapacityReached):
            raise
        except StepTimeout as error:
            late = f"gave no reply within {timeout:g} s." if isinstance(error, TimeoutError) else ""
            raise Stall(
                f"{what} {late or f'was stopped: {error}'}",
                "Find what it waits for or loops on. If it is only slow, raise --timeout.",
            ) from None
        except SessionLost as error:
            raise Breakdown(
                f"{what} ended the session: {error}",
                "Report a problem as an error, and neither exit nor close the socket.",
            ) from None
        except EnvError as error:
            raise Failure(f"{what} failed: {error}", _SEE_TRACEBACK) from error
        except OpenEnvError as error:
            raise Failure(f"{what} failed: {error}", "Look in the server's log.") from error

    def _result(self, what: str, function: Callable[[], StepResult[Any]]) -> Result:
        try:
            result: Result = self.call(what, function).observation
        except (KeyError, TypeError, AttributeError):
            raise Failure(f"The reply to {what} has no observation object.", _RESULT_FORM) from None
        reward, done = result.get("reward"), result.get("done")
        truncated = result.get("truncated", False)
        if type(done) is not bool or type(truncated) is not bool:
            problem = f"{what} gave done={brief(done)} and truncated={brief(truncated)}."
            raise Failure(problem, _RESULT_FORM)
        if reward is not None and not (isinstance(reward, int | float) and abs(reward) < math.inf):
            raise Failure(
                f"{what} gave the reward {brief(reward)}.", "Give a finite number, or none."
            )
        if truncated and not done:
            raise Failure(f"{what} was truncated but not done.", "Set done at any end.")
        return result


def episode_id(seed: int) -> str:
    """Return the id that an episode with this seed is given."""
    return f"validate-{seed}"


def brief(value: Any) -> str:
    """Return a short one-line form of a value, for a message."""
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 60
    return " ".join(shown.repr(value).split())
