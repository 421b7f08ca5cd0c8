"""What a fork costs: against the release, and with files to copy."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator

from benchmarks.report import table
from openenv import GenericEnvClient, SyncEnvClient
from tests.copying.scripted import TARGET, run
from tests.support.release import COMMIT, running_released_server
from tests.support.servers import running_server

_FILES = """
for number in range(200):
    folder = workspace() / f"package{number // 20}"
    folder.mkdir(exist_ok=True)
    (folder / f"module{number}.py").write_bytes(os.urandom(10_000))
"""


def _fork_milliseconds(sessions: list[SyncEnvClient], action: dict, rounds: int) -> list[float]:
    """Return each session's median time for a fork and its first step. They take turns."""
    samples: list[list[float]] = [[] for _ in sessions]
    for _ in range(rounds):
        for env, times in zip(sessions, samples, strict=True):
            started = time.perf_counter()
            with env.fork() as twin:
                twin.step(action)
                times.append(1000 * (time.perf_counter() - started))
            time.sleep(0.03)  # The copy's exit is not part of the next one's time.
    return [statistics.median(times) for times in samples]


def _row(name: str, baseline: str, times: list[float], target: float) -> list[str]:
    ours, theirs = times
    return [name, f"{ours:.1f}", baseline, f"{theirs:.1f}", f"{ours / theirs:.2f}", f"{target:g}"]


def _rows(rounds: int) -> Iterator[list[str]]:
    with contextlib.ExitStack() as stack:
        sessions = []
        for running in (running_server, running_released_server):
            url = stack.enter_context(running("atari_env")).url
            sessions.append(stack.enter_context(GenericEnvClient(url, arrays=True).sync()))
            sessions[-1].reset(seed=0)
            sessions[-1].step({"action_id": 0})
        times = _fork_milliseconds(sessions, {"action_id": 0}, rounds)
        yield _row("Pong", f"The release, {COMMIT}", times, 1.2)
    with (
        running_server(TARGET) as server,
        GenericEnvClient(server.url).sync() as with_files,
        with_files.new_session() as bare,
    ):
        run(with_files, _FILES)
        run(bare, "")
        times = _fork_milliseconds([with_files, bare], {}, rounds)
        yield _row("A workspace of 200 files and 2 MB", "No workspace", times, 3)


def copying(rounds: int = 200) -> None:
    header = ["Fork of", "ms", "Against", "ms", "Ratio", "Target, at most"]
    table("A fork and its first step", header, _rows(rounds))
