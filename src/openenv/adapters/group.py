"""A group: the members of a vector that share one session, and so one process."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from openenv.core.client.binary_session import backoff
from openenv.core.client.fifo_lock import FifoLock
from openenv.core.client.flow import Flow, Need, Wait, after, passed
from openenv.core.client.opening import Session
from openenv.core.client.transport import TransportWrapper
from openenv.core.client_flows import ClientFlows
from openenv.core.generic_client import GenericEnvClient
from openenv.core.protocol.messages import Reply, Request, error_from_wire
from openenv.errors import CallTimeout, CapacityReached, ConnectionFailed, OpenEnvError, SessionLost

Flows = ClientFlows[GenericEnvClient]

#: Members' calls in one message, which bounds its size.
_CALLS_AT_ONCE = 512


@dataclass
class Server:
    """One target of a vector, with what its ``group_info`` said."""

    #: A client to make others from. It has no session.
    flows: Flows
    #: The most members that a session can hold, or 0 if the server knows nothing of groups.
    max_size: int
    cores: int
    #: The autoreset mode of a simulator that is a batch already.
    batch: str | None
    reconnect_timeout: float


class _Ask(NamedTuple):
    """What a member's flow yields to ``Group.gather``, which answers with the reply."""

    at: int
    request: Request


class Group:
    """Carries its members' requests to one session, and opens another once that is lost.

    Args:
        server: Where the session is opened.
        size: The number of members.
        spares: The servers to move to if that one is gone.
        restart: A call that times out ends the session, as its members will get a new one.
    """

    def __init__(self, server: Server, size: int, spares: Sequence[Server], restart: bool) -> None:
        self.server, self.size = server, size
        self.first_server = server
        #: The session's client, or None until one is needed.
        self.flows: Flows | None = None
        #: By place in the group, the members whose environment is gone, and why.
        self.lost: dict[int, OpenEnvError] = {}
        #: How many transports others have wrapped around the members' own.
        self.wrappers = 0
        self._spares, self._restart = spares, restart
        self._gathering = self._closed = False
        self._may_come_back = False
        self._recoveries = 0
        self._opening = FifoLock()

    @property
    def session(self) -> Session | None:
        """The open session, if there is one."""
        return self.flows.session if self.flows else None

    @property
    def recoveries(self) -> int:
        """How many times a session of this group has been rebuilt."""
        return self._recoveries + (self.flows.client.recoveries if self.flows else 0)

    def take_over(self, flows: Flows) -> None:
        """Use the session of a client of ``server``."""
        self.flows = flows
        flows.recover_on(one.flows for one in self._fitting() if one is not self.server)

    def connect(self) -> Flow[Flows]:
        """Return the session's client, after opening a session if there is none.

        Raises:
            OpenEnvError: No server would give one.
        """
        while self.flows is None:
            yield from self._opening.holding(self._open_patiently)
        return self.flows

    def send(self, request: Request) -> Flow[Any]:
        """Send a request to the session, and return its data. A lost session loses every member."""
        flows = self.flows or (yield from self.connect())
        try:
            return (yield from flows.call(request))
        except OpenEnvError as error:
            if flows.session is None or (self._restart and isinstance(error, CallTimeout)):
                yield from self._lose(error)
            raise

    def call(self, at: int, request: Request) -> Flow[Reply]:
        """Run one member's request, and raise the error in its reply."""
        if at in self.lost:
            raise self.lost[at]
        if self.size == 1 and (request.op != "reset" or not self.server.max_size):
            return (yield from self._call_directly(request))
        if self._gathering:
            reply: Reply = yield typing.cast(Need, _Ask(at, request))
        else:
            (reply,) = yield from self._exchange([_Ask(at, request)])
        if reply.error is not None:
            raise error_from_wire(reply.error)
        return reply

    def gather(self, flows: Mapping[int, Flow[Any]]) -> Flow[dict[int, Any]]:
        """Run members' flows side by side, with one message for each round of their requests.

        Returns:
            Under the same keys, each flow's result or the ``Exception`` that it raised.
        """
        outcomes: dict[int, Any] = {}
        answers: dict[int, Any] = dict.fromkeys(flows)
        try:
            while answers:
                asks: dict[int, _Ask] = {}
                for key, answer in answers.items():
                    try:
                        asks[key] = yield from self._next_ask(flows[key], answer)
                    except _Finished as end:
                        outcomes[key] = end.args[0]
                answers = yield from self._answer(asks)
        finally:
            for flow in flows.values():
                flow.close()
        return {key: outcomes[key] for key in flows}

    def renew(self, at: int) -> Flow[None]:
        """Close one member's environment. Its next call builds another."""
        if self.lost.pop(at, None) or self._closed or self.flows is None:
            return
        if self.size == 1:
            yield from self._disconnect()
            return
        try:
            yield from self.call(at, Request("close"))
        finally:
            self.lost.pop(at, None)

    def close(self) -> Flow[None]:
        """End the session for good."""
        self._closed = True
        yield from self._disconnect()

    def _open_patiently(self) -> Flow[None]:
        """Open a session, unless another member's call has. Wait for a server that restarts."""
        give_up, attempt = after(self.server.reconnect_timeout), 0
        while self.flows is None:
            try:
                yield from self._open()
            except ConnectionFailed:
                if not self._may_come_back or passed(give_up):
                    self._may_come_back = False
                    raise
                yield Wait(None, False, after(backoff(attempt)))
                attempt += 1

    def _fitting(self) -> list[Server]:
        return [one for one in self._spares if self.size <= max(1, one.max_size)]

    def _open(self) -> Flow[None]:
        failures = []
        for server in (self.server, *(one for one in self._fitting() if one is not self.server)):
            flows = ClientFlows(server.flows.sibling())
            try:
                yield from flows.connect()
            except BaseException as error:
                flows.abandon()
                if not isinstance(error, ConnectionFailed | CapacityReached):
                    raise
                failures.append(error)
                continue
            self.server = server
            self.take_over(flows)
            return
        raise failures[0]

    def _disconnect(self) -> Flow[None]:
        flows, self.flows = self.flows, None
        if flows is not None:
            self._recoveries += flows.client.recoveries
            yield from flows.close()

    def _lose(self, error: OpenEnvError) -> Flow[None]:
        self.lost = dict.fromkeys(range(self.size), error)
        self._may_come_back = not error.details.get("unreachable")
        with contextlib.suppress(OpenEnvError):
            yield from self._disconnect()

    def _call_directly(self, request: Request) -> Flow[Reply]:
        before = self.flows.identity if self.flows and self.session else None
        data = yield from self.send(request)
        session = self.session
        if before is not None and (self.flows and self.flows.identity) is not before:
            # A client's reset replaces a session that has ended, and says nothing.
            error = SessionLost("The session had ended since its last call.")
            yield from self._lose(error)
            raise error
        return Reply(data=data, settings=session.settings if session else None)

    def _next_ask(self, flow: Flow[Any], answer: Any) -> Flow[_Ask]:
        """Advance a member's flow to its next request, doing any other waiting on the way."""
        while True:
            self._gathering = True
            try:
                need = (flow.throw if isinstance(answer, BaseException) else flow.send)(answer)
            except StopIteration as end:
                raise _Finished(end.value) from None
            except Exception as error:
                raise _Finished(error) from None
            finally:
                self._gathering = False
            if isinstance(need, _Ask):
                return need
            try:
                answer = yield need
            except Exception as error:
                answer = error

    def _answer(self, asks: Mapping[int, _Ask]) -> Flow[dict[int, Reply | OpenEnvError]]:
        answers: dict[int, Reply | OpenEnvError] = {}
        keys = list(asks)
        at_once = _CALLS_AT_ONCE // max((_weight(one.request) for one in asks.values()), default=1)
        for start in range(0, len(keys), at_once):
            some = keys[start : start + at_once]
            answers |= {key: self.lost[asks[key].at] for key in some if asks[key].at in self.lost}
            if some := [key for key in some if key not in answers]:
                try:
                    replies = yield from self._exchange([asks[key] for key in some])
                    answers.update(zip(some, replies, strict=True))
                except OpenEnvError as error:
                    answers |= dict.fromkeys(some, error)
        return answers

    def _exchange(self, asks: Sequence[_Ask]) -> Flow[list[Reply]]:
        calls = [[at, request.op, request.data] for at, request in asks]
        data = {"size": self.size, "calls": calls}
        replies = yield from self.send(Request("group_call", 0, data, exact=asks[0].request.exact))
        return msgspec.convert(replies, list[Reply])


