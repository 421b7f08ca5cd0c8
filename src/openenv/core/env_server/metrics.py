"""Prometheus metrics, read from the workers' shared memory when someone asks."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from openenv.core.env_server.sessions.supervisor import Supervisor
from openenv.core.worker.ipc.status_table import FIRST_BUCKET, LATENCY_BOUNDS, STEP_SECONDS

_COUNTERS = {
    "opened": ("openenv_sessions_opened", "Sessions opened, forks included"),
    "refused": ("openenv_sessions_refused", "Sessions refused because the server was full"),
    "reclaimed": ("openenv_sessions_reclaimed", "Sessions ended because their client vanished"),
    "reconnects": ("openenv_reconnects", "WebSockets that resumed a session"),
    "crashes": ("openenv_crashes", "Workers that died"),
    "timeouts": ("openenv_step_timeouts", "Steps killed for running too long"),
}


class _Readings(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        supervisor = self._supervisor
        yield GaugeMetricFamily("openenv_sessions", "Open sessions", supervisor.occupied)
        yield GaugeMetricFamily("openenv_max_sessions", "Capacity", supervisor.config.max_sessions)
        for event, (name, meaning) in _COUNTERS.items():
            yield CounterMetricFamily(name, meaning, supervisor.events[event])
        totals = supervisor.status_table.array.sum(axis=0)
        counts = totals[FIRST_BUCKET:][: len(LATENCY_BOUNDS) + 1].cumsum().tolist()
        yield CounterMetricFamily("openenv_steps", "Step requests run", counts[-1])
        yield HistogramMetricFamily(
            "openenv_step_seconds",
            "Time that a step took in its worker",
            list(zip([*map(str, LATENCY_BOUNDS), "+Inf"], counts, strict=True)),
            totals[STEP_SECONDS],
        )


def exposition(supervisor: Supervisor) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Readings(supervisor))
    return generate_latest(registry)
