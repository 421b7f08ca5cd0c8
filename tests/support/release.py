"""The released source, to check that its clients and servers work with today's.

It shares our import name, so it only ever runs in a subprocess. That uses this virtual
environment, with the released ``openenv`` and games ahead of ours on the path. It starts in the
repository, so it can import the tests' own modules, if they use only what was released.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.servers import ROOT, running_server

COMMIT = "c00f9bc"


def released_source() -> Path:
    """Return a folder that holds the release's files. Skip the test in a clone without them."""
    home = ROOT / ".cache" / f"release-{COMMIT}"
    if home.is_dir():
        return home
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This needs the history back to {COMMIT}: {archive.stderr.decode().strip()}")
    home.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
        unpacked = Path(scratch, "source")
        unpacked.mkdir()
        subprocess.run(["tar", "-x", "-C", unpacked], input=archive.stdout, check=True)
        try:
            unpacked.rename(home)
        except OSError:
            assert home.is_dir()  # Another test process was quicker.
    return home


def released_environ() -> dict[str, str]:
    """Return the variables with which Python imports the release."""
    home = released_source()
    return {"PYTHONPATH": os.pathsep.join(map(str, [home / "src", home / "envs"]))}


def running_released_server(target, *flags, env=None, **keywords):
    """As ``running_server``, with the released ``openenv serve``."""
    return running_server(target, *flags, env={**released_environ(), **(env or {})}, **keywords)


def run_released(script: str, *arguments: object, cwd: Path = ROOT) -> str:
    """Run the Python text ``script`` on the release, and return what it prints, or fail."""
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**os.environ, **released_environ()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout
