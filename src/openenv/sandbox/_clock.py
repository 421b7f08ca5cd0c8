"""Time that does not pass while commands wait for a busy machine."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

#: The states of a task that waits for something other than a processor, a disk or its tracer.
_AT_REST = (b"S", b"T", b"Z")
_LONGEST_SAMPLE = 0.05


class Clock:
    """Adds up the tasks' processor time, and the time for which all of them slept."""

    def __init__(self) -> None:
        self._ticks: dict[int, int] = {}
        self._sampled = time.monotonic()
        self.restart()

    def restart(self) -> None:
        """Count from 0."""
        self.seconds, self.started = 0.0, time.monotonic()

    def sample(self, tasks: Iterable[int]) -> None:
        """Count what has passed since the last call."""
        before, self._ticks, at_rest = self._ticks, {}, True
        for task in tasks:
            try:
                with open(f"/proc/{task}/task/{task}/stat", "rb", buffering=0) as file:
                    fields = file.read().rpartition(b")")[2].split()
            except OSError:
                continue
            self._ticks[task] = int(fields[11]) + int(fields[12])
            at_rest &= fields[0] in _AT_REST
        worked = sum(max(0, ticks - before.get(task, 0)) for task, ticks in self._ticks.items())
        last, self._sampled = self._sampled, time.monotonic()
        # A task may come and go without being seen to work.
        worked += bool(before.keys() - self._ticks.keys())
        slept = min(self._sampled - last, _LONGEST_SAMPLE) if at_rest else 0
        self.seconds += max(worked / os.sysconf("SC_CLK_TCK"), slept)
