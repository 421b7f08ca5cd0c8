"""Starts a Python process of our own in the same way on every system."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def with_fixed_hashes(env: Mapping[str, str]) -> dict[str, str]:
    """Have sets of text take one order in all environments' processes, as replays need."""
    return {**env, "PYTHONHASHSEED": "0"}


def start_python(
    arguments: Sequence[str], env: Mapping[str, str], **how: Any
) -> subprocess.Popen[bytes]:
    """Start this interpreter, where Ctrl-C does not reach it and its id is the process's own."""
    if sys.platform != "win32":
        return subprocess.Popen(
            [sys.executable, *arguments], env=env, start_new_session=True, **how
        )
    # A venv's python.exe only starts the real one, under another id. As in multiprocessing.
    real = getattr(sys, "_base_executable", sys.executable)
    if real != sys.executable:
        env = {**env, "__PYVENV_LAUNCHER__": sys.executable}
    flags = subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen([real, *arguments], env=env, creationflags=flags, **how)
