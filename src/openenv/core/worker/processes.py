"""Forks, finds and kills processes."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from openenv.core._util.proc_stat import stat_fields


def flush_output() -> None:
    """Keep a copy from printing the original's buffered text again."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def fork() -> int:
    """Call ``os.fork`` with the output flushed, and without its warning about threads."""
    flush_output()
    with warnings.catch_warnings():
        # Python also counts the idle native threads of BLAS, which prepares for a fork itself.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def has_children() -> bool:
    """Return whether this process has a child, running or not yet reaped."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Status(NamedTuple):
    """What Linux says of a process."""

    state: bytes
    parent: int
    group: int
    #: The session in the kernel's sense: that of ``setsid``.
    session: int
    #: When it started, in clock ticks since the machine did.
    started: int


def status(pid: int) -> Status | None:
    """Return a process's status, or None if it is gone or this is not Linux."""
    try:
        fields = stat_fields(pid)
        return Status(fields[0], *map(int, (*fields[1:4], fields[19])))
    except (OSError, IndexError):
        return None


def is_stopped(pid: int) -> bool:
    """Return whether a signal has stopped a process. One that a debugger holds does not count."""
    return (found := status(pid)) is not None and found.state == b"T"


def everyone() -> Iterator[tuple[int, Status]]:
    """Yield each process of this machine, with its status."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if found := status(pid):
            yield pid, found


def children(parent: int) -> list[int]:
    """Return a process's children, ended ones included. Only Linux lists them."""
    if sys.platform != "linux":
        return []
    if not os.path.exists("/proc/thread-self/children"):  # A kernel may be built without it.
        return [pid for pid, found in everyone() if found.parent == parent]
    pids: list[int] = []
    for listing in glob.glob(f"/proc/{parent}/task/*/children"):
        with contextlib.suppress(OSError), open(listing) as file:
            pids += map(int, file.read().split())
    return pids


def kill_tree(pid: int, is_ours: Callable[[Status], bool]) -> None:
    """Kill a process and its descendants, if the kernel's status of it passes ``is_ours``.

    An id can be wrong, or can pass to a new process. So each signal goes through a descriptor
    that holds on to one process, which is checked once the descriptor is open. Linux only.
    """
    root = status(pid) if pid > 1 and pid != os.getpid() else None
    if root is None or not is_ours(root):
        return
    family = [(pid, root)]
    for parent, known in family:  # Found first, since a death hands its children to another.
        below = [(child, status(child)) for child in children(parent)]
        if _is_still(parent, known):
            family += [(child, one) for child, one in below if one and one.parent == parent]
    for member, known in family:
        with contextlib.suppress(OSError):
            _kill(member, known)


def _is_still(pid: int, known: Status) -> bool:
    return (now := status(pid)) is not None and now.started == known.started


def _kill(pid: int, known: Status) -> None:
    try:
        handle = os.pidfd_open(pid)
    except (OSError, AttributeError):  # Before Linux 5.3, or in a sandbox that lacks the call.
        if _is_still(pid, known):
            os.kill(pid, signal.SIGKILL)
        return
    try:
        if _is_still(pid, known):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
    finally:
        os.close(handle)


def kill_descendants(pid: int) -> None:
    """Kill what this process or an unreaped child of it started, in whatever group."""
    for child in children(pid):
        kill_tree(child, lambda found: found.parent == pid)
