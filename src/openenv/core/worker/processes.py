"""Forks, finds and kills processes."""

from __future__ import annotations

import contextlib
import glob
import os
import sys
import warnings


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


def kill_descendants(pid: int) -> None:
    """Kill what a living process started, even in groups of their own. Linux lists them."""
    found, parents = [], [pid]
    while parents:
        for listing in glob.glob(f"/proc/{parents.pop()}/task/*/children"):
            with contextlib.suppress(OSError), open(listing) as file:
                children = [int(child) for child in file.read().split()]
                found += children
                parents += children
    for child in found:
        with contextlib.suppress(OSError):
            os.kill(child, 9)
