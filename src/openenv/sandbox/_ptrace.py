"""Follows every process of a command, with ptrace.

Unlike seccomp's notifications, a ptrace stop never makes a call fail with EINTR. And the kernel
kills all that a tracer follows when the tracer dies, however it dies.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import threading

from openenv.errors import Unsupported
from openenv.sandbox._linux import call, proc_fields

MACHINES = ("x86_64", "aarch64")
NEW_TASK_EVENTS = (1, 2, 3)
SECCOMP_EVENT, STOP_EVENT = 7, 128

_WALL, _WNOTHREAD = 0x40000000, 0x20000000
_POKEUSER, _CONT, _GETEVENTMSG, _SETREGSET = 6, 7, 0x4201, 0x4205
_SEIZE, _LISTEN, _GET_SYSCALL_INFO = 0x4206, 0x4208, 0x420E
_EXITKILL = 1 << 20
_X86_RAX, _X86_ORIG_RAX = 80, 120
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404


def follow(pid: int) -> None:
    """Make this thread the tracer of a child and of all that it starts."""
    events = sum(1 << event for event in (*NEW_TASK_EVENTS, SECCOMP_EVENT))
    call("ptrace", _SEIZE, pid, 0, events | _EXITKILL)


def wait() -> tuple[int, int]:
    """Return the next of this thread's tasks to stop or end, and its status.

    Raises:
        ChildProcessError: There is none left.
    """
    return os.waitpid(-1, _WALL | _WNOTHREAD)


def is_followed(task: int) -> bool:
    """Return whether this thread traces that task. If so, its id is not reused until we wait."""
    return int(proc_fields(task, "status").get(b"TracerPid", 0)) == threading.get_native_id()


def resume(task: int, signal: int = 0) -> None:
    call("ptrace", _CONT, task, 0, signal)


def leave_stopped(task: int) -> None:
    """Let a task that a signal stopped wait for SIGCONT."""
    call("ptrace", _LISTEN, task, 0, 0)


def new_task(parent: int) -> int:
    """Return the process or thread that a stopped task has just made."""
    found = ctypes.c_ulong()
    call("ptrace", _GETEVENTMSG, parent, 0, ctypes.byref(found))
    return found.value


def pending_call(task: int) -> tuple[int, list[int]]:
    """Return the number and the arguments of the call at which seccomp stopped a task."""
    info = ctypes.create_string_buffer(88)
    call("ptrace", _GET_SYSCALL_INFO, task, len(info), info)
    number, *arguments = struct.unpack_from("7Q", info, 24)
    return number, arguments


def skip_call(task: int, result: int) -> None:
    """Make the pending call return ``result`` without being run.

    Raises:
        Unsupported: The kernel would still run it.
    """
    if os.uname().machine == "x86_64":
        call("ptrace", _POKEUSER, task, _X86_ORIG_RAX, -1)
        call("ptrace", _POKEUSER, task, _X86_RAX, result)
    else:
        for registers, value in (
            (_NT_ARM_SYSTEM_CALL, ctypes.c_int(-1)),
            (_NT_PRSTATUS, ctypes.c_long(result)),
        ):
            span = (ctypes.c_size_t * 2)(ctypes.addressof(value), ctypes.sizeof(value))
            call("ptrace", _SETREGSET, task, registers, span)
    if ctypes.c_int(pending_call(task)[0]).value != -1:
        raise Unsupported("The sandbox needs ptrace to deny a system call, and here it cannot.")


def read_memory(task: int, address: int, size: int) -> bytes:
    """Return up to ``size`` bytes of a task's memory: fewer, where it ends."""
    with (
        contextlib.suppress(OSError, OverflowError),
        open(f"/proc/{task}/mem", "rb", buffering=0) as memory,
    ):
        return os.pread(memory.fileno(), size, address)
    return b""
