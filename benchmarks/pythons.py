"""A benchmark in its own Python, against a plain loop in that interpreter."""

from __future__ import annotations

import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.players import MEMBERS, Steps

_PROCGEN = "gym:procgen:procgen-coinrun-v0"
_OWN: dict[str, Any] = {"python": "3.10", "requires": ["procgen==0.10.7", "gym==0.23.1", "numpy<2"]}


def plain_loop() -> Steps:
    """It runs in Procgen's interpreter, and neither stacks the results nor keeps them."""
    import gym
    import numpy as np
    import procgen  # noqa: F401  It registers the id.

    envs = [gym.make("procgen-coinrun-v0") for _ in range(MEMBERS)]
    for env in envs:
        env.reset()
    for row in itertools.cycle(np.random.default_rng(0).integers(15, size=(997, MEMBERS)).tolist()):
        for env, action in zip(envs, row, strict=True):
            if env.step(action)[2]:
                env.reset()
        yield MEMBERS


def _first_observation(target: str, **keywords: Any) -> float:
    import openenv

    started = time.perf_counter()
    with openenv.make(target, **keywords) as env:
        env.reset()
        return time.perf_counter() - started


def pythons() -> None:
    from benchmarks.racing import Pair, heat, options
    from benchmarks.report import ratio_row, table
    from openenv.core.loading.builds import interpreter_of
    from openenv.core.loading.own_python import OwnPython

    def rates() -> Iterator[list[str]]:
        pair = Pair(
            "procgen",
            "16 Procgens in groups",
            "A plain loop in Procgen's Python",
            (sys.executable, "our_vector", _PROCGEN, MEMBERS, _OWN),
            (
                lambda: interpreter_of(OwnPython(_OWN["python"], tuple(_OWN["requires"]))),
                "benchmarks.pythons:plain_loop",
            ),
        )
        for _, ours, theirs in heat([pair]):
            yield [pair.name, *ratio_row(pair.work, pair.against, ours, theirs)]

    def starts() -> Iterator[list[str]]:
        cases = {
            "CartPole, in the worker": ("gym:CartPole-v1", {}),
            "CartPole, in a cached environment": ("gym:CartPole-v1", {"requires": ["gymnasium"]}),
            "Procgen, in a cached environment": (_PROCGEN, _OWN),
        }
        if any(part in "start" for part in options.rows):
            options.measured += 1
            rounds = [
                [_first_observation(target, **keywords) for target, keywords in cases.values()]
                for _ in range(1 + min(options.rounds, 5))
            ]
            for name, seconds in zip(cases, zip(*rounds[1:], strict=True), strict=True):
                yield [name, f"{statistics.median(seconds):.2f}"]

    header = ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)")
    table("A benchmark's own Python, in steps per second", header, rates())
    table("From `make` to the first observation", ("Benchmark", "Seconds"), starts())
