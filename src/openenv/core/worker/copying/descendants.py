"""Finds every process that a session started, also those whose parent has ended. Linux only.

The template adopts such orphans, and must tell whose they are. So each worker marks itself, with
its id as its limit on file locks. Linux enforces no such limit, and a descendant keeps it through
``exec``, ``setsid`` and a cleared environment.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from openenv.core._util.proc_stat import stat_fields
from openenv.core.worker import processes
from openenv.core.worker.copying.declared import Declared

if sys.platform != "win32":
    import resource  # Here, so that the template loads it, and not each worker.

_RLIMIT_LOCKS = 10


def mark() -> None:
    """Mark this process, and all that it will start, as one session's."""
    with contextlib.suppress(ValueError):  # With a hard limit below the id, its group must do.
        resource.setrlimit(_RLIMIT_LOCKS, (os.getpid(), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def _mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:  # It runs as another user.
        limit = Path(f"/proc/{pid}/limits").read_text().partition("Max file locks")[2].split()[0]
        return int(limit) if limit.isdigit() else -1


def adopted_from(worker: int, template: int) -> Iterator[int]:
    """Yield the template's children that descend from a worker."""
    for pid in processes.children(template):
        with contextlib.suppress(OSError):  # It has just ended.
            if pid != worker and (_mark_of(pid) == worker or os.getpgid(pid) == worker):
                yield pid


def kill_adopted(ended: Collection[int]) -> dict[int, int]:
    """In the template: kill its children that descend from the workers ``ended``.

    Returns:
        The worker of each process that was killed.
    """
    own, killed = os.getpid(), {}
    for pid in processes.children(own):
        with contextlib.suppress(OSError):
            if (worker := _mark_of(pid)) in ended and pid != worker:
                processes.kill_tree(pid, lambda found: found.parent == own)
                killed[pid] = worker
    return killed


def kill_strays(worker: int) -> None:
    """Kill the orphans of a spawned worker, which the caller has not reaped yet.

    No template adopts them. A process that started after the worker and has its mark descends
    from it, since no other process of this PID namespace can have had that id meanwhile.
    """
    origin, namespace = processes.status(worker), os.readlink("/proc/self/ns/pid")
    for pid, found in processes.everyone():
        with contextlib.suppress(OSError):
            younger = origin is not None and found.started >= origin.started and pid != worker
            if (
                younger
                and _mark_of(pid) == worker
                and os.readlink(f"/proc/{pid}/ns/pid") == namespace
            ):
                processes.kill_tree(pid, functools.partial(_is_same, found))


def _is_same(known: processes.Status, now: processes.Status) -> bool:
    return known.started == now.started


def _name(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()


def describe_one(declared: Declared) -> str | None:
    """Describe a process that this worker started and that a copy would lack, if there is one."""
    own = os.getpid()
    for pid in processes.children(own) if processes.has_children() else ():
        with contextlib.suppress(OSError):
            if pid not in declared.processes:
                ended = " that has ended but was not waited for" * (stat_fields(pid)[0] == b"Z")
                return f"a child process ({_name(pid)}){ended}"
    for pid in adopted_from(own, os.getppid()):
        with contextlib.suppress(OSError):
            if pid not in declared.processes and stat_fields(pid)[0] != b"Z":
                return f"a background process ({_name(pid)})"
    return None
