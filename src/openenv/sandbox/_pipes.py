"""The caller's side of a command: forks its supervisor, feeds it and collects its output."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
from collections.abc import Callable
from typing import IO, Any

from openenv.core.worker.processes import fork
from openenv.errors import Unsupported
from openenv.sandbox import _supervisor
from openenv.sandbox._launch import Job

_CHUNK = 1 << 16


def _pipe(stack: contextlib.ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return stack.enter_context(open(reader, "rb", 0)), stack.enter_context(open(writer, "wb", 0))


def communicate(
    make_job: Callable[[tuple[int, int, int]], Job], data: bytes, most: int
) -> tuple[int, bytes, bytes, Any]:
    """Run a job, given its streams, and keep ``most`` bytes of each output.

    Returns:
        The exit status, the standard output and error, and the limit that was passed, if any.

    Raises:
        Unsupported: The command could not be confined, and so was not run.
        OSError: The supervisor could not start, or failed.
    """
    with contextlib.ExitStack() as stack:
        (their_input, feed), *outputs = [_pipe(stack) for _ in range(4)]
        readers, (out, err, report) = zip(*outputs, strict=True)
        job = make_job((their_input.fileno(), out.fileno(), err.fileno()))
        caller, pid = os.getpid(), 0

        def stop() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, _supervisor.STOP)

        try:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
            try:
                pid = fork()
                if pid == 0:
                    _supervisor.supervise(job, report.fileno(), caller)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for theirs in (their_input, out, err, report):
                theirs.close()
            stdout, stderr, lines = _exchange(feed, data, readers, most, stop)
        except BaseException:
            if pid:
                stop()
            raise
        finally:
            if pid:
                with contextlib.suppress(ChildProcessError):  # The caller may ignore SIGCHLD.
                    os.waitpid(pid, 0)
    outcome = json.loads(lines.splitlines()[0]) if lines else {"failure": "it was killed"}
    if "refusal" in outcome:
        raise Unsupported(outcome["refusal"])
    if "failure" in outcome:
        raise OSError(f"The sandbox's supervisor failed: {outcome['failure']}")
    limit = "output" if max(len(stdout), len(stderr)) > most else outcome["limit"]
    return outcome["returncode"], bytes(stdout[:most]), bytes(stderr[:most]), limit


def _exchange(
    feed: IO[bytes],
    data: bytes,
    readers: tuple[IO[bytes], ...],
    most: int,
    stop: Callable[[], None],
) -> list[bytearray]:
    """Write ``data`` and read each reader to its end. Call ``stop`` if one gives too much."""
    received = [bytearray() for _ in readers]
    unsent = memoryview(data)
    os.set_blocking(feed.fileno(), False)
    with selectors.PollSelector() as selector:
        selector.register(feed, selectors.EVENT_WRITE)
        for reader, kept in zip(readers, received, strict=True):
            selector.register(reader, selectors.EVENT_READ, kept)
        while selector.get_map():
            for key, _ in selector.select():
                if key.fileobj is feed:
                    try:
                        unsent = unsent[feed.write(unsent[:_CHUNK]) or 0 :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(feed)
                        feed.close()
                elif not (chunk := os.read(key.fd, _CHUNK)):
                    selector.unregister(key.fileobj)
                elif len(key.data) <= most:
                    key.data.extend(chunk)
                    if len(key.data) > most and key.data is not received[-1]:
                        stop()
    return received
