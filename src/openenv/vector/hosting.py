"""The session that holds a group: it is opened when needed, and again once it is lost."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from openenv.core.client.connection import Connection
from openenv.core.client.flow import Flow
from openenv.core.client_flows import ClientFlows
from openenv.core.generic_client import GenericEnvClient
from openenv.core.protocol.messages import Request, error_from_wire
from openenv.errors import CallTimeout, CapacityReached, ConnectionFailed, OpenEnvError, SessionLost
from openenv.vector.member import Roster
from openenv.vector.overlapping import run_all

Flows = ClientFlows[GenericEnvClient]

#: Members' calls in one message, which bounds its size.
_CALLS_AT_ONCE = 512
#: A group's replies of more bytes than this are quicker by TCP than by a Unix socket.
_UNIX_BYTES = 400_000


@dataclass
class Server:
    """One target of a vector, with what its ``group_info`` said."""

    #: A client to make others from.
    flows: Flows
    #: It has no groups, so each session is one member.
    plain: bool = True
    cores: int = 1
    #: The autoreset mode of a simulator that is a batch already.
    batch: str | None = None


class Host:
    """Carries a group's requests. When the session is lost, so is every member's environment.

    Args:
        roster: The vector's members.
        ids: The numbers of this group's.
        server: Where the session is opened.
        spares: The servers to move to if that one is gone.
    """

    def __init__(
        self, roster: Roster, ids: range, server: Server, spares: Sequence[Server]
    ) -> None:
        self.server = self.first_server = server
        #: The session's client, or None until one is needed.
        self.flows: Flows | None = None
        #: The session's connection, while a step of everyone needs nothing but its request.
        self.ready: Connection | None = None
        self._ids, self._members, self._restart = ids, roster.members, roster.restart
        self._spares = [one for one in spares if len(ids) == 1 or not one.plain]
        self._may_come_back, self._recoveries = False, 0
        self._unix = len(ids) == 1 or len(ids) * roster.form.size <= _UNIX_BYTES

    @property
    def recoveries(self) -> int:
        """How many times a session of this group has been rebuilt."""
        return self._recoveries + (self.flows.client.recoveries if self.flows else 0)

    def connect(self) -> Flow[Flows]:
        """Return the session's client, after opening a session if there is none.

        Raises:
            OpenEnvError: No server would give one.
        """
        if self.flows is not None:
            return self.flows
        own, failures = self.server, []
        servers = [own, *(one for one in self._spares if one is not own)]
        for attempt, server in enumerate(servers + [own] * self._may_come_back):
            flows = ClientFlows(server.flows.sibling())
            base = flows.connection.base
            base.options = replace(base.options, route=replace(base.options.route, unix=self._unix))
            if attempt == len(servers):
                self._may_come_back, base.restarting = False, True
            try:
                yield from flows.connection.connect()
            except BaseException as error:
                flows.abandon()
                if not isinstance(error, ConnectionFailed | CapacityReached):
                    raise
                failures.append(error)
            else:
                if recovery := flows.connection.recovery:
                    others = [one for one in self._spares if one is not server]
                    recovery.spares[:] = [one.flows.connection.base for one in others]
                self.server, self.flows = server, flows
                return flows
        raise failures[0]

    def send(self, request: Request) -> Flow[Any]:
        """Send a request to the session, and return its data."""
        flows = self.flows or (yield from self.connect())
        identity = flows.connection.identity
        try:
            data = yield from flows.connection.call(request)
            if flows.connection.identity is not identity:  # A reset replaces a session in silence.
                yield from self.disconnect()
                raise SessionLost("The session had ended since its last call.")
        except OpenEnvError as error:
            self.ready = None
            # With `restart`, a call that times out ends the session: its members get a new one.
            if flows.session is None or (self._restart and isinstance(error, CallTimeout)):
                self.lose(error)
                with contextlib.suppress(OpenEnvError):
                    yield from self.disconnect()
            raise
        return data

    def call(self, calls: Mapping[int, tuple[str, Any]]) -> Flow[dict[int, Any]]:
        """Run an operation for each of these members, and return its data or its error."""
        self.ready = None
        ids, left, answers = self._ids, list(calls), dict[int, Any]()
        at_once = _CALLS_AT_ONCE // max((_weight(*one) for one in calls.values()), default=1)
        for start in range(0, len(left), at_once):
            some = left[start : start + at_once]
            answers |= {at: error for at in some if (error := self._members[at].lost)}
            if not (some := [at for at in some if at not in answers]):
                continue
            try:
                if self.server.plain:
                    op, data = calls[some[0]]
                    answers[some[0]] = yield from self.send(Request(op, 0, data))
                    continue
                data = {"size": len(ids), "calls": [[ids.index(at), *calls[at]] for at in some]}
                replies = yield from self.send(Request("group_call", 0, data))
            except OpenEnvError as error:
                answers |= dict.fromkeys(some, error)
                continue
            for at, one in zip(some, replies, strict=True):
                answers[at] = error_from_wire(one["error"]) if "error" in one else one.get("data")
        return answers

    def renew(self, indices: Sequence[int]) -> Flow[None]:
        """Close these members' environments. The next call of each builds another."""
        self.ready = None
        live = [at for at in indices if not self._members[at].lost]
        if live and len(self._ids) == 1:
            with contextlib.suppress(OpenEnvError):
                yield from self.disconnect()
        elif live and self.flows is not None:
            yield from self.call(dict.fromkeys(live, ("close", None)))
        for at in indices:
            self._members[at].lost, self._members[at].fresh = None, True

    def lose(self, error: OpenEnvError) -> None:
        """Note that every member's environment is gone."""
        for at in self._ids:
            self._members[at].lost = error
        self._may_come_back = not error.details.get("unreachable")

    def disconnect(self) -> Flow[None]:
        """End the session, if there is one."""
        flows, self.flows = self.flows, None
        if flows is not None:
            self._recoveries += flows.client.recoveries
            yield from flows.close()


def close_all(hosts: Sequence[Host], servers: Sequence[Server]) -> None:
    """End every session, and stop the servers that no other client uses."""
    try:
        run_all(dict(enumerate(host.disconnect() for host in hosts)))
    finally:
        run_all(dict(enumerate(server.flows.close() for server in servers)))


def _weight(op: str, data: Any) -> int:
    """Return how many ordinary calls one counts as. A checkpoint is far larger than one."""
    if op == "restore" and isinstance(data, bytes):
        return min(_CALLS_AT_ONCE, 1 + len(data) // 8192)
    return 16 if op == "checkpoint" else 1
