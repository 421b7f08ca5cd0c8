"""Runs contenders in processes of their own, and lets them take turns."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tests.support.servers import ROOT

ROUNDS, SECONDS = 15, 1.5
Rates = dict[str, list[float]]


class Player(subprocess.Popen[str]):
    """One of ``benchmarks.players``, which plays only when it is told to."""

    def __init__(self, python: Path | str, name: str, *arguments: str) -> None:
        self._name = name
        #: For each round, the CPU µs that the playing thread spent on one step.
        self.costs: list[float] = []
        command = [python, "-m", "benchmarks.players", name, *arguments]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)

    def rate(self, seconds: float = SECONDS) -> float:
        """Play, and return the steps per second."""
        print(seconds, file=self.stdin, flush=True)
        for line in self.stdout or ():
            if line.startswith("rate "):
                rate, cost = map(float, line.split()[1:])
                self.costs.append(cost)
                return rate
        raise SystemExit(f"The player {self._name} failed.")


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> Rates:
    for measure in contenders.values():
        measure()  # A round to warm up.
    rates: Rates = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            rates[name].append(contenders[name]())
    return rates


def race(**players: tuple[Any, ...]) -> Rates:
    with contextlib.ExitStack() as stack:
        return alternate(
            {name: stack.enter_context(Player(*player)).rate for name, player in players.items()}
        )
