"""Brings a live environment to any step of a recording."""

from __future__ import annotations

import contextlib
from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import CapacityReached, EnvError, InvalidRequest, Unsupported
from openenv.recording._timeline import Call, Timeline

#: Snapshots spare a step back the replay of the whole episode. Each is a sleeping process.
_STEPS_PER_SNAPSHOT = 250
_MAX_SNAPSHOTS = 32


class Seeker:
    """Replays only the calls that lead to a step, from the nearest point that it can return to."""

    def __init__(self, env: SyncEnvClient, timeline: Timeline) -> None:
        self.env = env
        self._timeline = timeline
        self._at: Call | None = None
        self._result: StepResult[dict[str, Any]] | None = None
        self._snapshots: dict[Call, str] = {}

    def seek(self, goal: Call) -> StepResult[dict[str, Any]]:
        """Return what the environment gives at ``goal``, which must not have failed.

        Raises:
            OpenEnvError: A call that worked in the recording fails now.
        """
        path = []
        start: Call | None = goal
        while start is not None and start is not self._at and start not in self._snapshots:
            path.append(start)
            start = start.after
        # A failure leaves the position unknown, and may have taken the snapshots with it.
        at, snapshots = self._at, self._snapshots
        self._at, self._snapshots = None, {}
        if start is not None and start is not at:
            self._result = self.env.restore(snapshots[start])
        for call in reversed(path):
            if call.failed:
                with contextlib.suppress(InvalidRequest, EnvError, Unsupported):
                    self._make(call)
            elif call.op != "restore":
                self._result = self._make(call)
                if call.step and call.step % _STEPS_PER_SNAPSHOT == 0:
                    self._keep(call, snapshots)
        self._at, self._snapshots = goal, snapshots
        assert self._result is not None
        return self._result

    def _make(self, call: Call) -> StepResult[dict[str, Any]]:
        if call.op == "step":
            return self.env.step(call.action)
        return self.env.reset(**self._timeline.row(call).reset_options())

    def _keep(self, call: Call, snapshots: dict[Call, str]) -> None:
        if len(snapshots) == _MAX_SNAPSHOTS:
            self.env.release(snapshots.pop(next(iter(snapshots))))
        with contextlib.suppress(Unsupported, CapacityReached):
            snapshots[call] = self.env.snapshot()
