"""Runs the named sections, or all of them: `python -m benchmarks [SECTION[:ROW,...]...]`."""

from __future__ import annotations

import argparse
import os
import platform
import sys

from benchmarks.chess_games import chess
from benchmarks.copying import copying
from benchmarks.evaluation import evaluation
from benchmarks.grading import grading
from benchmarks.interfaces import interfaces
from benchmarks.latency import delay, latency, sizes
from benchmarks.members import members
from benchmarks.pairs import install, peers
from benchmarks.profiling import profile
from benchmarks.pythons import pythons
from benchmarks.racing import options
from benchmarks.recovery import recovery
from benchmarks.sandbox import sandbox
from benchmarks.saving import saving
from benchmarks.scale import scale, soak
from benchmarks.search import search
from benchmarks.self_play import self_play
from benchmarks.vectors import games, vectors

SECTIONS = {
    one.__name__: one
    for one in (
        *(peers, vectors, games, pythons, interfaces, members, recovery, saving, profile),
        *(install, latency, sizes, delay, copying, search, sandbox, grading, evaluation),
        *(self_play, chess, scale, soak),
    )
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "sections",
    nargs="*",
    metavar="SECTION[:ROW,...]",
    help=f"{', '.join(SECTIONS)}. In a table with named rows, ROW is any part of a name.",
)
parser.add_argument("--rounds", type=int, help=f"paired rounds (default: {options.rounds})")
parser.add_argument("--seconds", type=float, help=f"for each round (default: {options.seconds})")
parser.add_argument("--short", action="store_true", help="few, short rounds, and small sizes")
arguments = parser.parse_intermixed_args()

chosen = [one.partition(":") for one in arguments.sections or SECTIONS]
if unknown := {name for name, _, _ in chosen} - set(SECTIONS):
    parser.error(f"Unknown section {unknown.pop()!r}. Known: {', '.join(SECTIONS)}.")
if arguments.short:
    options.short, options.rounds, options.seconds = True, 3, 0.3
options.rounds = arguments.rounds or options.rounds
options.seconds = arguments.seconds or options.seconds
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name, _, rows in chosen:
    options.rows, options.measured = rows.split(","), 0
    SECTIONS[name]()
    if rows and not options.measured:
        sys.exit(f"No row of {name} has a name that contains {rows!r}.")
if options.failed:
    sys.exit(f"{options.failed} rows failed.")
