"""What a command is to be run with, and how its first process confines itself."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
from dataclasses import dataclass
from typing import NoReturn

from openenv.errors import Unsupported
from openenv.sandbox import _landlock, _linux
from openenv.sandbox._seccomp import Filter

#: The shell's statuses for a program that cannot be run, and for one that is not there.
_CANNOT_RUN, _NOT_FOUND = 126, 127


@dataclass(frozen=True)
class Job:
    """One command, with its confinement and its limits."""

    command: list[str]
    variables: dict[str, str]
    #: The workspace, and then the temporary folder.
    writable: list[str]
    #: The descriptors of standard input, output and error.
    streams: tuple[int, int, int]
    ruleset: int
    filter: Filter
    seconds: float
    memory_bytes: int
    processes: int
    file_bytes: int


def confine(job: Job) -> None:
    """Confine this process, which its parent already traces.

    Raises:
        Unsupported: The kernel refused a part, which the message names.
    """
    supervisor = os.getppid()
    os.setsid()
    os.chdir(job.writable[0])
    for number, stream in enumerate(job.streams):
        os.dup2(stream, number)
    part = "to drop its capabilities"
    try:
        _linux.drop_privileges()
        part = "Landlock"
        _landlock.enforce(job.ruleset)
        part = "seccomp filters"
        job.filter.enforce()
    except OSError as error:
        raise Unsupported(f"The sandbox needs {part}, and got: {error.strerror}.") from None
    # Only the supervisor's denial says that it does not exist.
    with contextlib.suppress(PermissionError):
        try:
            os.kill(supervisor, 0)
        except ProcessLookupError:
            return
    raise Unsupported("The sandbox needs ptrace to be able to deny a call, and here it cannot.")


def execute(job: Job) -> NoReturn:
    """Become the command, or exit as a shell would."""
    for number in range(1, 32):
        if number not in (signal.SIGKILL, signal.SIGSTOP):
            _linux.call("signal", number, None)  # What is ignored would stay so.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(job.command[0], job.command, job.variables)
    except OSError as error:
        problem = error.strerror
        status = _NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_RUN
    except ValueError as error:
        problem, status = str(error), _CANNOT_RUN
    os.write(2, f"Cannot run {job.command[0][:200]!r}: {problem}\n".encode())
    os._exit(status)
