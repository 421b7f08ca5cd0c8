"""Deals a vector's members out to groups, according to ``num_workers`` and to each server."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from typing import Literal, TypeAlias

from openenv.adapters.episodes import AutoresetMode
from openenv.adapters.group import Flows, Group, MemberFlows, Server
from openenv.adapters.member import Member
from openenv.adapters.overlapping import run_all
from openenv.core.client.flow import Flow
from openenv.core.client_flows import ClientFlows
from openenv.core.env.arrays import equal
from openenv.core.protocol.messages import Request
from openenv.errors import InvalidRequest, Unsupported

NumWorkers: TypeAlias = int | Literal["auto"] | None


class Grouping:
    """Puts members in groups, which it then holds in ``groups`` with their members' numbers.

    Args:
        servers: The number of targets. Member ``i`` belongs to target ``i % servers``.
        num_workers: The number of groups on each server.
        mode: The autoreset mode, which a simulator that is a batch has to have already.
        restart: A group moves to another of the servers if its own is gone.

    Raises:
        InvalidRequest: ``num_workers`` is neither a count nor ``"auto"``.
    """

    def __init__(
        self, servers: int, num_workers: NumWorkers, mode: AutoresetMode, restart: bool
    ) -> None:
        counted = hasattr(num_workers, "__index__") and not isinstance(num_workers, bool)
        if num_workers not in (None, "auto") and not (counted and int(num_workers or 0) >= 1):
            raise InvalidRequest(
                f'num_workers must be a whole number, 1 or more, or "auto", not {num_workers!r}.'
            )
        self._count, self._num_workers, self._restart = servers, num_workers, restart
        self._mode = mode
        self.groups: list[tuple[Group, range]] = []

    def arrange(self, members: Sequence[Member]) -> None:
        """Route each member's calls through its group. Each target's first one is connected.

        Raises:
            InvalidRequest: A group would be too large, or only some targets are batches.
            Unsupported: A batch cannot do what was asked.
        """
        firsts = members[: self._count]
        servers = list(run_all({at: _ask(one.flows) for at, one in enumerate(firsts)}).values())
        if len({server.batch for server in servers}) > 1:
            raise InvalidRequest("Either every target or none must be gym-vector: of one kind.")
        if servers[0].batch:
            self._check_batch(servers[0].batch, members)
        shares = [range(at, len(members), len(servers)) for at in range(len(servers))]
        splits = [self._split(*pair) for pair in zip(servers, shares, strict=True)]
        moves = self._restart or servers[0].flows.recovery is not None
        first_flows = [server.flows for server in servers]
        for server in servers:
            server.flows = ClientFlows(server.flows.sibling())
        for server, connected, split in zip(servers, first_flows, splits, strict=True):
            members[split[0][0]].flows = ClientFlows(connected.sibling())
            for ids in split:
                size = 1 if server.batch else len(ids)
                group = Group(server, size, servers if moves else (), self._restart)
                if ids is split[0]:
                    group.take_over(connected)
                self.groups.append((group, ids))
                for at, index in enumerate(ids):
                    members[index].flows = MemberFlows(
                        members[index].flows.client, group, at % size
                    )
        self.groups.sort(key=lambda pair: pair[1][0])

    def _check_batch(self, mode: str, members: Sequence[Member]) -> None:
        if mode != self._mode.value:
            raise Unsupported(
                f"This simulator is a batch that autoresets by itself, in the mode {mode!r}. "
                f"Pass that as autoreset_mode, or use gym:ID for {self._mode.value!r}."
            )
        if self._restart:
            raise Unsupported('A gym-vector: target has no on_crash="restart". Call reset instead.')
        if not all(equal(one.unsent, members[0].unsent) for one in members):
            raise Unsupported("The members of a gym-vector: target cannot differ in settings.")

    def _split(self, server: Server, share: range) -> list[range]:
        wanted = self._num_workers
        if wanted is not None and not server.max_size:
            warnings.warn(
                "This server cannot put several members in one process, so num_workers is "
                "ignored for it. Upgrade it to a later openenv-runtime.",
                stacklevel=5,
            )
            wanted = None
        if wanted is None:
            wanted = 1 if server.batch else len(share)
        count = min(len(share), server.cores if wanted == "auto" else int(wanted))
        if server.max_size and len(share) > count * server.max_size:
            raise InvalidRequest(
                f"One worker holds at most {server.max_size} members, and {count} cannot hold "
                f"{len(share)}. Raise num_workers."
            )
        edges = [len(share) * at // count for at in range(count + 1)]
        return [share[start:stop] for start, stop in itertools.pairwise(edges)]


def _ask(flows: Flows) -> Flow[Server]:
    try:
        told = yield from flows.call(Request("group_info"))
    except (InvalidRequest, Unsupported):  # An earlier release, or OpenEnv's own server.
        told = {"max_size": 0, "cores": 1, "batch": None}
    assert flows.session is not None
    patience = flows.session.options.reconnect_timeout
    return Server(flows, told["max_size"], told["cores"], told["batch"], patience)
