"""Opens the sessions behind ``make`` and ``make_vec``."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from openenv.adapters.member import Layout, Member
from openenv.adapters.overlapping import close_all, run_all
from openenv.adapters.private import Target, Wrappers, open_client
from openenv.adapters.single import SingleMember
from openenv.core.client import flow
from openenv.core.env.arrays import equal
from openenv.core.env.spaces import Spaces
from openenv.errors import InvalidRequest, OpenEnvError

__all__ = ["Target", "Wrappers", "open_members"]

_DEFAULT_CAPACITY = 256
#: Sessions opened at once. More would only queue, and run into the connect timeout.
_WAVE = 32


def open_members(
    targets: Sequence[Target],
    settings: Sequence[Mapping[str, Any]],
    spaces: Spaces | None,
    client_options: Mapping[str, Any] | None,
    wrappers: Wrappers = (),
    arrange: Callable[[list[Member]], None] | None = None,
) -> list[Member]:
    """Open one member for each item of ``settings``, dealt out to the targets in turn.

    ``arrange`` is given the members before they are used, and may put them in groups.
    """
    if any("seed" in one for one in settings):
        raise InvalidRequest("Every episode would be the same. Pass the seed to reset instead.")
    options = dict(client_options or {})
    if len(settings) > _DEFAULT_CAPACITY:  # It reaches only a server that is started here.
        capacity = {"OPENENV_MAX_SESSIONS": str(len(settings))}
        options["env_vars"] = capacity | dict(options.get("env_vars") or {})
    members: list[Member] = []
    kind = SingleMember if arrange is None else Member
    servers, unsent = len(targets), list(settings)
    try:
        for index in range(len(settings)):
            if index < servers:
                own = slice(index, None, servers)
                client, unsent[own] = open_client(targets[index], settings[own], options, wrappers)
            else:
                client = members[index % servers].flows.sibling()
            members.append(kind(client, unsent[index], spaces))
        if arrange is not None:
            arrange(members)
        _learn_layouts(members, unsent, servers)
    except BaseException:
        with contextlib.suppress(OpenEnvError):
            close_all([member.flows for member in members])
        raise
    return members


def _learn_layouts(
    members: list[Member], settings: Sequence[Mapping[str, Any]], servers: int
) -> None:
    if len(members) == 1:
        members[0].layout = flow.run(members[0].probe())
        flow.run(members[0].flows.connect())
        return
    # One member is probed for all those that share its server and its settings.
    probed: list[int] = []
    probed_for = []
    for index, given in enumerate(settings):
        alike = (at for at in probed if (index - at) % servers == 0 and equal(settings[at], given))
        probed_for.append(next(alike, index))
        if probed_for[-1] == index:
            probed.append(index)
    layouts: dict[int, Layout] = _in_waves({at: members[at].probe() for at in probed})
    for index in probed:
        if difference := layouts[0].difference(layouts[index]):
            raise InvalidRequest(f"Member {index} has {difference} as member 0 has.")
    for member, source in zip(members, probed_for, strict=True):
        member.layout = layouts[source]
    _in_waves({at: member.flows.connect() for at, member in enumerate(members)})


def _in_waves(flows: Mapping[int, flow.Flow[Any]]) -> dict[int, Any]:
    items, results = list(flows.items()), {}
    for start in range(0, len(items), _WAVE):
        results.update(run_all(dict(items[start : start + _WAVE])))
    return results
