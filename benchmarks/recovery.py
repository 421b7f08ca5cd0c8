"""What `on_crash="recover"` costs a vector while nothing dies, and how long a recovery takes."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

import openenv
from benchmarks.racing import alternate, options
from benchmarks.report import ratio_row, table
from benchmarks.scale import cpu_seconds
from openenv.core.client.journal import CALLS_BETWEEN_CHECKPOINTS
from tests.recovery.support import flows_of, kill_worker_of
from tests.support.servers import Server, running_server

#: The fewest steps between two checkpoints. Those of many quick members are further apart.
_STEPS = CALLS_BETWEEN_CHECKPOINTS
_PONG = {"game_name": "pong", "preset": "dqn"}
#: A name, the target, the members, the keywords and the rounds.
_VECTORS = (
    ('16 Pongs, `num_workers="auto"`', "atari_env", 16, _PONG | {"num_workers": "auto"}, 5),
    ("16 Pongs, a process each", "atari_env", 16, _PONG | {"num_workers": 16}, 5),
    ('64 CartPoles, `num_workers="auto"`', "gym:CartPole-v1", 64, {"num_workers": "auto"}, 5),
    ("8 CartPoles, a process each", "gym:CartPole-v1", 8, {}, 15),
)


def _play(envs: Any, server: Server, costs: list[float]) -> float:
    """Return the steps per second, and note the CPU µs that both ends spent on each."""
    steps = _STEPS * max(1, envs.num_envs // 8)  # Long enough that a round pays for a checkpoint.
    actions = np.random.default_rng(len(costs)).integers(2, size=(steps, envs.num_envs))
    ends = [psutil.Process(server.pid), *server.descendants()]
    spent, started = cpu_seconds(ends) + time.process_time(), time.perf_counter()
    for row in actions:
        envs.step(row)
    rate = actions.size / (time.perf_counter() - started)
    costs.append(1e6 * (cpu_seconds(ends) + time.process_time() - spent) / actions.size)
    return rate


def _recovery_seconds(envs: Any) -> float:
    """Kill one worker midway between two checkpoints, and time the step that follows."""
    actions = np.zeros(envs.num_envs, int)
    envs.reset(seed=0)
    for _ in range(_STEPS // 2):
        envs.step(actions)
    kill_worker_of(flows_of(envs))
    started = time.perf_counter()
    envs.step(actions)
    assert envs.recoveries == 1
    return time.perf_counter() - started


def _rows() -> Iterator[list[str]]:
    for work, target, count, keywords, rounds in _VECTORS:
        with running_server(target) as server:
            make = functools.partial(openenv.make_vec, server.url, count, **keywords)
            with make(on_crash="recover") as on, make() as off:
                vectors, costs = {"on": on, "off": off}, {"on": list[float](), "off": list[float]()}
                turns = {}
                for name, envs in vectors.items():
                    envs.reset(seed=0)
                    turns[name] = functools.partial(_play, envs, server, costs[name])
                rates = alternate(turns, 1 if options.short else rounds)
                work, _, *speeds = ratio_row(work, "", rates["on"], rates["off"])
                cpu = sum(costs["on"][1:]) / sum(costs["off"][1:])
                yield [work, *speeds, f"{cpu:.3f}", f"{_recovery_seconds(on):.2f}"]


def recovery() -> None:
    speeds = ("On, steps/s", "Off, steps/s", "Ratio (range)")
    header = ("Vector", *speeds, "CPU, on over off", f"Recovering {_STEPS // 2} steps, s")
    table("Recovery", header, _rows())
