"""Runs several members' flows at once, and names the members in their errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from openenv.core.client.flow import Batch, Flow
from openenv.errors import OpenEnvError

#: The most members that a message lists. The error's details have them all.
_LISTED = 16


def raise_any(outcomes: Mapping[int, Any], lone: bool) -> None:
    """Raise the first member's error, if there is one. Unless ``lone``, it names the members.

    An error whose details have ``members`` took those too.
    """
    if not (failures := {at: one for at, one in outcomes.items() if isinstance(one, Exception)}):
        return
    index = min(failures)
    error = failures[index]
    if lone:
        raise error
    if not isinstance(error, OpenEnvError):
        error.add_note(f"Raised by member {index}.")
        raise error
    failed = set(failures)
    for one in {id(one): one for one in failures.values()}.values():
        if isinstance(one, OpenEnvError):
            failed.update(one.details.get("members", ()))
    others = sorted(failed - {index})
    listed = ", ".join(map(str, others[:_LISTED]))
    if len(others) > _LISTED:
        listed += f" and {len(others) - _LISTED} more"
    also = f" (These members failed too: {listed}.)" if others else ""
    details = error.details | {"member": index, "members": sorted(failed)}
    renamed = type(error)(f"Member {index}: {error}{also}", code=error.code, details=details)
    raise renamed from error.__cause__


def overlap(flows: Mapping[int, Flow[Any]]) -> dict[int, Any]:
    """Run the flows at once, and return the result or the error of each."""
    batch = Batch[int]()
    try:
        for index, flow in flows.items():
            batch.start(index, flow)
        return batch.collect()
    finally:
        for flow in flows.values():
            flow.close()


def run_all(flows: Mapping[int, Flow[Any]], lone: bool = False) -> dict[int, Any]:
    """Overlap the members' flows, and return their results or raise for a failure."""
    raise_any(outcomes := overlap(flows), lone)
    return outcomes
