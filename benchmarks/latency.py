"""What one call costs: by environment, by observation size, and over a slow link."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil

import openenv
from atari_env import AtariEnv
from benchmarks.report import table
from openenv.core.client.pending import finish
from openenv.core.connecting import connect
from tests.support.servers import running_command, running_server

#: Each environment's target, and an action that it takes.
SUBJECTS = {
    "Empty": ("benchmarks.empty:app", {"value": 1}),
    "Pong RGB": ("atari_env", {"action_id": 0}),
}


def _milliseconds(call: Callable[[], object], times: int, then: Callable = id) -> list[float]:
    """Time ``call``. ``then`` gets its result, outside the timing."""
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        result = call()
        samples.append(1000 * (time.perf_counter() - started))
        then(result)
    return samples


def _spread(samples: list[float]) -> list[str]:
    return [f"{value:.3g}" for value in np.percentile(samples, [50, 99])]


def _calls(name: str, target: str, action: dict[str, int]) -> Iterator[list[str]]:
    with running_server(target) as server, connect(server.url).sync() as env:

        def new_episode() -> object:
            client = connect(server.url)
            client.reset()
            return client

        def fork_and_step() -> object:
            twin = env.fork()
            twin.step(action)
            return twin

        env.reset()
        steps = _milliseconds(lambda: env.step(action), 5000, lambda r: r.done and env.reset())
        yield [name, "`step`", *_spread(steps)]
        env.reset()
        for label, call in (
            ("Connect and `reset`", new_episode),
            ("`fork` and its first `step`", fork_and_step),
        ):
            yield [name, label, *_spread(_milliseconds(call, 100, lambda one: one.close()))]
        yield [name, "`snapshot`", *_spread(_milliseconds(env.snapshot, 100, env.release))]
        handle = env.snapshot()
        yield [name, "`restore`", *_spread(_milliseconds(lambda: env.restore(handle), 100))]


def latency() -> None:
    def start_cold() -> object:
        env = finish(AtariEnv.local())
        env.reset()
        return env

    def rows() -> Iterator[list[str]]:
        for name, subject in SUBJECTS.items():
            yield from _calls(name, *subject)
        cold = _milliseconds(start_cold, 5, lambda env: env.close())
        yield ["Pong RGB", "`.local()` and `reset`", f"{np.median(cold):.0f}", ""]

    table("Latency", ("Environment", "Call", "p50, ms", "p99, ms"), rows())


def _peak_megabytes(pid: int) -> float:
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


def sizes() -> None:
    def row(url: str, size: int) -> list[str]:
        with connect(url).sync() as env:
            pid = env.reset(size=1).observation["pid"]
            before = psutil.Process(pid).memory_info().rss / 1e6
            env.reset(size=size)
            step = float(np.median(_milliseconds(lambda: env.step({}), 200)))
            grown = max(0.0, _peak_megabytes(pid) - before)
        return [f"{size / 1e6:g}", f"{step:.3g}", f"{step / (size / 1e6):.2f}", f"{grown:.1f}"]

    header = ("Observation, MB", "Step, ms", "ms per MB", "Worker's peak growth, MB")
    with running_server("benchmarks.noise:app") as server:
        table("Observation size", header, (row(server.url, 10**power) for power in (5, 6, 7)))


def delay() -> None:
    def rows(name: str, target: str, **settings: str) -> Iterator[list[str]]:
        link = [sys.executable, "-m", "benchmarks.slow_link"]
        with running_server(target) as server, running_command([*link, server.port]) as relay:
            for members in (1, 16):
                with openenv.make_vec(relay.url, members, **settings) as envs:
                    envs.reset(seed=0)
                    step = functools.partial(envs.step, np.zeros(members, int))
                    median = float(np.median(_milliseconds(step, 100)))
                yield [name, str(members), f"{median:.1f}", f"{median / 20:.2f}"]

    table(
        "A link with a 20 ms round trip",
        ("Environment", "Members", "Vector step, ms", "Round trips"),
        itertools.chain(
            rows("CartPole", "gym:CartPole-v1"),
            rows("Pong, preset `dqn`", "atari_env", game_name="pong", preset="dqn"),
        ),
    )
