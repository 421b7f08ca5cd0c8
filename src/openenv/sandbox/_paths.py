"""Decides which paths a command may read and write."""

from __future__ import annotations

import functools
import glob
import os
import sys
from collections.abc import Collection, Iterator, Sequence

from openenv.errors import Unsupported
from openenv.sandbox._landlock import LIST, READ, WRITE

# Parts, never a whole prefix: a project may live in /usr/src, or be its own virtual environment.
_PROGRAMS = ["bin", "sbin", "lib", "lib32", "lib64", "libexec", "include"]
_PYTHON = [*_PROGRAMS, "pyvenv.cfg", "ssl", "share/zoneinfo"]
# People export their keys in a virtual environment's scripts.
_PRIVATE = ["bin/*[Aa]ctivate", "bin/[Aa]ctivate.*", "ssl/private"]
# Named one by one, as /etc also holds passwords and keys, which root's commands could read.
_SETTINGS = """
    alternatives ca-certificates crypto-policies fonts gai.conf group host.conf hosts java-*
    ld.so.cache locale.alias localtime mime.types nsswitch.conf os-release passwd perl
    pki/ca-trust pki/tls/certs protocols python3* resolv.conf services ssl/certs ssl/openssl.cnf
    terminfo timezone
"""
_MACHINE = """
    /dev/random /dev/urandom /dev/zero /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu
"""


@functools.cache
def _system() -> list[str]:
    paths = [f"{top}/{part}" for top in ("", "/usr", "/usr/local") for part in _PROGRAMS]
    paths += ["/usr/share", "/usr/local/share", "/usr/games", *_MACHINE.split()]
    for top in {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}:
        paths += [f"{top}/{part}" for part in _PYTHON]
    for pattern in _SETTINGS.split():
        paths += glob.glob(f"/etc/{pattern}")
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})


@functools.cache
def _private() -> list[str]:
    prefixes = map(glob.escape, {sys.prefix, sys.base_prefix})
    patterns = [f"{prefix}/{part}" for prefix in prefixes for part in _PRIVATE]
    return [os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)]


def is_beneath(path: str, folder: str) -> bool:
    """Return whether one real path lies strictly inside another."""
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def _all_but(path: str, hidden: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Grant reading beneath a path. Landlock cannot deny, so grant what is beside ``hidden``."""
    if any(path == one or is_beneath(path, one) for one in hidden):
        return
    inside = [one for one in hidden if is_beneath(one, path)]
    if not inside:
        yield path, READ
        return
    yield path, LIST
    with os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_symlink():
                yield from _all_but(entry.path, inside)


def grants(
    writable: Sequence[str], readable: Sequence[str], hidden: Sequence[str], served: Collection[str]
) -> list[tuple[str, int]]:
    """Return each path that a command may use, with its rights. All paths must be real ones.

    What is ``served`` is hidden too, unless ``readable`` names it or a part of it.

    Raises:
        Unsupported: A readable folder holds the workspaces, and so other sessions' files.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    found = [(path, WRITE) for path in (*writable, "/dev/null")]
    for path in (*_system(), *readable):
        if is_beneath(writable[0], path):
            raise Unsupported(
                f"Commands may not read {path}, as the sessions' workspaces are inside it. "
                "Make a smaller folder readable, or give the server another TMPDIR."
            )
        # A virtual environment may well be inside a hidden folder, and Python needs it.
        unseen = [one for one in hidden if one == path or is_beneath(one, path)]
        if not (path in readable and path in served):
            unseen += [one for one in (*served, *_private()) if is_beneath(one, path)]
        if path not in readable and is_beneath(home, path):
            unseen.append(home)
        found += _all_but(path, unseen)
    return found
