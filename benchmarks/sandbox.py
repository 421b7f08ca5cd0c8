"""What confinement costs a command, and how soon a group of forks has its files."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.report import table
from openenv.core import GenericEnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.sync_client import SyncEnvClient
from openenv.sandbox import run, workspace
from tests.support.servers import running_server

FILES, FILE_BYTES, GROUP = 200, 10_000, 8
COMMANDS = {"true": ["true"], "python -c pass": [sys.executable, "-c", "pass"]}


class Command(Action):
    words: list[str]
    confined: bool


class Timing(Observation):
    seconds: float = 0
    files: int = 0


class Commands(Environment):
    """Holds a small project, and times commands inside the session's worker."""

    def reset(self) -> Timing:
        for number in range(FILES):
            (workspace() / f"{number}.py").write_bytes(os.urandom(FILE_BYTES))
        return Timing()

    def step(self, action: Command) -> Timing:
        start = time.perf_counter()
        if action.confined:
            assert run(action.words).returncode == 0
        elif action.words:
            subprocess.run(action.words, capture_output=True, cwd=workspace(), check=True)
        return Timing(seconds=time.perf_counter() - start, files=len(os.listdir(workspace())))

    @property
    def state(self) -> State:
        return State()


app = create_app(Commands, Command, Timing, "commands")


def _overheads(env: SyncEnvClient, rounds: int) -> Iterator[tuple[str, ...]]:
    def milliseconds(words: list[str], confined: bool) -> float:
        return 1000 * env.step({"words": words, "confined": confined}).observation["seconds"]

    for name, words in COMMANDS.items():
        pairs = [(milliseconds(words, False), milliseconds(words, True)) for _ in range(rounds)]
        bare, confined = map(statistics.median, zip(*pairs, strict=True))
        yield name, f"{bare:.1f}", f"{confined:.1f}", f"{confined - bare:.1f}"


def _group_milliseconds(env: SyncEnvClient) -> float:
    """Time the forks until each has counted its files."""
    start = time.perf_counter()
    forks = [env.fork() for _ in range(GROUP)]
    for fork in forks:
        assert fork.step({"words": [], "confined": False}).observation["files"] == FILES
    elapsed = time.perf_counter() - start
    for fork in forks:
        fork.close()
    time.sleep(0.3)  # Their files are removed in the background.
    return 1000 * elapsed


def sandbox(rounds: int = 100) -> None:
    """Print the medians of alternating confined and unconfined runs, and of groups of forks."""
    with (
        running_server("benchmarks.sandbox:app") as server,
        GenericEnvClient(server.url).sync() as env,
    ):
        env.reset()
        header = ("Command", "Unconfined, ms", "Confined, ms", "Added, ms")
        table("A command in the sandbox", header, _overheads(env, rounds))
        median = statistics.median(_group_milliseconds(env) for _ in range(max(1, rounds // 10)))
        group = f"{GROUP} forks, each with {FILES} files of {FILE_BYTES // 1000} kB"
        row = group, f"{median:.0f}"
        table("A group of forks", ("Group", "Ready after, ms"), [row])
