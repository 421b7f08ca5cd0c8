"""The few Linux calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 22, 38
_CAPABILITY_VERSION_3 = 0x20080522


@functools.cache
def _function(name: str) -> Any:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    function.restype = ctypes.c_long if name in ("syscall", "ptrace") else ctypes.c_int
    return function


def call(name: str, *arguments: Any) -> int:
    """Call a function of the C library, passing each integer as a ``long``.

    Raises:
        OSError: It returned -1.
    """
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result: int = _function(name)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, first: int, second: Any = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def drop_privileges() -> None:
    """Give up this thread's capabilities. Not even root regains one by running a program."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), bytes(24))


def proc_fields(task: int, name: str) -> dict[bytes, bytes]:
    """Return the first word of each ``Key: value`` line of a task's file, or {} if it is gone."""
    try:
        with open(f"/proc/{task}/{name}", "rb", buffering=0) as file:
            lines = file.read().split(b"\n")
    except OSError:
        return {}
    return {words[0][:-1]: words[1] for words in map(bytes.split, lines) if len(words) > 1}
