"""Puts one client's calls through its transport one at a time, from any thread or task."""

from __future__ import annotations

import contextlib
import os
import warnings
from typing import Any

from openenv.core.client import flow
from openenv.core.client.fifo_lock import FifoLock, Ticket
from openenv.core.client.flow import Flow
from openenv.core.client.lease import Lease
from openenv.core.client.opening import Session
from openenv.core.client.options import ClientOptions
from openenv.core.client.recovery import RecoveringTransport
from openenv.core.client.session_transport import Servers, SessionTransport
from openenv.core.client.transport import Transport
from openenv.core.protocol.messages import Request
from openenv.errors import SessionLost

#: How long `close` lets another thread's or task's call run before ending the session under it.
CLOSE_GRACE_SECONDS = 5.0


class Connection:
    """A client's lock, and the stack of transports under it.

    The arguments are those of ``SessionTransport``, which is at the bottom of the stack.
    ``options.recover`` puts a ``RecoveringTransport`` on it, and a recording goes on top.
    """

    def __init__(self, servers: Servers, lease: Lease | None, options: ClientOptions) -> None:
        self.options = options
        self.lock = FifoLock()
        self.base = SessionTransport(servers, lease, options, self.lock)
        self.recovery = RecoveringTransport(self.base) if options.recover else None
        #: The outermost transport.
        self.transport: Transport = self.recovery or self.base
        self.pid = os.getpid()
        #: A request for which the short path has taken the lock, and its ticket.
        self.begun: tuple[Request, Ticket] | None = None

    @property
    def session(self) -> Session | None:
        """The open session, if there is one."""
        return self.base.session

    @property
    def identity(self) -> object:
        """Changes when the environment is a new one, and not when a session is recovered."""
        return self.base.session if self.recovery is None else self.recovery.identity

    def call(self, request: Request) -> Flow[Any]:
        """Send a request after those before it, issue its warnings, and return its data.

        Raises:
            OpenEnvError: Whatever the transport raises.
        """
        self._check_process()
        lock, begun = self.lock, self.begun
        held = begun[1] if begun and begun[0] is request else None
        ticket = held or Ticket()
        try:
            if held:
                self.begun = None
            elif not lock.try_acquire(ticket):
                yield from lock.acquire(ticket)
            reply = yield from self.transport.call(request)
            lock.release(ticket)
        except BaseException:
            lock.release(ticket)
            raise
        for warning in reply.warnings or ():
            warnings.warn(warning, stacklevel=2)
        return reply.data

    def connect(self) -> Flow[None]:
        """Open a session, unless one is open."""
        self._check_process()
        ticket = Ticket()
        try:
            yield from self.lock.acquire(ticket)
            yield from (self.recovery or self.base).connect()
            self.lock.release(ticket)
        except BaseException:
            self.lock.release(ticket)
            raise

    def close(self) -> Flow[None]:
        """End the session, after a short wait for a call that is under way."""
        self._check_process()
        ticket = Ticket()
        try:
            idle = yield from self.lock.acquire(ticket, flow.after(CLOSE_GRACE_SECONDS))
            yield from (self.recovery or self.base).close(idle=idle)
        finally:
            self.lock.release(ticket)

    def adopt(self, session: Session) -> None:
        """Use a fork's session."""
        self.base.adopt(session)
        if self.recovery is not None:
            self.recovery.follow()

    def abandon(self) -> None:
        """End the session without waiting, when its client is collected or the program exits."""
        if self.pid == os.getpid():
            ticket = Ticket()
            with contextlib.suppress(Exception):
                flow.run(self.base.close(idle=self.lock.try_acquire(ticket), wait=False))
            self.lock.release(ticket)

    def wrap(self, wrapper: Transport) -> None:
        """Send later calls through ``wrapper``. A client has one at a time."""
        wrapper.inner, self.transport, self.lock.left_behind = self.transport, wrapper, None

    def unwrap(self, wrapper: Transport) -> None:
        """Remove ``wrapper``, if the client still has it."""
        if self.transport is wrapper:
            self.transport = wrapper.inner

    def _check_process(self) -> None:
        """After ``os.fork``, leave the session to the parent, whose replies we would steal."""
        if self.pid == os.getpid():
            return
        self.pid = os.getpid()
        self.lock.queue.clear()  # The thread that held it does not exist here.
        if self.session is not None:
            why = "This client's session belongs to the process that this one was forked from."
            self.base.lose(self.session, SessionLost(why))
