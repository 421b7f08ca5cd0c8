"""Changes a file's mode and times on a command's behalf, within its writable folders.

The supervisor opens the file, checks what it opened and changes that, so the command gains
nothing by swapping a path or a link meanwhile.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator, Sequence

from openenv.sandbox._linux import call
from openenv.sandbox._paths import is_beneath
from openenv.sandbox._ptrace import read_memory

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096
#: No set-user-ID or set-group-ID bit.
_MODE_BITS = 0o1777
_UNCHANGED = 0xFFFFFFFF


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _in_full(name: str, arguments: Sequence[int]) -> tuple[int, int, Sequence[int], int]:
    """Return any of the calls as a descriptor, a path's address or 0, new values and flags."""
    first, second, third, fourth, fifth, _ = arguments
    return {
        "chmod": (_AT_FDCWD, first, [second], 0),
        "fchmod": (first, 0, [second], 0),
        "fchmodat": (first, second, [third], 0),
        "chown": (_AT_FDCWD, first, [second, third], 0),
        "lchown": (_AT_FDCWD, first, [second, third], _AT_SYMLINK_NOFOLLOW),
        "fchown": (first, 0, [second, third], 0),
        "fchownat": (first, second, [third, fourth], fifth),
        "utimensat": (first, second, [third], fourth),
    }[name]


@contextlib.contextmanager
def _opened(task: int, descriptor: int, address: int, flags: int) -> Iterator[str]:
    """Yield a path in /proc that stays with the file which the task means."""
    own = b"/proc/%d/" % task
    path = own + (b"cwd" if descriptor == _AT_FDCWD else b"fd/%d" % descriptor)
    how = os.O_PATH
    if address:
        given, ended, _ = read_memory(task, address, _PATH_MAX).partition(b"\0")
        if not ended:
            raise _error(errno.EFAULT)
        if not given:
            raise _error(errno.ENOENT)
        path = os.path.join(path, given)
        if path.startswith(b"/proc/self/"):  # As the C library's lchmod spells it.
            path = path.replace(b"/proc/self/", own, 1)
        how |= os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    opened = os.open(path, how)
    try:
        yield f"/proc/self/fd/{opened}"
    finally:
        os.close(opened)


def change(task: int, name: str, arguments: Sequence[int], writable: Sequence[str]) -> None:
    """Carry out a task's ``chmod``, ``chown`` or ``utimensat``.

    Raises:
        OSError: The error that the task should get.
    """
    descriptor, address, values, flags = _in_full(name, arguments)
    with _opened(task, ctypes.c_int(descriptor).value, address, flags) as pinned:
        real = os.readlink(pinned)
        if real in writable:
            return  # Archives set the mode of ".", which must stay private and usable.
        if not any(is_beneath(real, folder) for folder in writable):
            raise _error(errno.EPERM)
        if "chmod" in name:
            os.chmod(pinned, values[0] & _MODE_BITS)
        elif "chown" in name:
            status = os.stat(pinned)
            for wanted, present in zip(values, (status.st_uid, status.st_gid), strict=True):
                if wanted & _UNCHANGED not in (_UNCHANGED, present):
                    raise _error(errno.EPERM)
        else:
            times = read_memory(task, values[0], 32) if values[0] else None
            if times is not None and len(times) < 32:
                raise _error(errno.EFAULT)
            call("utimensat", _AT_FDCWD, pinned.encode(), times, 0)
