"""Copies a process, and reports whether the copy could be made independent. Linux only."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Callable

# Imported now, as a copy that imported it later would seed it differently from the original.
import numpy.random

from openenv.core.worker.copying import descendants
from openenv.core.worker.processes import fork
from openenv.errors import Unsupported

_READY = b"\0"


def clone(separate: Callable[[], None]) -> bool:
    """Copy this process, random state included. Return whether this is the copy.

    The copy is orphaned at once, so that the template adopts it and learns how it ends.

    Args:
        separate: Runs in the copy, while the original waits, to end what the two share.

    Raises:
        Unsupported: ``separate`` raised, and the copy has exited.
        OSError: The system refused to start another process.
    """
    random_state = random.getstate()
    reader, writer = os.pipe()
    try:
        middle = fork()
    except OSError:
        os.close(reader)
        os.close(writer)
        raise
    if middle:
        os.close(writer)
        _await_copy(middle, reader)
        return False
    try:
        if fork():
            os._exit(0)
    except OSError:
        os._exit(1)
    try:
        os.close(reader)
        os.setpgid(0, 0)
        descendants.mark()
        random.setstate(random_state)  # CPython reseeds it in every child.
        separate()
        os.write(writer, _READY)
        os.close(writer)
    except BaseException as error:
        try:
            os.write(writer, str(refusal(error)).encode(errors="backslashreplace"))
        finally:
            os._exit(1)
    return True


def refusal(error: BaseException) -> Unsupported:
    """Return the error to raise for one that came up while a session's files were copied."""
    if isinstance(error, Unsupported):
        return error
    return Unsupported(
        f"This session's files cannot be copied: {error}. Remove that file, or close it in "
        "before_fork."
    )


def _await_copy(middle: int, reader: int) -> None:
    try:
        answer = os.read(reader, 65536)
    finally:
        os.close(reader)
        with contextlib.suppress(ChildProcessError):  # The environment may ignore SIGCHLD.
            os.waitpid(middle, 0)
    if not answer:
        raise OSError("the system refused to start another process")
    if answer != _READY:
        raise Unsupported(answer.decode(errors="replace"))


def reseed() -> None:
    """Give a new session global generators of its own. CPython has seen to ``random``."""
    # Given no seed, NumPy runs enough Python code to copy a few hundred kilobytes of pages.
    numpy.random.seed(numpy.frombuffer(os.urandom(32), numpy.uint32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
