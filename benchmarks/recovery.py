"""What `on_crash="recover"` costs a vector while nothing dies, and how long a recovery takes."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import psutil

import openenv
from benchmarks.racing import options
from benchmarks.report import table
from benchmarks.scale import cpu_seconds
from openenv.core.client import journal
from tests.recovery.support import flows_of, kill_worker_of
from tests.support.servers import Server, running_server

_PONG = {"game_name": "pong", "preset": "dqn"}
#: A name, the target, the members and the keywords.
_VECTORS: tuple[tuple[str, str, int, dict[str, Any]], ...] = (
    ('16 Pongs, `num_workers="auto"`', "atari_env", 16, _PONG | {"num_workers": "auto"}),
    ('64 CartPoles, `num_workers="auto"`', "gym:CartPole-v1", 64, {"num_workers": "auto"}),
    ("8 CartPoles, a process each", "gym:CartPole-v1", 8, {"num_workers": 8}),
    ("1 Taxi", "gym:Taxi-v4", 1, {}),
)
#: The seconds of a turn, and the least and the most that a vector plays in all.
_TURN, _LEAST, _MOST = 0.1, 3.0, 7.0
_REPLAYED = 500


class _Side:
    """A vector that plays in turns, and its totals."""

    def __init__(self, envs: Any) -> None:
        self.envs, self.steps, self.seconds, self.cpu = envs, 0, 0.0, 0.0
        self._rows = itertools.cycle(np.random.default_rng(0).integers(2, size=(99, envs.num_envs)))
        self._elapsed = 0.0
        self._started: float | None = None

    def clock(self) -> float:
        """It stands between turns, so that the other side's play pays for no checkpoint."""
        return self._elapsed + (0 if self._started is None else time.monotonic() - self._started)

    def play(self, ends: list[psutil.Process]) -> None:
        spent, before = cpu_seconds(ends) + time.process_time(), self._elapsed
        self._started = time.monotonic()
        while self.clock() < before + _TURN:
            self.envs.step(next(self._rows))
            self.steps += self.envs.num_envs
        self._elapsed, self._started = self.clock(), None
        self.seconds += self._elapsed - before
        self.cpu += cpu_seconds(ends) + time.process_time() - spent


def _race(on: _Side, off: _Side, server: Server) -> list[str]:
    """Play until each session has taken a checkpoint, and stop just after one."""
    taken: list[journal.Journal] = []
    start_from = journal.Journal.start_from

    def counted(self: journal.Journal, *arguments: Any) -> None:
        taken.append(self)
        start_from(self, *arguments)

    with (
        mock.patch.object(journal, "monotonic", on.clock),
        mock.patch.object(journal.Journal, "_booked", 0.0),
        mock.patch.object(journal.Journal, "start_from", counted),
    ):
        on.envs.reset(seed=0)
        off.envs.reset(seed=0)
        sessions, ends = set(taken), [psutil.Process(server.pid), *server.descendants()]
        taken.clear()
        while not (options.short or sessions <= set(taken) or on.seconds > _LEAST):
            on.play(ends)  # To warm up, and to start just after a checkpoint.
        off.play(ends)
        for side in (on, off):
            side.steps, side.seconds, side.cpu = 0, 0.0, 0.0
        taken.clear()
        while on.seconds < (_TURN if options.short else _MOST):
            before = len(taken)
            off.play(ends)
            on.play(ends)
            if on.seconds > _LEAST and len(taken) > before and sessions <= set(taken):
                break
    ours, theirs = on.steps / on.seconds, off.steps / off.seconds
    cpu = (on.cpu / on.steps) / (off.cpu / off.steps)
    each = len(taken) / len(sessions)
    return [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.3f}", f"{cpu:.3f}", f"{each:.1f}"]


def _recovery_seconds(envs: Any) -> float:
    """Kill one worker some steps after a checkpoint, and time the step that follows."""
    actions = np.zeros(envs.num_envs, int)
    envs.reset(seed=0)
    for _ in range(_REPLAYED):
        envs.step(actions)
    kill_worker_of(flows_of(envs))
    started = time.perf_counter()
    envs.step(actions)
    assert envs.recoveries == 1
    return time.perf_counter() - started


def _rows() -> Iterator[list[str]]:
    for work, target, count, keywords in _VECTORS:
        if not any(part in work for part in options.rows):
            continue
        options.measured += 1
        with running_server(target) as server:
            make = functools.partial(openenv.make_vec, server.url, count, **keywords)
            with make(on_crash="recover") as on, make() as off:
                yield [work, *_race(_Side(on), _Side(off), server), f"{_recovery_seconds(on):.2f}"]


def recovery() -> None:
    speeds = ("On, steps/s", "Off, steps/s", "Ratio", "CPU, on over off")
    header = ("Vector", *speeds, "Checkpoints a session", f"Recovering {_REPLAYED} steps, s")
    table("Recovery", header, _rows())
