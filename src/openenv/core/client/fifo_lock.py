"""A first-come, first-served lock for flows, whichever thread or loop drives them.

Ctrl-C can strike on the way into any call, ``release`` included. So a caller acquires and
releases inside one ``try``, and releases again if anything is raised.
"""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future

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
        self.clear()

    def clear(self) -> None:
        """Forget the holder and all who wait, as a forked process must."""
        # Reentrant, as the collector may close an abandoned flow in the middle of `release`.
        self._mutex = threading.RLock()
        #: The holder, and then those waiting.
        self._queue: deque[Ticket] = deque()

    def try_acquire(self, ticket: Ticket) -> bool:
        """Take the lock if it is free, and return whether it was."""
        with self._mutex:
            if self._queue:
                return False
            self._queue.append(ticket)
            return True

    def acquire(self, ticket: Ticket, deadline: float | None = None) -> Flow[bool]:
        """Wait for the lock. Return false, and stop waiting, if the deadline came first."""
        ticket.admitted = Future()
        with self._mutex:
            self._queue.append(ticket)
            if len(self._queue) == 1:
                return True
        if (yield Join(ticket.admitted, deadline)):
            return True
        self.release(ticket)
        return False

    def release(self, ticket: Ticket) -> None:
        """Give up the lock or a place in line, if the ticket has either."""
        with self._mutex:
            queue = self._queue
            if ticket in queue:
                queue.remove(ticket)
            if queue and (successor := queue[0].admitted) is not None and not successor.done():
                successor.set_result(None)

    def is_held_by(self, ticket: Ticket) -> bool:
        """Whether a ticket that has not had to wait holds the lock."""
        with self._mutex:
            return ticket in self._queue

    def would_deadlock(self) -> bool:
        """Whether a suspended call of this very thread is in line, which blocking would stall."""
        if not self._queue:
            return False
        with self._mutex:
            return any(ticket.thread == threading.get_ident() for ticket in self._queue)
