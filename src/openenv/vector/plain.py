"""Plays the one member of a session whose server has no groups, such as OpenEnv's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from openenv.core.client.flow import Flow
from openenv.core.env.plain_data import with_scalars
from openenv.core.env.reading import MASK
from openenv.core.protocol.messages import Request
from openenv.core.protocol.rows import ENDED, OVER_AT_RESET, RUNNING
from openenv.vector.member import Member
from openenv.vector.results import Transition


def play_plainly(
    send: Callable[[Request], Flow[Any]], member: Member, orders: dict[str, Any]
) -> Flow[tuple[int, Transition]]:
    """Carry out the data of a group's request, and return the member's phase and transition."""
    reader, field = member.layout.reader, member.layout.spaces.action_field
    if "resets" in orders:
        request = Request("reset", 0, orders["resets"][0])
    elif orders["phases"][0] == ENDED:
        seed = orders.get("seeds", [None])[0]
        request = Request("reset", 0, member.reset_options(seed, None, goes_on=seed is None))
    else:
        action = orders["actions"][0]
        request = Request("step", 0, action if field is None else {field: action})
    result = yield from send(request)
    observation = reader.observation(result["observation"])
    reward, terminated, truncated, info = reader.outcome(result)
    info, mask = with_scalars(info | (result.get("metadata") or {})), info.get(MASK)
    info.pop(MASK, None)
    if request.op == "reset":
        phase = OVER_AT_RESET if result.get("done") else RUNNING
        return phase, Transition(observation, info, mask=mask)
    phase = ENDED if terminated or truncated else RUNNING
    return phase, Transition(observation, info, reward, terminated, truncated, None, mask)
