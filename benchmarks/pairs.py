"""This project against its peers, in alternating rounds of one run."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.peers import OPENENV, envpool_python, footprint, openenv_python
from benchmarks.racing import alternate, race
from benchmarks.report import draw_chart, ratio_row, table
from tests.support.servers import ROOT, running_command, running_server


def _importer(python: Path | str, statement: str) -> Callable[[], float]:
    timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return lambda: 1 / float(subprocess.check_output([python, "-c", timed]))


def _comparisons(chart: dict[str, list[tuple[str, float]]]) -> Iterator[list[str]]:
    us, them, envpool = sys.executable, openenv_python(), envpool_python()
    median = statistics.median

    def their_server(app: str) -> contextlib.AbstractContextManager:
        return running_command([them, "-m", "uvicorn", app, "--port", "0"])

    with running_server("atari_env") as ours:
        with their_server("benchmarks.list_pong:app") as theirs:
            rates = race(
                ours=(us, "our_pong", ours.url),
                local=(us, "gymnasium_pong"),
                theirs=(them, "generic_pong", theirs.url),
                mixed=(them, "generic_pong", ours.url),
            )
        work = "Pong RGB, frame skip 4, one session"
        yield ratio_row(work, "OpenEnv 0.10.0", rates["ours"], rates["theirs"])
        mixed = "OpenEnv's client on our Pong server"
        yield ratio_row(mixed, "The same client on its server", rates["mixed"], rates["theirs"])
        chart[f"{work} (steps/s)"] = [
            ("openenv-runtime, isolated", median(rates["ours"])),
            ("Gymnasium, in process", median(rates["local"])),
            ("OpenEnv 0.10.0", median(rates["theirs"])),
        ]

        rates = race(
            grouped=(us, "our_vector", ours.url, 16, {"preset": "dqn"}),
            ours=(us, "our_vector", ours.url, 16, {"preset": "dqn", "num_workers": 16}),
            envpool=(envpool, "envpool_atari", "pong"),
            ale=(us, "ale_atari", "pong"),
        )
        chart["16 Pongs, 84x84 pipeline (steps/s)"] = [
            ("openenv-runtime, grouped", median(rates["grouped"])),
            ("openenv-runtime, a process each", median(rates["ours"])),
            ("EnvPool, in process", median(rates["envpool"])),
            ("ALE's own vector, in process", median(rates["ale"])),
        ]

    empty = "benchmarks.empty:app"
    with running_server(empty) as ours, their_server(empty) as theirs:
        rates = race(
            ours=(us, "generic_empty", ours.url), theirs=(them, "generic_empty", theirs.url)
        )
    yield ratio_row("An empty environment", "OpenEnv 0.10.0", rates["ours"], rates["theirs"])

    with running_server("chess_env") as ours:
        rates = race(ours=(us, "our_chess", ours.url), local=(us, "chess_in_process"))
    work = "Chess against the random opponent"
    yield ratio_row(work, "The same environment in process", rates["ours"], rates["local"])

    rates = alternate(
        {
            "ours": _importer(us, "from atari_env import AtariEnv"),
            "theirs": _importer(them, "from openenv.core.env_client import EnvClient"),
        },
        rounds=5,
    )
    yield ratio_row(
        "Importing AtariEnv", "Importing OpenEnv's client", rates["ours"], rates["theirs"]
    )


def peers() -> None:
    chart: dict[str, list[tuple[str, float]]] = {}
    header = ("Work", "Against", "Ours, per s", "Theirs, per s", "Ratio (range)")
    table("Against peers", header, _comparisons(chart))
    draw_chart(ROOT / "docs/images/speed.svg", chart)


def install() -> None:
    def rows() -> Iterator[tuple[str, int, str]]:
        for name, requirement in (("openenv-runtime", str(ROOT)), ("OpenEnv 0.10.0", OPENENV)):
            packages, megabytes = footprint("footprint", requirement)
            yield name, packages, f"{megabytes:.0f}"

    table("Base install", ("Distribution", "Packages", "MB"), rows())
