"""Served vectors against EnvPool and Gymnasium's, and what a member costs as their number grows."""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

import openenv
from benchmarks.peers import envpool_python
from benchmarks.racing import Player, Rates, alternate
from benchmarks.report import ratio_row, table
from benchmarks.scale import cpu_seconds
from tests.support.servers import Server, running_server

#: With BENCH_SHORT=1, a run only shows that the sections work.
_SHORT = bool(os.environ.get("BENCH_SHORT"))
_ROUNDS, _SECONDS = (2, 0.3) if _SHORT else (9, 0.8)
_LEVELS = (64, 256) if _SHORT else (1024, 4096, 16_384)
_MEMORY_FLOOR = 2e9
_HEADER = ("Work", "Against", "Ours", "Theirs", "Ratio (range)", "Reach", "Goal")


def _race(**players: tuple[Any, ...]) -> tuple[Rates, Rates]:
    """Return each player's steps per second, and its thread's CPU µs for each, round by round."""
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(Player(*one)) for name, one in players.items()}
        for player in started.values():
            player.rate(0.01)  # No round may overlap another player's start.
        turns = {name: lambda one=one: one.rate(_SECONDS) for name, one in started.items()}
        rates = alternate(turns, _ROUNDS)
        return rates, {name: one.costs[-_ROUNDS:] for name, one in started.items()}


def _atari() -> Iterator[list[str]]:
    us, envpool = sys.executable, envpool_python()
    with running_server("atari_env") as server:
        for game in ("pong", "seaquest"):
            rates, costs = _race(
                local=(us, "our_vector", "atari_env", game, "auto"),
                url=(us, "our_vector", server.url, game, "auto"),
                envpool=(envpool, "envpool_vector", game),
                each=(us, "our_vector", server.url, game),
            )
            for name, work, reach, goal in (
                ("local", f'16 {game.title()}s, `num_workers="auto"`, local, steps/s', 1, 1.25),
                ("url", "The same by URL", 1, 1.25),
                ("each", "The same, a process for each member", 0.85, 1),
            ):
                yield [*ratio_row(work, "EnvPool", rates[name], rates["envpool"], reach), f"{goal}"]
            work, against = "The trainer's CPU µs for a grouped step", "EnvPool's calling thread"
            yield [
                *ratio_row(work, against, costs["url"], costs["envpool"], 1.5, at_most=True),
                "1",
            ]
        rates, _ = _race(ours=(us, "our_made_pong", server.url), theirs=(us, "gymnasium_pong"))
        work, against = "One Pong RGB through `openenv.make`", "Gymnasium's ALE in process"
        yield [*ratio_row(work, against, rates["ours"], rates["theirs"], 0.8), "0.95"]


def _cartpoles() -> Iterator[list[str]]:
    us = sys.executable
    rates, _ = _race(
        ours=(us, "our_cartpoles", "gym:CartPole-v1", "64", "auto"),
        theirs=(us, "gymnasium_cartpoles", "sync", "64"),
    )
    work = '64 `gym:CartPole-v1`, `num_workers="auto"`, steps/s'
    yield [*ratio_row(work, "`SyncVectorEnv`", rates["ours"], rates["theirs"], 1), "1.5"]
    rates, _ = _race(
        ours=(us, "our_cartpoles", "gym-vector:CartPole-v1", "1024"),
        theirs=(us, "gymnasium_cartpoles", "vector_entry_point", "1024"),
    )
    work = "1,024 `gym-vector:CartPole-v1`, steps/s"
    yield [*ratio_row(work, "The same in process", rates["ours"], rates["theirs"], 0.4), "0.7"]


def vectors() -> None:
    table("Atari vectors", _HEADER, _atari())


def cartpoles() -> None:
    table("Vectors of a cheap environment", _HEADER, _cartpoles())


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
    few, many = (2, 6) if _SHORT else (8, 72)
    memory = []
    with running_server("atari_env") as server:
        for count in (few, many):
            with openenv.make_vec(server.url, count, num_workers=1, preset="dqn") as envs:
                envs.reset(seed=0)
                for _ in range(10):
                    envs.step(envs.action_space.sample())
                memory.append(_megabytes(_processes(server)))
        each = (memory[1] - memory[0]) / (many - few)
        yield [
            "Memory for each grouped Pong, MB",
            f"{each:.2f}",
            "2" + ", missed" * (each > 2),
            "1",
        ]
        with openenv.make_vec(server.url, 16, num_workers="auto", preset="dqn") as envs:
            envs.reset(seed=0)
            _, served, own = _costs(envs, 5 * _SECONDS, server)
    yield ["The workers' CPU for a step of one of 16 grouped Pongs, µs", f"{served:.0f}", "", ""]
    yield ["The trainer's, µs", f"{own:.1f}", "", ""]
    # A step waits for the workers and then for the trainer, unless `send` and `recv` overlap them.
    for name, cost in (("`step`", served / 63 + own), ("`send` and `recv`", max(served / 63, own))):
        work = f"Estimate from those for 64 cores, 8 Pongs to a worker, by {name}, steps/s"
        yield [work, f"{round(1e6 / cost, -3):,.0f}", "", ""]


def _growing() -> Iterator[list[str]]:
    trainer = [psutil.Process()]
    with running_server("gym:CartPole-v1") as first, running_server("gym:CartPole-v1") as second:
        urls = [first.url, second.url]
        with openenv.make_vec(urls, 2) as envs:
            envs.reset()
            envs.step([0, 0])
            idle, bare = _megabytes(_processes(first, second)), _megabytes(trainer)
        for count in _LEVELS:
            if psutil.virtual_memory().available < _MEMORY_FLOOR:
                raise SystemExit(f"There is too little free memory for {count} members.")
            started = time.perf_counter()
            with openenv.make_vec(urls, count, num_workers=1) as envs:
                envs.reset(seed=0)
                opening = time.perf_counter() - started
                costs = _costs(envs, 5 * _SECONDS, first, second)
                grown = _megabytes(_processes(first, second)) - idle, _megabytes(trainer) - bare
            yield [
                f"{count:,}",
                f"{1e6 / costs[0]:,.0f}",
                *(f"{one:.2f}" for one in costs),
                *(f"{1000 * one / count:.1f}" for one in grown),
                f"{1000 * opening / count:.2f}",
            ]


def members() -> None:
    table("Grouped Pongs", ("Measure", "Figure", "Reach", "Goal"), _pongs())
    header = ["Members", "Steps/s", "Elapsed, µs", "Servers' CPU, µs", "Trainer's CPU, µs"]
    header += ["Servers' memory, KB", "Trainer's memory, KB", "Opening and reset, ms"]
    table("CartPoles on two servers, one worker on each, for each member", header, _growing())
