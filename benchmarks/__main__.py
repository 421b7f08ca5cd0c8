"""Runs the named sections, or all of them: `python -m benchmarks [SECTION...]`."""

from __future__ import annotations

import os
import platform
import sys

from benchmarks.copying import copying
from benchmarks.evaluation import evaluation
from benchmarks.latency import delay, latency, sizes
from benchmarks.pairs import install, peers
from benchmarks.profiling import profile
from benchmarks.recovery import recovery
from benchmarks.sandbox import sandbox
from benchmarks.scale import scale, soak
from benchmarks.search import search
from benchmarks.vectors import cartpoles, members, vectors

SECTIONS = {
    one.__name__: one
    for one in (
        *(peers, vectors, cartpoles, members, recovery, profile),
        *(install, latency, sizes, delay, copying, search, sandbox, evaluation, scale, soak),
    )
}

chosen = sys.argv[1:] or list(SECTIONS)
if unknown := set(chosen) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()!r}. Known: {', '.join(SECTIONS)}.")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in chosen:
    SECTIONS[name]()
