"""A session on our own wire, which resumes over a new link and runs each call exactly once."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec

from openenv.core.client.flow import Flow, Wait, after, earliest, passed
from openenv.core.client.http import HttpConnection, fetch
from openenv.core.client.links import HttpLink, WebSocketLink
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown, Overdue, WaitLimits
from openenv.core.protocol import codec, values
from openenv.core.protocol.messages import (
    GROUP_PLAYS,
    MIB,
    OUT_OF_SEQUENCE,
    SESSION_HEADER,
    TOO_LARGE,
    GroupReply,
    Reply,
    Request,
    error_from_wire,
    too_deep,
    too_large,
)
from openenv.errors import InvalidRequest, OpenEnvError, SessionLost, StepTimeout, Unsupported

#: Plain uvicorn closes a WebSocket on a message over 16 MiB. HTTP has no such limit.
RELAYED_FRAME_LIMIT = 15 * MIB
_CLOSE_SECONDS = 10.0


def backoff(attempt: int) -> float:
    """No pause at first, then doubling up to a second, with jitter to spread clients out."""
    # Not from `random`, whose sequence belongs to the caller's seeded experiment.
    jitter = 0.5 + os.urandom(1)[0] / 510
    return 0.0 if attempt == 0 else min(1.0, 0.002 * 2.0 ** min(attempt, 10)) * jitter


def read_greeting(link: WebSocketLink, limits: WaitLimits) -> Flow[dict[str, Any]]:
    """Return the server's first message, or close the link and raise its refusal."""
    try:
        reply = codec.Decoder(Reply, 0).decode((yield from link.greeting(limits)))
        if reply.error is not None:
            raise error_from_wire(reply.error)
        return check_greeting(reply.data)
    except BaseException:
        link.close()
        raise


def check_greeting(greeting: dict[str, Any]) -> dict[str, Any]:
    """Return the greeting of a server that this client can work with, or raise ``Unsupported``."""
    if not greeting.get("exact"):
        raise Unsupported(
            "The server is too old for this client: it would turn tuples and sets into lists. "
            "Upgrade openenv-runtime there, or build its image again."
        )
    return greeting


