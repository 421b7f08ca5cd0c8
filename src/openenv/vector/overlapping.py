"""Runs several members' flows at once, and names the members in their errors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from openenv.core.client.flow import Batch, Flow
from openenv.core.client_flows import ClientFlows
from openenv.errors import OpenEnvError

#: The most members that a message lists. The error's details have them all.
_LISTED = 16


def named(failures: Mapping[int, Exception]) -> Exception:
    """Return the first member's error, of the same class, with the members named.

    An error whose details have ``members`` took those too.
    """
    index = min(failures)
    error = failures[index]
    if not isinstance(error, OpenEnvError):
        error.add_note(f"Raised by member {index}.")
        return error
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
    renamed.__cause__ = error.__cause__
    return renamed


def run_all(flows: Mapping[int, Flow[Any]], lone: bool = False) -> dict[int, Any]:
    """Overlap the members' flows, and return their results in order or raise for a failure."""
    batch = Batch[int]()
    try:
        for index, flow in flows.items():
            batch.start(index, flow)
        results = batch.collect()
    finally:
        for flow in flows.values():
            flow.close()
    if failures := {at: one for at, one in results.items() if isinstance(one, Exception)}:
        raise failures[0] if lone else named(failures)
    return {index: results[index] for index in flows}


def close_all(clients: Iterable[ClientFlows[Any]]) -> None:
    """End each client's session, and stop the servers that no other client uses."""
    run_all({index: flows.close() for index, flows in enumerate(clients)})
