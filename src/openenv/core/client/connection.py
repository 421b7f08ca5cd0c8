"""One client's hold on a session: one call at a time, and no fresh episode unannounced."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from openenv.core.client import flow
from openenv.core.client.binary_session import NativeSession
from openenv.core.client.fifo_lock import Ticket, Turns
from openenv.core.client.flow import Flow
from openenv.core.client.heartbeats import keeper
from openenv.core.client.opening import Session, open_session
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Overdue
from openenv.core.protocol.messages import Reply, Request, error_from_wire
from openenv.errors import CallTimeout, OpenEnvError, SessionLost, StepTimeout

#: Operations that say nothing about an episode, so that a new session can answer them.
_ABOUT_THE_ENVIRONMENT = ("describe", "metadata")
#: How long `close` lets another thread's or task's call run before ending the session under it.
_COURTESY_SECONDS = 5.0


class Connection:
    def __init__(
        self,
        candidates: Callable[[], Flow[Sequence[str]]],
        options: ClientOptions,
        providers_token: Callable[[], str | None],
    ) -> None:
        self.options = options
        self.turns = Turns()
        self.session: Session | None = None
        self._candidates = candidates
        self._providers_token = providers_token
        self._pid = os.getpid()
        #: Why the last episode is gone. Only a reset that succeeds clears it.
        self._loss: OpenEnvError | None = None
        self._restarting = False
        self._closings = 0
        self._settings: dict[str, Any] | None = None

    def adopt(self, session: Session) -> None:
        self.session, self._pid = session, os.getpid()
        keeper.watch(session, self.turns)

    def connect(self) -> Flow[None]:
        self._leave_to_parent()
        yield from self.turns.taken_for(self._session())

    def call(self, request: Request) -> Flow[Any]:
        self._leave_to_parent()
        ticket = Ticket()
        try:  # This is `taken_for`, written out to keep the path of a step short.
            if not self.turns.try_enter(ticket):
                yield from self.turns.enter(ticket)
            if request.op == "reset":
                reply = yield from self._reset(request)
            elif self._loss is None or request.op in _ABOUT_THE_ENVIRONMENT:
                reply = yield from self._exchange(request)
            else:
                raise SessionLost(
                    f"{self._loss} Call reset to start a new episode.", details=self._loss.details
                )
            if request.op == "fork" and isinstance(self.session, NativeSession):
                reply.data = self.session.sibling(reply.data["session_id"])
            self.turns.leave(ticket)
        except BaseException:
            self.turns.leave(ticket)
            raise
        for warning in reply.warnings or ():
            warnings.warn(warning, stacklevel=2)
        return reply.data

    def close(self) -> Flow[None]:
        self._leave_to_parent()
        ticket = Ticket()
        try:
            idle = yield from self.turns.enter(ticket, flow.after(_COURTESY_SECONDS))
            session, self.session = self.session, None
            self._settings, self._restarting = None, False
            self._closings += 1
            if session is not None:
                self._loss = SessionLost("This client closed its session.")
                keeper.forget(session)
                yield from session.close(idle=idle)
        finally:
            self.turns.leave(ticket)

    def abandon(self) -> None:
        """End the session without waiting, when its client is collected or the program exits."""
        session, self.session = self.session, None
        if session is not None and self._pid == os.getpid():
            self._loss = SessionLost("This client's session was ended as the program exits.")
            keeper.forget(session)
            ticket = Ticket()
            idle = self.turns.try_enter(ticket)
            with contextlib.suppress(Exception):
                flow.run(session.close(idle=idle, wait=False))
            self.turns.leave(ticket)

    def _session(self) -> Flow[Session]:
        session = self.session
        if session is None:
            session = yield from open_session(self._servers, restarting=self._restarting)
            self.adopt(session)
        return session

    def _servers(self) -> Flow[tuple[Sequence[str], ClientOptions]]:
        urls = yield from self._candidates()
        # A provider has its token only once it has started.
        token = self.options.token or self._providers_token()
        return urls, dataclasses.replace(self.options, token=token)

    def _reset(self, request: Request) -> Flow[Reply]:
        # If the session turns out to have ended earlier, this is the reset that starts afresh.
        may_retry, closings = self.session is not None, self._closings
        behind = self.session is not None and self.session.behind
        while True:
            request.settings = self._settings if self._loss else None
            try:
                reply = yield from self._exchange(request)
            except (SessionLost, StepTimeout) as error:
                ours = error.details.get("during_call") and not behind
                closed = closings != self._closings
                if not may_retry or ours or closed or isinstance(error, CallTimeout):
                    raise
                may_retry = False
                self._restarting = not error.details.get("unreachable")
            else:
                self._loss, self._restarting = None, False
                return reply

    def _exchange(self, request: Request) -> Flow[Reply]:
        session = self.session or (yield from self._session())
        timeout = self.options.message_timeout
        try:
            reply = yield from session.exchange(request, timeout and monotonic() + timeout)
            if reply.error is not None:
                raise error_from_wire(reply.error)
        except Overdue:
            raise CallTimeout(
                f"No reply to {request.op} came within message_timeout_s ({timeout:g} s). It "
                "runs at most once, and the next call waits for it to finish."
            ) from None
        except OpenEnvError as error:
            if isinstance(error, SessionLost | StepTimeout) or error.details.get("session_over"):
                self._lose(session, error)
            raise
        return reply

    def _lose(self, session: Session, error: OpenEnvError) -> None:
        keeper.forget(session)
        session.drop_link()
        if self.session is session:
            self.session, self._restarting = None, True
            self._loss = SessionLost(str(error), details=error.details)
            if session.settings is not None:
                self._settings = session.settings

    def _leave_to_parent(self) -> None:
        """After ``os.fork``, leave the session to the parent, whose replies we would steal."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        self.turns.clear()  # The thread that held a turn does not exist here.
        if self.session is not None:
            why = "This client's session belongs to the process that this one was forked from."
            self._lose(self.session, SessionLost(why))
