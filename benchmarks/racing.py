"""Runs contenders in processes of their own, and lets them take turns."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.servers import ROOT, running_server

Rates = dict[str, list[float]]


@dataclass
class Options:
    """What the command line asks of the running section."""

    rounds: int = 9
    seconds: float = 0.6
    #: A run that only shows that the sections work.
    short: bool = False
    #: Measure only the rows whose names contain one of these.
    rows: Sequence[str] = ("",)
    #: The rows that were measured, and those whose player failed.
    measured: int = 0
    failed: int = 0


options = Options()


class PlayerFailed(Exception):
    pass


class Player(subprocess.Popen[str]):
    """A function of ``benchmarks.players``, or ``MODULE:FUNCTION``, which plays when told to."""

    def __init__(self, python: Path | str, name: str, *arguments: Any) -> None:
        self._name = name
        #: For each round, the CPU µs that the playing thread spent on one step.
        self.costs: list[float] = []
        command = [python, "-m", "benchmarks.players", name, json.dumps(arguments)]
        pipe = subprocess.PIPE
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=self._log, text=True, cwd=ROOT)

    def rate(self, seconds: float | None = None) -> float:
        """Play, and return the steps per second."""
        with contextlib.suppress(BrokenPipeError):
            print(seconds or options.seconds, file=self.stdin, flush=True)
        for line in self.stdout or ():
            if line.startswith("rate "):
                rate, cost = map(float, line.split()[1:])
                self.costs.append(cost)
                return rate
        self._log.seek(0)
        raise PlayerFailed(f"{self._log.read()[-3000:]}\nThe player {self._name} failed.")

    def __exit__(self, *error: Any) -> None:
        with self._log, contextlib.suppress(BrokenPipeError):
            super().__exit__(*error)


def alternate(contenders: Mapping[Any, Callable[[], float]], rounds: int | None = None) -> Rates:
    for measure in contenders.values():
        measure()  # A round to warm up.
    rates: Rates = {name: [] for name in contenders}
    for number in range(rounds or options.rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            rates[name].append(contenders[name]())
    return rates


class Served(NamedTuple):
    """Stands for the URL of a server of this target, among a player's arguments."""

    target: str


#: An interpreter or a function that finds one, a player's name, and its arguments.
Entry = Sequence[Any]


def _race(entries: Mapping[str, Entry], seconds: float | None = None) -> tuple[Rates, Rates]:
    """Return each player's steps per second, and its thread's CPU µs for each, round by round."""
    with contextlib.ExitStack() as stack:
        urls: dict[Served, str] = {}

        def resolved(part: Any) -> Any:
            if not isinstance(part, Served):
                return part() if callable(part) else part
            if part not in urls:
                urls[part] = stack.enter_context(running_server(part.target)).url
            return urls[part]

        players = {
            name: stack.enter_context(Player(*map(resolved, entry)))
            for name, entry in entries.items()
        }
        for player in players.values():
            player.rate(0.001)  # No round may overlap another player's start.
        rates = alternate({name: lambda p=one: p.rate(seconds) for name, one in players.items()})
        return rates, {name: one.costs[-options.rounds :] for name, one in players.items()}


def race(**entries: Entry) -> Rates:
    return _race(entries)[0]


class Pair(NamedTuple):
    """A row of a table, which the command line chooses by its name."""

    name: str
    work: str
    against: str
    ours: Entry
    theirs: Entry
    #: Compare the playing threads' CPU for a step, in place of their rates.
    cpu: bool = False


def heat(
    pairs: Sequence[Pair], seconds: float | None = None
) -> Iterator[tuple[Pair, list[float], list[float]]]:
    """Race the chosen pairs in the same rounds. A player that several of them name runs once."""
    chosen = [pair for pair in pairs if any(part in pair.name for part in options.rows)]
    options.measured += len(chosen)
    entries = {repr(one): one for pair in chosen for one in (pair.ours, pair.theirs)}
    try:
        rates, costs = _race(entries, seconds)
    except PlayerFailed as error:
        options.failed += len(chosen)
        print(error, "Not measured:", *(pair.name for pair in chosen), file=sys.stderr)
        return
    for pair in chosen:
        figures = costs if pair.cpu else rates
        yield pair, figures[repr(pair.ours)], figures[repr(pair.theirs)]
