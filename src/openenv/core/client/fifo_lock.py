"""A first-come, first-served lock for flows, whichever thread or loop drives them.

Ctrl-C can strike on the way into any call, ``release`` included. So a caller acquires and
releases inside one ``try``, and releases again if anything is raised.
"""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import Future, InvalidStateError
from typing import Any

import msgspec

from openenv.core.client.flow import Flow, Join


class Ticket(msgspec.Struct, eq=False):
    """One caller's place in line."""

    thread: int = msgspec.field(default_factory=threading.get_ident)
    #: Completed when the turn comes, for a caller that has had to wait.
    admitted: Future[None] | None = None


class FifoLock:
    """Lets one caller at a time hold it, in the order in which they asked."""

    def __init__(self) -> None:
        #: The holder, and then those waiting. Each use is one atomic operation of the list.
        self.queue: list[Ticket] = []
        #: What a holder has found out, for its own next turn. Any ``release`` forgets it.
        self.left_behind: Any = None

    def try_acquire(self, ticket: Ticket) -> bool:
        """Take the lock if it is free, and return whether it was."""
        self.queue.append(ticket)
        if self.queue[0] is ticket:
            return True
        self.release(ticket)
        return False

    def acquire(self, ticket: Ticket, deadline: float | None = None) -> Flow[bool]:
        """Wait for the lock. Return false, and stop waiting, if the deadline came first."""
        ticket.admitted = Future()
        self.queue.append(ticket)
        if self.queue[0] is ticket or (yield Join(ticket.admitted, deadline)):
            return True
        self.release(ticket)
        return False

    def release(self, ticket: Ticket) -> None:
        """Give up the lock or a place in line, if the ticket has either."""
        queue, self.left_behind = self.queue, None
        if ticket in queue:
            queue.remove(ticket)
        for successor in queue[:1] if queue else ():
            if successor.admitted is not None:
                with contextlib.suppress(InvalidStateError):
                    successor.admitted.set_result(None)

    def would_deadlock(self) -> bool:
        """Whether a suspended call of this very thread is in line, which blocking would stall."""
        return any(one.thread == threading.get_ident() for one in self.queue.copy())
