"""The transport that reaches a server: it opens sessions, and reports the ones that are lost."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeAlias

from openenv.core.client.binary_session import BinarySession
from openenv.core.client.fifo_lock import FifoLock
from openenv.core.client.flow import Flow, Offload
from openenv.core.client.heartbeats import heartbeat_thread
from openenv.core.client.lease import Lease
from openenv.core.client.opening import Session, open_session
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Overdue
from openenv.core.client.transport import Transport
from openenv.core.protocol.messages import Reply, Request, error_from_wire
from openenv.errors import CallTimeout, OpenEnvError, SessionLost, StepTimeout

#: A URL, or what returns those of the replicas each time that a session is opened.
Servers: TypeAlias = str | Callable[[], Sequence[str]]

#: Operations that say nothing about an episode, so that a new session can answer them.
_ABOUT_THE_ENVIRONMENT = ("describe", "metadata")


def starts_an_episode(request: Request) -> bool:
    """Whether a request needs no earlier one, so that it opens a new session after a loss."""
    return request.op == "reset" or (request.op == "restore" and isinstance(request.data, bytes))


class SessionTransport(Transport):
    """Holds one session at a time. Once it is lost, calls raise ``SessionLost`` until a reset.

    Args:
        servers: Where sessions are opened.
        lease: On the servers, if they are a provider's.
        options: The client's timeouts, limits and credentials.
        lock: The client's lock, which the heartbeat thread takes to read an idle link.
    """

    def __init__(
        self, servers: Servers, lease: Lease | None, options: ClientOptions, lock: FifoLock
    ) -> None:
        self._servers, self.lease, self.options, self._lock = servers, lease, options, lock
        self.session: Session | None = None
        #: Why the last episode is gone. Only a reset that succeeds clears it.
        self.loss: OpenEnvError | None = None
        #: The next session waits for a server that refuses connections.
        self.restarting = False
        #: How often a session was ended on purpose, which a call that is under way checks.
        self.closings = 0
        self._settings: dict[str, Any] | None = None

    def call(self, request: Request) -> Flow[Reply]:
        if request.op != "step" and starts_an_episode(request):
            return self._reset(request)
        if self.loss is not None:
            self.check_loss(request)
        return self.send(request)

    def check_loss(self, request: Request) -> None:
        """Raise ``SessionLost`` if the request needs an episode that is gone."""
        if self.loss and not (request.op in _ABOUT_THE_ENVIRONMENT or starts_an_episode(request)):
            raise SessionLost(
                f"{self.loss} Call reset to start a new episode.", details=self.loss.details
            )

    def settings_to_resend(self) -> dict[str, Any] | None:
        """Return the settings of a session that was lost, for the reset that follows."""
        return self._settings if self.loss else None

    def clear_loss(self) -> None:
        """Note that the open session has an episode."""
        self.loss, self.restarting = None, False

    def connect(self) -> Flow[Session]:
        """Return the open session, or else a new one."""
        if (session := self.session) is None:
            session = yield from open_session(self.servers, restarting=self.restarting)
            self.adopt(session)
        return session

    def close(self, *, idle: bool = True, wait: bool = True) -> Flow[None]:
        """End the session, if any. It is not ``idle`` while another thread's call is under way."""
        session, self.session = self.session, None
        self._settings, self.restarting = None, False
        self.closings += 1
        if session is not None:
            how = "closed its session" if wait else "ended its session as the program exits"
            self.loss = SessionLost(f"This client {how}.")
            heartbeat_thread.forget(session)
            yield from session.close(idle=idle, wait=wait)

    def adopt(self, session: Session) -> None:
        """Use a session that is already open, such as a fork's, and keep it alive."""
        self.session = session
        heartbeat_thread.watch(session, self._lock)

    def lose(self, session: Session, error: OpenEnvError) -> None:
        """Stop using a session without ending it. Later calls give ``error`` as the reason."""
        heartbeat_thread.forget(session)
        session.drop_link()
        if self.session is session:
            self.session, self.restarting = None, True
            self.loss = SessionLost(str(error), details=error.details)
            if session.settings is not None:
                self._settings = session.settings

    def discard(self, error: OpenEnvError, settings: dict[str, Any] | None) -> Flow[None]:
        """End any session that is open, and act as if one with ``settings`` had been lost."""
        session, self.session = self.session, None
        self.loss, self._settings = SessionLost(str(error), details=error.details), settings
        self.restarting = not error.details.get("unreachable")
        if session is not None:
            heartbeat_thread.forget(session)
            yield from session.close()

    def send(self, request: Request) -> Flow[Reply]:
        """Run a request on the open session or a new one, whatever has been lost."""
        session = self.session or (yield from self.connect())
        timeout = self.options.message_timeout
        try:
            reply = yield from session.call(request, timeout and monotonic() + timeout)
            if reply.error is not None:
                raise error_from_wire(reply.error)
        except Overdue:
            raise CallTimeout(
                f"No reply to {request.op} came within message_timeout_s ({timeout:g} s). It "
                "runs at most once, and the next call waits for it to finish."
            ) from None
        except OpenEnvError as error:
            if isinstance(error, SessionLost | StepTimeout) or error.details.get("session_over"):
                self.lose(session, error)
            raise
        if request.op == "fork" and isinstance(session, BinarySession):
            reply.data = session.sibling(reply.data["session_id"])
        return reply

    def _reset(self, request: Request) -> Flow[Reply]:
        # If the session turns out to have ended earlier, this is the reset that starts afresh.
        may_retry, closings = self.session is not None, self.closings
        behind = self.session is not None and self.session.awaits_reply
        while True:
            request.settings = self.settings_to_resend()
            try:
                reply = yield from self.send(request)
            except (SessionLost, StepTimeout) as error:
                ours = error.details.get("during_call") and not behind
                closed = closings != self.closings
                if not may_retry or ours or closed or isinstance(error, CallTimeout):
                    raise
                may_retry = False
                self.restarting = not error.details.get("unreachable")
            else:
                self.clear_loss()
                return reply

    def servers(self) -> Flow[tuple[Sequence[str], ClientOptions]]:
        """Return the URLs to try, and the options with which to reach them."""
        urls = [self._servers] if isinstance(self._servers, str) else (yield Offload(self._servers))
        # A provider has its token only once it has started.
        token = self.options.token or (self.lease.token if self.lease else None)
        return urls, dataclasses.replace(self.options, token=token)
