"""Marks what a provider starts with its owner, so that an orphan can be told from a live one."""

from __future__ import annotations

import hashlib
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openenv.core._util.proc_stat import stat_fields

OWNER_LABEL = "openenv.owner"
"""Its value is ``MACHINE-PID-START``, which is also valid as a Kubernetes label and a file name."""

GROUP_LABEL = "openenv.group"
"""Shared by the replicas of one start."""

SCRATCH_PREFIX = "openenv-scratch."
"""Scratch folders are named this, then the owner, a dot, and a random part."""


def current_owner() -> str:
    """Name this process."""
    return f"{_machine()}-{os.getpid()}-{_start_time(os.getpid())}"


def make_scratch(parent: Path | None = None) -> Path:
    """Make a folder that ``openenv clean`` removes if this process is killed."""
    return Path(tempfile.mkdtemp(prefix=f"{SCRATCH_PREFIX}{current_owner()}.", dir=parent))


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Like ``make_scratch``, for a folder that is removed at the end of a block."""
    folder = make_scratch(parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def shared_scratch() -> Path:
    """Return the parent of the scratch folders that a cluster's nodes must see too."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "openenv", "slurm")


def is_orphaned(owner: str) -> bool:
    """Whether ``owner`` is known to have ended. That of another machine never is."""
    machine, _, process = owner.partition("-")
    pid, _, started = process.partition("-")
    if machine != _machine() or not pid.isdecimal() or sys.platform == "win32":
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    # The id may have gone to a newer process.
    return _start_time(int(pid)) not in (started, "0")


def _machine() -> str:
    # Two containers can share a host name and an engine, but not their process ids.
    namespace = Path("/proc/self/ns/pid")
    where = f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"
    return hashlib.sha256(where.encode()).hexdigest()[:12]


def _start_time(pid: int) -> str:
    """Return the clock tick at which a process started, or "0" where that is not to be had."""
    try:
        fields = stat_fields(pid)
    except OSError:
        return "0"
    return "ended" if fields[0] == b"Z" else fields[19].decode()