def _weight(request: Request) -> int:
    """Return how many ordinary calls a request counts as. A checkpoint is far larger than one."""
    if request.op == "restore" and isinstance(request.data, bytes):
        return min(_CALLS_AT_ONCE, 1 + len(request.data) // 8192)
    return 16 if request.op == "checkpoint" else 1


class _Finished(Exception):
    """Holds what a member's flow returned or raised."""


class _MemberTransport(TransportWrapper):
    """Takes the place of a session of the member's own."""

    def __init__(self, group: Group, at: int) -> None:
        self._group, self._at = group, at

    def call(self, request: Request) -> Flow[Reply]:
        return self._group.call(self._at, request)

    def connect(self) -> Flow[None]:
        yield from self._group.connect()

    def close(self, *, idle: bool = True) -> Flow[None]:
        return self._group.renew(self._at)


class MemberFlows(Flows):
    """The flows of member ``at`` of a group, through a client that has no session of its own."""

    def __init__(self, client: GenericEnvClient, group: Group, at: int) -> None:
        super().__init__(client)
        self._group, self._at = group, at
        super().wrap(_MemberTransport(group, at))

    @property
    def session(self) -> Session | None:
        return None if self._at in self._group.lost else self._group.session

    def session_check(self) -> Callable[[], bool]:
        group, at = self._group, self._at
        return lambda: at not in group.lost and group.session is not None

    def close(self) -> Flow[None]:
        """Let go of the server. The session is the group's to end."""
        self.abandon()
        yield from ()

    def wrap(self, wrapper: TransportWrapper) -> None:
        super().wrap(wrapper)
        self._group.wrappers += 1

    def unwrap(self, wrapper: TransportWrapper) -> None:
        self._group.wrappers -= self.wrapper(type(wrapper)) is not None
        super().unwrap(wrapper)
