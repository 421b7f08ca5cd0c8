"""Many sessions on one server: throughput, memory, leaks, and what a cluster would need."""

from __future__ import annotations

import contextlib
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from benchmarks.latency import SUBJECTS
from benchmarks.report import table
from openenv.core import GenericEnvClient
from openenv.core.client.flow import Batch
from openenv.core.client_flows import ClientFlows
from openenv.core.connecting import connect
from openenv.core.protocol import codec
from openenv.core.protocol.messages import Reply
from tests.support.servers import running_server, wait_until

LEVELS = (1, 16, 256, 2048)
CLUSTER = 16_384
_SECONDS = 4.0
_MEMORY_FLOOR = 2e9


@dataclass
class Load:
    sessions: int
    rate: float
    pss_mb: float
    #: CPU microseconds per step.
    worker_us: float
    client_us: float


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:  # Unlike cpu_times, this is not rounded to 10 ms per process.
        with open(f"/proc/{process.pid}/schedstat") as statistics:
            total += int(statistics.read().split()[0])
    return total / 1e9


def _step_all(clients: list[GenericEnvClient], action: dict[str, int], seconds: float) -> int:
    """Step every client at once, over and over. Any failure ends the benchmark."""
    batch: Batch[int] = Batch()
    done, steps, until = [False] * len(clients), 0, time.perf_counter() + seconds
    while not steps or time.perf_counter() < until:
        for index, client in enumerate(clients):
            op, data = ("reset", {}) if done[index] else ("step", action)
            batch.start(index, ClientFlows(client).play(op, data))
        for index, result in batch.collect().items():
            if isinstance(result, Exception):
                raise result
            done[index] = result.done
        steps += len(clients)
    return steps


def _ramp(target: str, action: dict[str, int]) -> Iterator[Load]:
    flags = ("--max-sessions", str(LEVELS[-1]))
    with running_server(target, *flags) as server, contextlib.ExitStack() as stack:
        front = psutil.Process(server.pid)

        def pss() -> int:
            return sum(one.memory_full_info().pss for one in (front, *server.descendants()))

        clients: list[GenericEnvClient] = []
        idle = pss()
        for level in LEVELS:
            while len(clients) < level:
                if psutil.virtual_memory().available < _MEMORY_FLOOR:
                    print(f"Memory is low: stopped at {len(clients)} sessions.")
                    return
                clients.append(stack.enter_context(connect(server.url)))
                clients[-1].reset()
            _step_all(clients, action, 0.5)
            family = [front, *server.descendants()]
            theirs, ours, started = cpu_seconds(family), time.process_time(), time.perf_counter()
            steps = _step_all(clients, action, _SECONDS)
            rate, ours = steps / (time.perf_counter() - started), time.process_time() - ours
            theirs = cpu_seconds(family) - theirs
            yield Load(
                level,
                rate,
                (pss() - idle) / level / 1e6,
                *(1e6 * cpu / steps for cpu in (theirs, ours)),
            )


def _reply_bytes(target: str, action: dict[str, int]) -> float:
    with connect(target).sync() as env:
        env.reset(seed=0)
        results = (vars(env.step(action)) for _ in range(500))
        return sum(len(codec.encode(Reply(1, one), compress=True)) for one in results) / 500


def scale() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16_384), hard))
    loads = {name: list(_ramp(*subject)) for name, subject in SUBJECTS.items()}
    table(
        "Sessions at once",
        (
            "Environment",
            "Sessions",
            "Steps/s",
            "PSS per session, MB",
            "Server CPU per step, µs",
            "Client CPU per step, µs",
        ),
        (
            [
                name,
                f"{one.sessions:,}",
                f"{one.rate:,.0f}",
                f"{one.pss_mb:.1f}",
                f"{one.worker_us:.0f}",
                f"{one.client_us:.0f}",
            ]
            for name in loads
            for one in loads[name]
        ),
    )

    def estimate(name: str) -> list[str]:
        load, steps, size = loads[name][-1], CLUSTER * 10, _reply_bytes(*SUBJECTS[name])
        cores = (f"{steps * cost / 1e6:.0f}" for cost in (load.worker_us, load.client_us))
        return [
            name,
            f"{size:,.0f}",
            f"{CLUSTER * load.pss_mb / 1000:.0f}",
            *cores,
            f"{steps * size * 8 / 1e9:.2f}",
        ]

    table(
        f"Estimate for {CLUSTER:,} sessions at 10 steps/s each",
        ("Environment", "Bytes per reply", "Memory, GB", "Server cores", "Client cores", "Gbit/s"),
        map(estimate, loads),
    )


def soak() -> None:
    target, action = SUBJECTS["Empty"]

    def rows() -> Iterator[list[str]]:
        with running_server(target) as server, connect(server.url).sync() as env:
            env.reset()
            family = [psutil.Process(), psutil.Process(server.pid), *server.descendants()]

            def reading(label: str) -> list[str]:
                wait_until(lambda: len(server.descendants()) == 2)
                return [
                    label,
                    *(
                        f"{one.memory_info().rss / 1e6:.1f} MB, {one.num_fds()} files"
                        for one in family
                    ),
                ]

            for part in range(1, 5):
                for _ in range(50_000):
                    env.step(action)
                for _ in range(2000):
                    with env.new_session() as visitor:
                        visitor.reset()
                yield reading(f"{part * 50_000:,} steps, {part * 2000:,} sessions")

    table("Leaks", ("After", "Client", "Front", "Template", "Worker"), rows())
