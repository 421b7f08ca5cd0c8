"""What a member of a vector costs, as their number grows."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

import openenv
from benchmarks.racing import options
from benchmarks.report import table
from benchmarks.scale import cpu_seconds
from tests.support.servers import Server, running_server

_MEMORY_FLOOR = 2e9


def _processes(*servers: Server) -> list[psutil.Process]:
    return [
        one for server in servers for one in (psutil.Process(server.pid), *server.descendants())
    ]


def _megabytes(processes: list[psutil.Process]) -> float:
    return sum(one.memory_full_info().pss for one in processes) / 1e6


def _costs(envs: Any, seconds: float, *servers: Server) -> tuple[float, float, float]:
    """Step at random. Return a member's step in µs: elapsed, the servers' CPU and the trainer's."""
    actions = np.random.default_rng(0).integers(2, size=(61, envs.num_envs))
    ends = _processes(*servers)

    def clocks() -> Any:
        return np.array([time.perf_counter(), cpu_seconds(ends), time.process_time()])

    for row in actions[:30]:  # By now, episodes end at their usual rate.
        envs.step(row)
    rounds = []
    for _ in range(5):
        steps, before = 0, clocks()
        while not steps or time.perf_counter() - before[0] < seconds / 5:
            envs.step(actions[steps % len(actions)])
            steps += 1
        rounds.append(1e6 * (clocks() - before) / (steps * envs.num_envs))
    elapsed, served, own = map(statistics.median, zip(*rounds, strict=True))
    return elapsed, served, own


def _pongs() -> Iterator[list[str]]:
    """Memory is the growth from a small group to a large one, which leaves out the process."""
    few, many = (2, 6) if options.short else (8, 72)
    memory = []
    with running_server("atari_env") as server:
        for count in (few, many):
            with openenv.make_vec(server.url, count, num_workers=1, preset="dqn") as envs:
                envs.reset(seed=0)
                for _ in range(10):
                    envs.step(envs.action_space.sample())
                memory.append(_megabytes(_processes(server)))
        each = (memory[1] - memory[0]) / (many - few)
        yield ["Memory for each grouped Pong, MB", f"{each:.2f}"]
        with openenv.make_vec(server.url, 16, num_workers="auto", preset="dqn") as envs:
            envs.reset(seed=0)
            _, served, own = _costs(envs, 5 * options.seconds, server)
    yield ["The workers' CPU for a step of one of 16 grouped Pongs, µs", f"{served:.0f}"]
    yield ["The trainer's, µs", f"{own:.1f}"]
    # A step waits for the workers and then for the trainer, unless `send` and `recv` overlap them.
    for name, cost in (("`step`", served / 63 + own), ("`send` and `recv`", max(served / 63, own))):
        work = f"Estimate from those for 64 cores, 8 Pongs to a worker, by {name}, steps/s"
        yield [work, f"{round(1e6 / cost, -3):,.0f}"]


def _growing() -> Iterator[list[str]]:
    trainer = [psutil.Process()]
    with running_server("gym:CartPole-v1") as first, running_server("gym:CartPole-v1") as second:
        urls = [first.url, second.url]
        with openenv.make_vec(urls, 2) as envs:
            envs.reset()
            envs.step([0, 0])
            idle, bare = _megabytes(_processes(first, second)), _megabytes(trainer)
        for count in (64, 256) if options.short else (1024, 4096, 16_384):
            if psutil.virtual_memory().available < _MEMORY_FLOOR:
                raise SystemExit(f"There is too little free memory for {count} members.")
            started = time.perf_counter()
            with openenv.make_vec(urls, count, num_workers=1) as envs:
                envs.reset(seed=0)
                opening = time.perf_counter() - started
                costs = _costs(envs, 5 * options.seconds, first, second)
                grown = _megabytes(_processes(first, second)) - idle, _megabytes(trainer) - bare
            yield [
                f"{count:,}",
                f"{1e6 / costs[0]:,.0f}",
                *(f"{one:.2f}" for one in costs),
                *(f"{1000 * one / count:.1f}" for one in grown),
                f"{1000 * opening / count:.2f}",
            ]


def members() -> None:
    table("Grouped Pongs", ("Measure", "Figure"), _pongs())
    header = ["Members", "Steps/s", "Elapsed, µs", "Servers' CPU, µs", "Trainer's CPU, µs"]
    header += ["Servers' memory, KB", "Trainer's memory, KB", "Opening and reset, ms"]
    table("CartPoles on two servers, one worker on each, for each member", header, _growing())
