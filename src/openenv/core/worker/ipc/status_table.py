"""Shared memory where workers publish what the front needs for deadlines and metrics."""

from __future__ import annotations

import bisect
import mmap
import os
import secrets
import sys
import tempfile
from time import monotonic

import numpy as np

from openenv.core._util.memory_file import memory_file
from openenv.core.env.arrays import NDArray

#: Upper bounds, in seconds, of the step latency histogram.
LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)

# Columns before STEP_SECONDS describe a row's present session. The rest only ever grow, so that
# their sums count the sessions that have ended too.
PID, BUSY, STEP_SINCE, LAST_SEEN, LINKED, REQUESTS, STEP_SECONDS, FIRST_BUCKET = range(8)
#: Rows are whole cache lines, so that workers on different cores do not share one.
_COLUMNS = 24
_ROW_BYTES = _COLUMNS * 8


class StatusTable:
    """A table with a row of floats for each session. ``location`` lets a child open it."""

    def __init__(self, rows: int, location: int | str | None = None) -> None:
        self.rows = rows
        size = rows * _ROW_BYTES
        if sys.platform == "win32":
            self.location = location or f"openenv-{secrets.token_hex(16)}"
            self._memory = mmap.mmap(-1, size, self.location)
        else:
            self.location = _new_shared_file(size) if location is None else int(location)
            os.set_inheritable(self.location, False)
            self._memory = mmap.mmap(self.location, size)
        self.array: NDArray = np.frombuffer(self._memory, np.float64).reshape(rows, _COLUMNS)

    def row(self, index: int) -> Row:
        start = index * _ROW_BYTES
        return Row(memoryview(self._memory)[start : start + _ROW_BYTES].cast("d"))

    def close(self) -> None:
        if isinstance(self.location, int):
            os.close(self.location)


def _new_shared_file(size: int) -> int:
    if sys.platform == "linux":  # A container may have no writable folder.
        descriptor = memory_file("openenv-status")
    else:
        descriptor, path = tempfile.mkstemp(prefix="openenv-status-")
        os.unlink(path)
    os.ftruncate(descriptor, size)
    return descriptor


class Row:
    """One session's cells of the status table. Its worker writes them, and the front reads."""

    def __init__(self, cells: memoryview[float]) -> None:
        self.cells = cells

    def clear(self) -> None:
        for column in range(STEP_SECONDS):
            self.cells[column] = 0

    def step_started(self) -> None:
        self.cells[STEP_SINCE] = monotonic()

    def steps_ended(self, count: int, since: float) -> float:
        """Count steps, each as an equal share of the time ``since`` they began. Return the time."""
        cells, seconds = self.cells, (now := monotonic()) - since
        cells[STEP_SINCE] = 0
        cells[STEP_SECONDS] += seconds
        cells[FIRST_BUCKET + bisect.bisect_left(LATENCY_BOUNDS, seconds / (count or 1))] += count
        return now

    def step_ended(self) -> None:
        self.steps_ended(1, self.cells[STEP_SINCE])
