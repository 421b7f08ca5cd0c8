"""Runs in an image, after everything else is installed: makes ``import openenv`` this runtime.

A dependency's own dependency, a lock file or a base image can each bring in PyPI's ``openenv``,
whose files overwrite this runtime's. It sits beside the ``runtime.txt`` that
``installation.py`` writes, and imports only the standard library.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path


def installed(*names: str) -> list[str]:
    """Return those of the named distributions that are installed."""
    return [name for name in names if any(metadata.distributions(name=name))]


def pip(action: str, *arguments: str) -> None:
    """Run pip, or uv where there is no pip. Exit if there is neither."""
    if util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", action]
        command += ["--yes" if action == "uninstall" else "--no-cache-dir"]
    elif shutil.which("uv"):  # Its environments have no pip.
        command = ["uv", "pip", action, "--no-cache", "--python", sys.executable]
    else:
        sys.exit(f"Neither pip nor uv is there to install the runtime for {sys.executable}.")
    subprocess.run([*command, *arguments], cwd="/", check=True)


def main() -> None:
    """Make sure that this runtime is installed, and PyPI's ``openenv`` is not."""
    others = installed("openenv", "openenv-core")
    ours = installed("openenv-runtime")
    if others:
        pip("uninstall", *others, *ours)
    if others or not ours:
        pip("install", "-r", str(Path(__file__).with_name("runtime.txt")))


if __name__ == "__main__":
    main()
