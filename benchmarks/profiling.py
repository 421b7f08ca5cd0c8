"""Where a step's time goes, at both ends."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.peers import envpool_python, openenv_python
from benchmarks.racing import Player
from benchmarks.report import table
from benchmarks.scale import cpu_seconds
from tests.support.servers import running_server

_SECONDS = 15
#: A sample belongs to the first of these parts that has a file on its stack.
_PARTS = {
    "Environment": ("_env/server/",),
    "Models": ("pydantic/", "/validation.py", "/dumping.py", "chess_env/client.py"),
    "Encoding": ("/codec.py",),
    "Sockets": ("/link.py", "/stream.py"),
    "Waiting": ("/polling.py",),
    "Other": ("",),
}


def _shares(player: Player, pid: int) -> list[str]:
    """Sample one process with py-spy while the player plays."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "stacks")
        command = [str(Path(sys.executable).with_name("py-spy")), "record"]
        command += ["--idle", "--format", "raw", "--full-filenames", "--rate", "100"]
        command += ["--duration", str(_SECONDS), "--pid", str(pid), "--output", str(output)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
            player.rate(_SECONDS)
        if spy.returncode:
            raise SystemExit("py-spy failed. It needs permission to read other processes.")
        counts: Counter[str] = Counter()
        for line in output.read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            if "/heartbeats.py" not in stack:
                part = next(name for name in _PARTS if any(one in stack for one in _PARTS[name]))
                counts[part] += int(count)
    return [f"{counts[part] / counts.total():.0%}" for part in _PARTS]


def _single_sessions() -> Iterator[list[str]]:
    for name, target, playing in (
        ("Pong RGB", "atari_env", "our_pong"),
        ("Chess", "chess_env", "our_chess"),
    ):
        with (
            running_server(target) as server,
            Player(sys.executable, playing, server.url) as player,
        ):
            player.rate(1)
            (worker,) = psutil.Process(server.pid).children()[0].children()
            yield [name, "Worker", *_shares(player, worker.pid)]
            yield [name, "Client", *_shares(player, player.pid)]


def _processor_time() -> Iterator[list[str]]:
    apart = {"preset": "dqn", "num_workers": 16}
    with running_server("atari_env") as server:
        for name, command in {
            "16 Pongs in groups": (sys.executable, "our_vector", server.url, 16, {"preset": "dqn"}),
            "16 Pongs, a process for each": (sys.executable, "our_vector", server.url, 16, apart),
            "16 Pongs in EnvPool": (envpool_python(), "envpool_atari", "pong"),
            "OpenEnv's client on our Pong server": (openenv_python(), "generic_pong", server.url),
        }.items():
            with Player(*command) as player:
                player.rate(1)
                ends = [psutil.Process(server.pid), *server.descendants()]
                client = psutil.Process(player.pid)
                served, own = cpu_seconds(ends), sum(client.cpu_times()[:2])
                steps = player.rate(_SECONDS) * _SECONDS
                spent = cpu_seconds(ends) - served, sum(client.cpu_times()[:2]) - own
            yield [name, *(f"{1e6 * seconds / steps:,.0f}" for seconds in (_SECONDS, *spent))]


def profile() -> None:
    table("Profile of one session", ("Work", "End", *_PARTS), _single_sessions())
    header = ("Work", "Elapsed, µs", "Server CPU, µs", "Client CPU, µs")
    table("Time per step", header, _processor_time())
