"""Starts a command's first process, confined, without copying the caller.

Landlock, seccomp and capabilities each apply to one thread and to what it starts. So a thread
confines itself, starts a shell and ends. The shell waits for a line before it becomes the command,
which leaves time to trace it.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from openenv.errors import Unsupported
from openenv.sandbox import _landlock, _linux
from openenv.sandbox._seccomp import Filter

T = TypeVar("T")
#: Held while the collector is off, so that one start does not turn it on during another.
_starting = threading.Lock()


@dataclass(frozen=True)
class Job:
    """One command, with its confinement and its limits."""

    command: list[str]
    variables: dict[str, str]
    #: The workspace, the temporary folder, and any that is shared.
    writable: list[str]
    ruleset: int
    filter: Filter
    descriptors: Sequence[int]
    memory_bytes: int
    processes: int
    file_bytes: int
    output_bytes: int


@contextlib.contextmanager
def own_thread(work: Callable[[], T]) -> Iterator[Future[T]]:
    """Run ``work`` in a new thread, which the kernel too has forgotten when the block ends."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="openenv-sandbox", daemon=True)
    thread.start()
    try:
        yield outcome
    finally:
        thread.join()
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0.0001)


def _confine_thread(job: Job) -> None:
    part = "to drop its capabilities"
    try:
        _linux.drop_privileges()
        part = "Landlock"
        _landlock.enforce(job.ruleset)
        part = "seccomp filters"
        job.filter.enforce()
    except OSError as error:
        raise Unsupported(f"The sandbox needs {part}, and got: {error.strerror}.") from None


def start(job: Job) -> subprocess.Popen[bytes]:
    """Start the shell, which runs the command once it reads a line, and otherwise exits.

    Raises:
        Unsupported: The kernel refused a part of the confinement, which the message names.
        OSError, ValueError: As ``Popen`` does.
    """
    # The variables wait under other names, as LD_PRELOAD would run code before it is traced.
    waiting = {f"_{n}": "=".join(pair) for n, pair in enumerate(job.variables.items())}
    exports = " ".join(f'"${name}"' for name in waiting)
    script = f'read _ || exit; export {exports}; unset {" ".join(waiting)}; exec "$@"'

    def spawn() -> subprocess.Popen[bytes]:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _confine_thread(job)
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "sandbox", *job.command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=job.writable[0],
            env=waiting,
            pass_fds=job.descriptors,
            start_new_session=True,
        )

    with _starting:
        collecting = gc.isenabled()
        gc.disable()  # The environment's finalizers must not run in the confined thread.
        try:
            with own_thread(spawn) as started:
                return started.result()
        finally:
            if collecting:
                gc.enable()
