"""Runs a command that nobody has vetted, confined to the session's workspace."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import secrets
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from openenv.core.worker import server_port
from openenv.core.worker.files import tree
from openenv.errors import Unsupported
from openenv.sandbox import _copies, _landlock, _paths, _ptrace, _seccomp
from openenv.sandbox._launch import Job
from openenv.sandbox._workspace import workspace

if TYPE_CHECKING:
    from openenv.sandbox._pipes import Watch
    from openenv.sandbox._supervisor import Supervisor

_Path: TypeAlias = str | os.PathLike[str]
_MIB = 1 << 20
_LARGEST_LIMIT = 10**9


@dataclass(frozen=True)
class CommandResult:
    """How a command ended.

    Attributes:
        returncode: Its exit status, or minus the signal that ended it. As in a shell, 127 is a
            program that was not found, and 126 one that could not be run.
        stdout: Its output, as UTF-8. Bytes that are not UTF-8 become U+FFFD.
        stderr: Its error output, likewise.
        limit: The limit for which it was ended, or None.
    """

    returncode: int
    stdout: str
    stderr: str
    limit: Literal["time", "memory", "processes", "file_size", "output"] | None = None

    @property
    def timed_out(self) -> bool:
        """Whether it was ended for passing ``timeout``."""
        return self.limit == "time"


def run(
    command: Sequence[_Path],
    *,
    input: str | bytes | None = None,
    timeout: float = 10,
    network: bool = False,
    env: Mapping[str, str] | None = None,
    memory_mb: float = 1024,
    processes: int = 128,
    file_mb: float = 256,
    output_mb: float = 1,
    readable: Iterable[_Path] = (),
    hidden: Iterable[_Path] = (),
) -> CommandResult:
    """Run a command in this session's workspace, confined, and wait until nothing of it is left.

    It can write only to the workspace and to a temporary folder of its own, and read only those,
    the system's programs and the Python installation, less every copy of the served environment.
    Passing a limit is a result, not an error.

    Args:
        command: The program and its arguments. No shell reads them.
        input: Its standard input, which is otherwise empty.
        timeout: Seconds on the clock.
        network: Whether it may use TCP and UDP. The server's own port stays closed.
        env: Variables to add. It gets none of the server's.
        memory_mb: MiB of memory, for all of its processes together.
        processes: How many processes and threads it may have at once.
        file_mb: The size in MiB to which it may grow any one file.
        output_mb: MiB of standard output, and as many of standard error.
        readable: More files and folders that it may read and run.
        hidden: Files and folders that it may not read, though they lie in a readable folder.

    Raises:
        Unsupported: This machine cannot enforce a guarantee. The message says what is missing,
            and the command was not run.
        TypeError: An argument has the wrong type, as a command in one string has.
        ValueError: The command is empty, a limit is not a positive number, or a name in ``env``
            is not one that a shell takes.
        FileNotFoundError: A ``readable`` or ``hidden`` path does not exist.
    """
    arguments = words("command", command)
    if not arguments:
        raise ValueError("command is empty. Give at least a program.")
    if not isinstance(network, bool):
        raise TypeError(f"network must be True or False, not {network!r}.")
    if not isinstance(input, str | bytes | None):
        raise TypeError(f"input must be text or bytes, not {type(input).__name__}.")
    check_limits(
        timeout=timeout,
        memory_mb=memory_mb,
        processes=processes,
        file_mb=file_mb,
        output_mb=output_mb,
    )
    shown, unseen = real_paths("readable", readable), real_paths("hidden", hidden)
    check_machine()
    return confine(
        arguments,
        input.encode(errors="replace") if isinstance(input, str) else input or b"",
        folder=str(workspace().resolve()),
        watch=_deadline(timeout),
        network=network,
        env=env,
        memory_mb=memory_mb,
        processes=processes,
        file_mb=file_mb,
        output_mb=output_mb,
        readable=shown,
        hidden=unseen,
    )


def _deadline(seconds: float) -> Watch:
    started = functools.cache(time.monotonic)  # At the first look, when the command has started.

    def watch(supervisor: Supervisor, output: bytearray) -> None:
        if started() + seconds <= time.monotonic():
            supervisor.stop("time")

    return watch


def confine(
    command: list[str],
    data: bytes,
    *,
    folder: str,
    watch: Watch,
    memory_mb: float,
    output_mb: float,
    readable: Sequence[str],
    hidden: Sequence[str],
    shared: str | None = None,
    descriptors: Sequence[int] = (),
    network: bool = False,
    env: Mapping[str, str] | None = None,
    processes: int = 128,
    file_mb: float = 256,
) -> CommandResult:
    """Do the work of ``run`` in ``folder``, with checked arguments and real paths.

    The command inherits ``descriptors``, and may keep files, but no links, in ``shared``.
    """
    from openenv.sandbox._pipes import communicate  # Windows lacks some of what it imports.

    writable = [folder, os.path.join(os.path.dirname(folder), f"command-{secrets.token_hex(4)}")]
    variables = _variables(writable[1], env or {})
    compiled = _seccomp.compile_filter(network)
    with contextlib.ExitStack() as stack:
        os.mkdir(writable[1], 0o700)
        stack.callback(tree.remove, writable[1])
        closed_ports = server_port.known if network else set()
        grants = _paths.grants(writable, readable, hidden, _copies.of_what_is_served(hidden))
        if shared:
            grants.append((shared, _landlock.SHARE))
            writable.append(shared)
        ruleset = _landlock.ruleset(grants, closed_ports)
        stack.callback(os.close, ruleset)
        job = Job(
            command=command,
            variables=variables,
            writable=writable,
            ruleset=ruleset,
            filter=compiled,
            descriptors=descriptors,
            memory_bytes=math.ceil(memory_mb * _MIB),
            processes=processes,
            file_bytes=math.ceil(file_mb * _MIB),
            output_bytes=math.ceil(output_mb * _MIB),
        )
        returncode, stdout, stderr, limit = communicate(job, data, watch)
    return CommandResult(
        returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"), limit
    )


def words(name: str, values: Iterable[_Path]) -> list[str]:
    """Return a list of text or paths as text, or raise ``TypeError``."""
    if isinstance(values, str | bytes | os.PathLike):
        hint = ' For a shell, pass ["sh", "-c", text].' if name == "command" else ""
        raise TypeError(f"{name} must be a list, not one {type(values).__name__}.{hint}")
    given = list(values)
    for word in given:
        if not isinstance(word, str | os.PathLike):
            raise TypeError(f"{name} must hold only text and paths, not {word!r}.")
    return [os.fspath(word) for word in given]


def real_paths(name: str, paths: Iterable[_Path]) -> list[str]:
    """Return paths without links, or raise ``FileNotFoundError``."""
    return [os.path.realpath(os.path.expanduser(one), strict=True) for one in words(name, paths)]


def check_limits(**limits: float) -> None:
    """Raise ``ValueError`` for a limit that is not a positive number."""
    for name, value in limits.items():
        if not (isinstance(value, int | float) and 0 < value <= _LARGEST_LIMIT):
            raise ValueError(
                f"{name} must be a number above 0 and at most {_LARGEST_LIMIT:,}, not {value!r}."
            )


def check_machine() -> None:
    """Raise ``Unsupported`` where no command can be confined."""
    if sys.platform != "linux":
        raise Unsupported(
            f"The sandbox needs Linux, and this is {sys.platform}. "
            "Run the environment in a container: see `openenv build`."
        )
    machine = os.uname().machine
    if machine not in _ptrace.MACHINES or sys.maxsize < 2**32:
        raise Unsupported(f"The sandbox needs 64-bit Python on x86-64 or Arm. This is {machine}.")
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise Unsupported("The sandbox needs /proc, mounted for this process's PID namespace.")


def _variables(temporary: str, added: Mapping[str, str]) -> dict[str, str]:
    for name, value in added.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise TypeError(f"env must map text to text, and its {name!r} does not.")
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"A name in env may have only letters, digits and _, unlike {name!r}.")
    return {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": temporary,
        "TMPDIR": temporary,
        "LANG": "C.UTF-8",
        # A file that is rewritten within a second, at the same size, would run as it was.
        "PYTHONDONTWRITEBYTECODE": "1",
        # NumPy starts a thread for each core, which on a large machine would pass the limits.
        "OMP_NUM_THREADS": "1",
        # Git stops at a configuration file that it may not read, and that one may hold a token.
        "GIT_CONFIG_NOSYSTEM": "1",
        **added,
    }
