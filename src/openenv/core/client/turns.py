"""A first-come, first-served lock for flows, whichever thread or loop drives them."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future

from openenv.core.client.flow import Flow, Join


class Turns:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        # Reentrant, as the collector may close an abandoned flow in the middle of `leave`.
        self._mutex = threading.RLock()
        #: The holder and then those waiting: each one's thread, and the future that admits it.
        self._queue: deque[tuple[int, Future[None] | None]] = deque()

    def try_enter(self) -> bool:
        with self._mutex:
            if self._queue:
                return False
            self._queue.append((threading.get_ident(), None))
            return True

    def enter(self, deadline: float | None = None) -> Flow[bool]:
        """Wait for a turn. Return false if the deadline came first."""
        admitted: Future[None] = Future()
        ticket = (threading.get_ident(), admitted)
        with self._mutex:
            self._queue.append(ticket)
            if len(self._queue) == 1:
                return True
        entered = False
        try:
            entered = bool((yield Join(admitted, deadline)))
            return entered
        finally:
            if not entered:
                with self._mutex:
                    self.leave() if self._queue[0] is ticket else self._queue.remove(ticket)

    def leave(self) -> None:
        with self._mutex:
            self._queue.popleft()
            if self._queue and (successor := self._queue[0][1]) is not None:
                successor.set_result(None)

    def would_deadlock(self) -> bool:
        """Whether a suspended call of this very thread is in line, which blocking would stall."""
        if not self._queue:
            return False
        with self._mutex:
            return any(thread == threading.get_ident() for thread, _ in self._queue)
