"""``expand`` for any server: one request where snapshots are data, and else three for each node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from openenv.core.client.flow import Flow
from openenv.errors import InvalidRequest, OpenEnvError, SessionLost, StepTimeout, Unsupported

#: Sends an operation with its argument, and returns the reply's data.
Ask = Callable[[str, Any], Flow[Any]]


def expand(ask: Ask, nodes: list[list[Any]]) -> Flow[list[tuple[str, Any]]]:
    """Return a new handle and a step's data for each handle and action."""
    try:
        return [(handle, reply["data"]) for handle, reply in (yield from ask("expand", nodes))]
    except Unsupported as error:
        if "export" not in error.details:
            raise
    return (yield from _by_copies(ask, nodes))


def _by_copies(ask: Ask, nodes: list[list[Any]]) -> Flow[list[tuple[str, Any]]]:
    refusal_field = (yield from ask("describe", None)).get("refusal_field")
    here = yield from ask("snapshot", None)
    made: list[tuple[str, Any]] = []
    try:
        for handle, action in nodes:
            yield from ask("restore", handle)
            result = yield from ask("step", action)
            if why := refusal_field and result["observation"].get(refusal_field):
                raise InvalidRequest(f"Node {len(made)}: The action was refused: {why}")
            made.append(((yield from ask("snapshot", None)), result))
    except GeneratorExit:
        raise
    except BaseException as error:
        if isinstance(error, OpenEnvError):
            error.details["node"] = len(made)
        with contextlib.suppress(SessionLost, StepTimeout):  # Then they are gone already.
            yield from _leave(ask, here, [handle for handle, _ in made])
        raise
    yield from _leave(ask, here, [])
    return made


def _leave(ask: Ask, here: str, unwanted: list[str]) -> Flow[None]:
    yield from ask("restore", here)
    yield from ask("release", [here, *unwanted])
