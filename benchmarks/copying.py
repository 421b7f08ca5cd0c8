"""What a fork costs: of Pong, and with files to copy."""

from __future__ import annotations

import statistics
import time

from benchmarks.report import table
from openenv import GenericEnvClient, SyncEnvClient
from tests.copying.scripted import TARGET, run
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


def copying(rounds: int = 200) -> None:
    with (
        running_server("atari_env") as server,
        GenericEnvClient(server.url, arrays=True).sync() as env,
    ):
        env.reset(seed=0)
        (pong,) = _fork_milliseconds([env], {"action_id": 0}, rounds)
    with (
        running_server(TARGET) as server,
        GenericEnvClient(server.url).sync() as with_files,
        with_files.new_session() as bare,
    ):
        run(with_files, _FILES)
        run(bare, "")
        files, empty = _fork_milliseconds([with_files, bare], {}, rounds)
    times = {"Pong": pong, "No workspace": empty, "A workspace of 200 files and 2 MB": files}
    rows = ([name, f"{time:.1f}"] for name, time in times.items())
    table("A fork and its first step", ["Fork of", "ms"], rows)
