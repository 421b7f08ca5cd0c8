"""What the provider tests share, with and without an engine."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from openenv.core import GenericEnvClient

ROOT = Path(__file__).parents[2]
PROBE = Path(__file__).with_name("probe_env")


def eventually(condition, timeout_s=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.1)
    return value


def ask(client, do, argument=None):
    return client.step({"do": do, "argument": argument}).observation["answer"]


def where(client):
    """Start an episode, and name the replica that holds it."""
    return client.reset().observation["answer"]


def start_probe(provider, image="unused", **kwargs):
    return GenericEnvClient.from_docker_image(image, provider=provider, **kwargs).sync()


def marked_processes(mark):
    """Return the live processes that were given ``PROBE_MARK=mark``."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("PROBE_MARK") == mark:
                found.append(f"process {process.pid} {process.cmdline()}")
    return found


def scratch_folders():
    return [str(path) for path in Path(tempfile.gettempdir()).glob("openenv-scratch.*")]


def openenv(*arguments, check=True, python=sys.executable, **how):
    done = subprocess.run(
        [python, "-m", "openenv", *map(str, arguments)], capture_output=True, text=True, **how
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


_OWNER = """
import asyncio, sys
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import *

def start():
    return GenericEnvClient.from_docker_image({image!r}, {provider}, env_vars={env_vars!r})

async def start_in_a_loop():
    await start()

try:
    if {awaited}:
        asyncio.run(start_in_a_loop())
    client = start()
    client.reset()
    print("playing", flush=True)
    sys.stdin.read()
except KeyboardInterrupt:
    sys.exit(130)  # Left to Python, the status is 1 in a program that uses Ray.
"""


@contextlib.contextmanager
def owner_program(provider, env_vars, image="unused", awaited=False):
    """Run a program that starts ``provider``, given as source, and never closes its client."""
    source = _OWNER.format(provider=provider, image=image, env_vars=env_vars, awaited=awaited)
    with subprocess.Popen(
        [sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as program:
        try:
            yield program
        finally:
            program.kill()


def await_playing(program):
    assert "playing\n" in iter(program.stdout.readline, "")


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
