"""Checks that what an environment returns reaches its client as it was."""

from __future__ import annotations

import warnings

from openenv.conformance.outcomes import Failure, Skip
from openenv.conformance.probe import Probe, Subject
from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows
from openenv.errors import InvalidRequest


def values(subject: Subject) -> None:
    """each value of an observation arrives as it was sent"""
    if not subject.is_binary:
        raise Skip("the JSON wire cannot say what was sent")
    trajectory = subject.trajectories[0]
    with subject.session() as probe, warnings.catch_warnings(action="ignore"):
        result = probe.reset(trajectory.seed)
        _check_latest(probe)
        for action in trajectory.actions:
            if result["done"]:
                break
            try:
                result = probe.step(action)
            except InvalidRequest:
                break  # The episode went another way, which `determinism` reports.
            _check_latest(probe)


def _check_latest(probe: Probe) -> None:
    flows = ClientFlows(probe.env.async_client)
    if changed := probe.call("conversions", lambda: flow.run(flows.ask("conversions"))):
        raise Failure(
            " ".join(changed[:3]),
            "Return plain data, or put the value in a field that declares its type.",
        )
