"""Copies a process exactly, or says why that would not be safe. Linux only."""

from __future__ import annotations

import contextlib
import os
import random
import stat
import sys
import threading
from collections.abc import Collection

# Imported now, as a copy that imported it later would seed it differently from the original.
import numpy.random

from openenv.core.worker.processes import fork, has_children


def clone() -> bool:
    """Copy this process, random state included. Return whether this is the copy.

    The copy is orphaned at once, so that the template adopts it and learns how it ends.
    """
    random_state = random.getstate()
    offsets = file_offsets()
    middle = fork()
    if middle:
        with contextlib.suppress(ChildProcessError):  # The environment may ignore SIGCHLD.
            if os.waitpid(middle, 0)[1]:
                raise OSError("the system refused to start another process")
        return False
    try:
        copy = fork()
        if copy:
            os.setpgid(copy, copy)
            os._exit(0)
    except OSError:
        os._exit(1)
    os.setpgid(0, 0)
    random.setstate(random_state)  # CPython reseeds it in every child.
    reopen_files(offsets)
    return True


def reseed() -> None:
    """Give a new session global generators of its own. CPython has seen to ``random``."""
    # Given no seed, NumPy runs enough Python code to copy a few hundred kilobytes of pages.
    numpy.random.seed(numpy.frombuffer(os.urandom(32), numpy.uint32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _descriptors() -> dict[int, int]:
    """Return the mode of each open descriptor other than the standard three."""
    modes = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
                modes[descriptor] = os.fstat(descriptor).st_mode
    return modes


def inheritable_descriptors() -> list[int]:
    """Return what this program's launcher left open. Python marks its own not to be inherited."""
    return [descriptor for descriptor in _descriptors() if os.get_inheritable(descriptor)]


def file_offsets() -> dict[int, int]:
    """Return the position in each file that is open for reading."""
    import fcntl

    return {
        descriptor: os.lseek(descriptor, 0, os.SEEK_CUR)
        for descriptor, mode in _descriptors().items()
        if stat.S_ISREG(mode)
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    }


def reopen_files(offsets: dict[int, int]) -> None:
    """Stop sharing positions with the original, whose reads would skip this copy's lines."""
    for descriptor, offset in offsets.items():
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        os.lseek(own, offset, os.SEEK_SET)
        os.dup2(own, descriptor, inheritable=False)
        os.close(own)


def connections() -> set[int]:
    """Return the open sockets and pipes."""
    return {fd for fd, mode in _descriptors().items() if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)}


#: Those that the template held, which sessions share only by their author's choice.
inherited_connections: set[int] = set()


def obstacle(harmless: Collection[int]) -> str | None:
    """Name something held that a copy would lose or share. ``harmless`` lists descriptors."""
    for thread in threading.enumerate():
        # An event loop's idle helpers are ended with it, and tqdm's monitor only redraws.
        ignored = thread.name.startswith("asyncio_") or type(thread).__name__ == "TMonitor"
        if thread is not threading.current_thread() and not ignored:
            return f"a running thread ({thread.name})"
    if has_children():
        return "a child process"
    if connections().difference(harmless, inherited_connections):
        return "an open socket or pipe"
    return None
