"""Notices time in which the front, or one of its processes, was not running."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic

from openenv.core.worker import processes

#: A shorter delay is the scheduler's everyday lateness.
_LEAST_PAUSE = 0.1
#: How many processes one sweep looks at, so that thousands of sessions do not stall the front.
_LOOKS_PER_SWEEP = 512


class Pauses:
    """The times when the front was suspended, which count against no client and no step.

    Args:
        tick: The longest time between two calls of ``notice`` while the front runs.
    """

    def __init__(self, tick: float) -> None:
        self._tick = tick
        self._noticed = monotonic()
        #: When each pause ended, and its length.
        self._pauses: deque[tuple[float, float]] = deque(maxlen=64)

    def notice(self) -> float:
        """Return the length of the pause that has just ended, or 0."""
        now = monotonic()
        pause, self._noticed = now - self._noticed - self._tick, now
        if pause < _LEAST_PAUSE:
            return 0.0
        self._pauses.append((now, pause))
        return pause

    def awake_since(self, moment: float) -> float:
        """Return the seconds since ``moment`` in which the front was running."""
        paused = sum(min(pause, end - moment) for end, pause in self._pauses if end > moment)
        return monotonic() - moment - paused


class StoppedProcesses:
    """Finds the processes that a signal has kept stopped for too long. Linux only.

    Args:
        candidates: Gives the processes to watch.
        pauses: The front's own pauses.
        limit: The seconds for which a process may be stopped.
    """

    def __init__(
        self, candidates: Callable[[], Iterable[int]], pauses: Pauses, limit: float
    ) -> None:
        self._candidates, self._pauses = candidates, pauses
        self.limit = limit
        self._unseen: list[int] = []
        self._since: dict[int, float] = {}

    def overdue(self) -> list[int]:
        """Look at some more processes, and return each that has now been stopped past the limit."""
        unseen = self._unseen or list(self._candidates())
        batch, self._unseen = unseen[:_LOOKS_PER_SWEEP], unseen[_LOOKS_PER_SWEEP:]
        stopped = filter(processes.is_stopped, {*self._since, *batch})
        self._since = {pid: self._since.get(pid, monotonic()) for pid in stopped}
        late = [
            p for p, since in self._since.items() if self._pauses.awake_since(since) > self.limit
        ]
        for pid in late:
            del self._since[pid]
        return late
