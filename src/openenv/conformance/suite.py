"""Runs the checks in order. One that needs another's findings is skipped if that one failed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from openenv.conformance import (
    behaviour_checks,
    copy_checks,
    export_check,
    reward_audit,
    shape_checks,
    step_into_check,
    value_check,
    wire_check,
)
from openenv.conformance.outcomes import Breakdown, Failure, Flaw, Outcome, Skip, Stall, Tolerated
from openenv.conformance.probe import CALLS_PER_CHECK, Plan, Subject
from openenv.core.client.binary_session import BinarySession
from openenv.core.client_flows import ClientFlows
from openenv.core.connecting import built_with, connect
from openenv.core.loading.manifest import load_manifest
from openenv.core.loading.targets import find_folder, is_reference, is_remote
from openenv.errors import CapacityReached, OpenEnvError, ProviderError, Unauthorized

_Check = Callable[[Subject], str | None]

#: Each check, and the one that must have passed before it. Its docstring says what it checks.
_CHECKS: dict[_Check, str] = {
    shape_checks.routes: "server",
    shape_checks.schemas: "server",
    shape_checks.reset: "schemas",
    shape_checks.description: "reset",
    shape_checks.step: "description",
    shape_checks.state: "step",
    value_check.values: "step",
    behaviour_checks.determinism: "step",
    behaviour_checks.errors: "step",
    behaviour_checks.sessions: "step",
    copy_checks.fork: "determinism",
    copy_checks.restore: "determinism",
    export_check.export: "fork",
    step_into_check.step_into: "determinism",
    wire_check.json_wire: "reset",
    reward_audit.rewards: "description",
}
#: What any client of OpenEnv relies on. The other checks ask for more than OpenEnv does.
_REQUIRED = {"routes", "schemas", "reset", "description", "step", "json_wire"}
#: These get a line only where the environment has what they check.
_OPTIONAL = (export_check.export, step_into_check.step_into, reward_audit.rewards)
_SERVER = ("server", "the server starts and opens a session")


def run_checks(target: str, plan: Plan, token: str | None = None) -> Iterator[Outcome]:
    """Yield each check's outcome as it ends. A target that names nothing raises instead."""
    folder = None if is_remote(target) or is_reference(target) else find_folder(target)
    with contextlib.ExitStack() as stack:
        try:
            if folder is not None:
                load_manifest(folder)
            subject = _start(target, plan, token, stack)
        except OpenEnvError as error:
            yield Outcome(*_SERVER, "failed", str(error), _how_to_start(error, target))
            for check in _CHECKS:
                if check not in _OPTIONAL:
                    yield _skipped(check, "server failed")
            return
        yield Outcome(*_SERVER, "passed")
        stalled = None
        to_blame: dict[str, str] = {}
        for check, needed in _CHECKS.items():
            if check is export_check.export and subject.description.export is None:
                continue  # Exporting is optional, so its absence is not worth a line.
            if check is step_into_check.step_into and not subject.description.steps_into:
                continue
            cause = stalled or to_blame.get(needed)
            subject.deadline = time.monotonic() + CALLS_PER_CHECK * plan.timeout
            if check is reward_audit.rewards and (cause or not reward_audit.has_answers(subject)):
                continue  # So are reference answers.
            if cause:
                to_blame[check.__name__] = cause
                yield _skipped(check, f"{cause} failed")
                continue
            try:
                outcome = Outcome(*_label(check), "passed", check(subject))
            except Skip as reason:
                outcome = _skipped(check, str(reason))
            except Flaw as flaw:
                yield Outcome(*_label(check), "failed", str(flaw), flaw.fix)
                continue
            except Failure as failure:
                required = check.__name__ in _REQUIRED and not isinstance(failure, Tolerated)
                required |= isinstance(failure, Breakdown)
                outcome = Outcome(*_label(check), "failed", str(failure), failure.fix, required)
                stalled = outcome.id if isinstance(failure, Stall) else None
            except OpenEnvError as error:
                outcome = Outcome(*_label(check), "failed", str(error), _after_refusal(error))
            if outcome.status == "failed":
                to_blame[outcome.id] = outcome.id
            yield outcome


def _start(target: str, plan: Plan, token: str | None, stack: contextlib.ExitStack) -> Subject:
    # A server of our own need not wait for a step that hangs before it stops.
    variables = None if "://" in target else {"OPENENV_SHUTDOWN_TIMEOUT": "0", "OPENENV_AUDIT": "1"}
    variables = variables and variables | built_with(target, plan.options)
    owner = connect(target, env_vars=variables, token=token, connect_timeout_s=plan.timeout).sync()
    stack.callback(owner.close)
    session = ClientFlows(owner.async_client).session
    assert session is not None
    subject = Subject(
        session.address.with_secrets, session.options, plan, isinstance(session, BinarySession)
    )
    owner.disconnect()  # The server may have room for only one session.
    return subject


def _how_to_start(error: OpenEnvError, target: str) -> str:
    if isinstance(error, Unauthorized):
        return "Pass the server's token with --token."
    if isinstance(error, CapacityReached):
        return _after_refusal(error)
    if is_remote(target) and not isinstance(error, ProviderError):
        return "Start the server, and have it accept a WebSocket at /ws."
    return "Correct that, until `openenv serve` starts it."


def _after_refusal(error: OpenEnvError) -> str:
    if isinstance(error, CapacityReached):
        return "Leave room for a session, and free its place as soon as its socket closes."
    return "The same request was accepted earlier. Accept it in every session and episode."


def _label(check: _Check) -> tuple[str, str]:
    return check.__name__, check.__doc__ or check.__name__


def _skipped(check: _Check, reason: str) -> Outcome:
    return Outcome(*_label(check), "skipped", reason)
