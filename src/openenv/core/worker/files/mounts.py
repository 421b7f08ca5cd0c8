"""Lets a copy of a session see its own files at the original's paths. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
from collections.abc import Iterator
from pathlib import Path

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x1000, 0x4000, 0x80000, 2
_CAPABILITY_VERSION, _CAP_SYS_ADMIN = 0x20080522, 1 << 21

#: This process, or one that it is a copy of, made a user namespace. They nest only 32 deep.
_in_own_user_namespace = False


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc(), name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _capabilities(call: str, sets: list[int]) -> list[int]:
    """Get or set the effective, permitted and inheritable sets: their low words, then the high."""
    data = (ctypes.c_uint32 * 6)(*sets)
    _call(call, (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), data)
    return list(data)


def _enter_user_namespace() -> None:
    global _in_own_user_namespace
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    _in_own_user_namespace = True
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


@contextlib.contextmanager
def _own_mount_namespace() -> Iterator[None]:
    """Enter a new mount namespace, with the right to mount for the block alone.

    A user namespace grants every capability. Left in effect, they would let a copy read files
    that its original cannot.
    """
    before = _capabilities("capget", [])
    if _in_own_user_namespace:
        _capabilities("capset", [before[0] | _CAP_SYS_ADMIN, *before[1:]])
    try:
        _call("unshare", _CLONE_NEWNS)
    except OSError as error:
        if error.errno != errno.EPERM or _in_own_user_namespace:
            raise
        _enter_user_namespace()
    yield
    if _in_own_user_namespace:
        sets = _capabilities("capget", [])
        sets[0], sets[3] = before[0], before[3]
        _capabilities("capset", sets)


def mount_privately(source: str, target: str, replace: bool) -> None:
    """Show ``source`` at ``target``, to this process and what it starts. It must have one thread.

    Args:
        source: The folder to show.
        target: Where to show it.
        replace: Take an earlier mount off ``target`` first.

    Raises:
        OSError: The kernel refused. The process may be half changed, and should exit.
    """
    with _own_mount_namespace():
        _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
        if replace:
            _call("umount2", os.fsencode(target), _MNT_DETACH)
        paths = os.fsencode(source), os.fsencode(target)
        _call("mount", *paths, None, ctypes.c_ulong(_MS_BIND), None)


@functools.cache
def allowed(folder: str) -> bool:
    """Return whether a private mount on ``folder`` works, as tried in a process made for that."""
    reader, writer = os.pipe()
    trial = os.fork()
    if not trial:
        try:
            mount_privately(folder, folder, replace=False)
            os.write(writer, b"y")
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        worked = bool(answer.read())
    with contextlib.suppress(ChildProcessError):  # The environment may ignore SIGCHLD.
        os.waitpid(trial, 0)
    return worked