class BinarySession:
    """Numbers each request, so that one sent again over a new link is not run again.

    Args:
        address: The server that holds the session.
        options: The client's timeouts, limits and credentials.
        greeting: The server's first message, with the session's id and limits.
        link: An open link, if there is one. Otherwise the first call opens one.
    """

    def __init__(
        self,
        address: Address,
        options: ClientOptions,
        greeting: dict[str, Any],
        link: WebSocketLink | None = None,
    ) -> None:
        self.address, self.options = address, options
        self.id: str = greeting["session_id"]
        self.greeting = greeting
        #: The settings that the server last echoed.
        self.settings: dict[str, Any] | None = None
        self.link: WebSocketLink | HttpLink | None = link
        self._headers = {SESSION_HEADER: self.id}
        self.decoder = codec.Decoder(Reply, options.max_message_bytes)
        arrays: Any = codec.Decoder(GroupReply, options.max_message_bytes)
        #: For the operations whose replies have a decoder of their own.
        self.decoders: dict[str, codec.Decoder[Reply]] = dict.fromkeys(GROUP_PLAYS, arrays)
        #: A reply that takes longer than this is waited for with checks on the link.
        self.prompt_seconds = min((options.ping_interval or 20) / 10, options.message_timeout or 60)
        self.seq = 0
        self._sent_classes: set[tuple[str, type]] = set()
        #: The request that has no reply yet. It stays if its caller stops waiting.
        self.pending: bytes | None = None
        #: The latest request that was given a number, its bytes, and those of the latest reply.
        self.sent: Request | None = None
        self.sent_bytes = b""
        self.received: bytes | bytearray | memoryview = b""
        #: When the short path sent it.
        self.sent_at = 0.0
        #: Tells, from why a link failed, whether to stop waiting for this session's server.
        self.is_gone: Callable[[Address, Exception], Flow[bool]] | None = None

    @property
    def awaits_reply(self) -> bool:
        """Whether an abandoned call has yet to be answered."""
        return self.pending is not None

    def call(self, request: Request, deadline: float | None) -> Flow[Reply]:
        """Send a request, and return its reply, which may hold an error.

        Raises:
            InvalidRequest: The request cannot be encoded, or is too large.
            Overdue: The deadline passed. The next call first waits for this one's reply.
            SessionLost: The session has ended, or its server stayed out of reach.
        """
        if self.pending is not None:
            if request is self.sent:  # The short path began it.
                waited = monotonic() - self.sent_at
                return (yield from self._await_reply(deadline and deadline - waited))
            yield from self._finish_abandoned(deadline)
        request.seq, request.lz4, request.exact = self.seq + 1, True, request.exact is not False
        message = self.encode(request)
        if len(message) > self.greeting["max_message_bytes"]:
            raise too_large(self.greeting["max_message_bytes"])
        self.sent, self.sent_bytes, self.pending = request, message, message
        return (yield from self._await_reply(deadline))

    def encode(self, request: Request) -> bytes:
        """Return a request's bytes, or raise ``InvalidRequest``."""
        try:
            parts = request.data.values() if type(request.data) is dict else (request.data,)
            simple = values.needs_no_marks(request.settings, *parts)
            return codec.encode(request if simple else self._marked(request), compress=True)
        except RecursionError:
            raise too_deep() from None
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"The {request.op} request cannot be sent: {error}") from None

    def sibling(self, session_id: str) -> BinarySession:
        """Return the session that a fork of this one made."""
        session = BinarySession(
            self.address, self.options, self.greeting | {"session_id": session_id}
        )
        session.settings = self.settings
        return session

    def close(self, *, idle: bool = True, wait: bool = True) -> Flow[None]:
        """End the session, if the server can be reached. If not, it reclaims the session."""
        link = self.link if idle else None
        timeout = _CLOSE_SECONDS if wait else 1.0
        try:
            if isinstance(link, WebSocketLink) and self.pending is None:
                with contextlib.suppress(LinkDown, Overdue, OpenEnvError):
                    link.send(codec.encode(Request("close")))
                    if not wait:
                        return
                    yield from link.round_trip(b"", WaitLimits(after(timeout)))
            # The link closes when the session ends, but also when it merely breaks.
            with contextlib.suppress(LinkDown, OpenEnvError):
                yield from self._ask("DELETE", timeout)
        finally:
            if idle:
                self.drop_link()

    def drop_link(self) -> None:
        """Close the link, and leave the session to be resumed."""
        if self.link is not None:
            self.link.close()
            self.link = None

    def _finish_abandoned(self, deadline: float | None) -> Flow[None]:
        """Wait for the call that its caller gave up on, and free the copies that it made."""
        op = self.sent and self.sent.op
        try:
            made = (yield from self._await_reply(deadline)).data
        except OpenEnvError as error:
            if error.code != TOO_LARGE:
                raise
            return
        if made and op in ("snapshot", "expand"):
            handles = made if op == "snapshot" else [node[0] for node in made]
            yield from self.call(Request("release", data=handles), deadline)
        elif made and op == "fork":
            yield from self.sibling(made["session_id"]).close()

    def _marked(self, request: Request) -> Request:
        """Return the request with its tuples and sets marked."""
        others: list[type] = []
        data, settings = values.mark(request.data, others), values.mark(request.settings, [])
        marked = msgspec.structs.replace(request, data=data, settings=settings)
        classes = {(request.op, kind) for kind in others}
        if not classes <= self._sent_classes and isinstance(request.data, dict):
            # Only the server knows whether a field's type will rebuild the object.
            self._sent_classes |= classes
            marked.converted = {
                name: f"{path} is {what}"
                for name, value in request.data.items()
                for path, what in values.conversions(value, name)
                if isinstance(name, str)
            }
        return marked

    def _await_reply(self, deadline: float | None) -> Flow[Reply]:
        """Get the pending request's reply, over as many links as that takes."""
        assert self.pending is not None
        limits = WaitLimits(deadline, self.options.ping_interval, self._check_working)
        give_up: float | None = None
        attempt, linked_at = 0, 0.0
        if len(self.pending) > RELAYED_FRAME_LIMIT and self._needs_http():
            self.drop_link()
        while True:
            try:
                if self.link is None:
                    linked_at = 0.0
                    self.link = yield from self._resume(earliest(deadline, give_up))
                    linked_at = monotonic()
                    if self.greeting["busy"]:  # A long step outlasts any number of links.
                        give_up, attempt = None, min(attempt, 4)
                message = yield from self.link.round_trip(self.pending, limits)
                break
            except (LinkDown, OpenEnvError) as failure:
                if isinstance(failure, OpenEnvError):
                    self._raise_if_final(failure)
                self.drop_link()
                if give_up is None:
                    give_up = monotonic() + self.options.reconnect_timeout
                elif linked_at:
                    give_up += monotonic() - linked_at
                if attempt and self.is_gone and (yield from self.is_gone(self.address, failure)):
                    gone = f"The server at {self.address} is gone ({failure})."
                    raise SessionLost(gone, details={"unreachable": True}) from None
                if attempt and passed(give_up):
                    raise SessionLost(
                        f"The link to {self.address} broke and was not back within "
                        f"{self.options.reconnect_timeout:g} s ({failure}).",
                        details={"unreachable": True},
                    ) from None
                if passed(deadline):
                    raise Overdue from None
                yield Wait(None, False, earliest(after(backoff(attempt)), give_up, deadline))
                attempt += 1
            except BaseException as error:
                # A signal's handler can raise anything, between a read and its bookkeeping too.
                interrupted = isinstance(error, Exception | KeyboardInterrupt | SystemExit)
                if interrupted and not isinstance(error, Overdue):
                    self.drop_link()
                raise
        return self._accept(message)

    def _raise_if_final(self, error: OpenEnvError) -> None:
        """Any other refusal, a proxy's 429 say, leaves open whether the request ran. So retry."""
        if isinstance(error, SessionLost | StepTimeout):
            raise error
        if error.code == TOO_LARGE:
            ran = not isinstance(error, InvalidRequest)  # Then it is the reply that is too large.
            self.seq, self.pending = self.seq + ran, None
            raise error

    def _accept(self, message: bytes | bytearray) -> Reply:
        """Decode a reply, and check that it answers the pending request."""
        assert self.sent is not None
        expected = self.seq + 1
        try:
            reply = self.decoders.get(self.sent.op, self.decoder).decode(message)
        except InvalidRequest as error:
            self.seq, self.pending = expected, None
            problem = (
                "is over max_message_size_mb" if error.code == TOO_LARGE else f"is bad: {error}"
            )
            raise OpenEnvError(f"The call ran, but its reply {problem}.", code=error.code) from None
        if reply.seq == expected:
            self.seq, self.pending, self.received = expected, None, message
            if reply.settings is not None:
                self.settings = reply.settings
            if isinstance(self.link, HttpLink) and self.options.transport == "ws":
                self.drop_link()
            return reply
        if reply.seq == 0 and reply.error and reply.error.get("code") != OUT_OF_SEQUENCE:
            self.pending = None
            raise error_from_wire(reply.error)
        raise SessionLost("Another client has used this session, so its episode cannot be trusted.")

    def _needs_http(self) -> bool:
        large = len(self.pending or b"") > RELAYED_FRAME_LIMIT
        return self.options.transport == "http" or (large and self.greeting["mode"] != "handover")

    def _resume(self, limit: float | None) -> Flow[WebSocketLink | HttpLink]:
        """Open a new link to this session, or raise ``LinkDown``."""
        # Even the last attempt gets long enough to succeed.
        deadline = earliest(
            after(self.options.connect_timeout), limit and max(limit, monotonic() + 1)
        )
        if self._needs_http():
            self.greeting["busy"] = False
            connection = yield from HttpConnection.open(self.address, self.options, deadline)
            return HttpLink(connection, self._headers)
        limits = WaitLimits(deadline)
        try:
            link = yield from WebSocketLink.open(self.address, self.options, self._headers, limits)
            if not link.binary:
                link.close()
                raise SessionLost(f"Another kind of server now answers at {self.address}.")
            self.greeting = yield from read_greeting(link, limits)
        except Overdue:
            raise LinkDown("the server did not answer in time") from None
        return link

    def _check_working(self) -> Flow[None]:
        """After a silence, tell a long step from a dead link by asking the front."""
        try:
            status = yield from self._ask("GET", self.options.ping_timeout or 3600)
        except (SessionLost, StepTimeout) as error:
            if not error.details.get("draining"):  # Then a running step still gets its answer.
                raise LinkDown("the session has ended") from None
        except OpenEnvError:
            pass  # A proxy that passes only the WebSocket on cannot say.
        else:
            if not status["busy"]:
                raise LinkDown("a request or its reply went missing")

    def _ask(self, method: str, timeout: float) -> Flow[Any]:
        path = "/sessions/current"
        return fetch(self.address, self.options, method, path, timeout, self._headers)
