"""The calling thread's part in a command: feeding it, reading it, and watching time and memory."""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import time
from collections.abc import Callable
from typing import IO, TypeAlias

from openenv.sandbox import _launch
from openenv.sandbox._launch import Job
from openenv.sandbox._supervisor import Limit, Supervisor

#: Called at the start and then at each sample, with the standard output so far. It keeps the time.
Watch: TypeAlias = Callable[[Supervisor, bytearray], None]
_CHUNK = 1 << 16
_SAMPLE_SECONDS = 0.02
#: The shell's status for a program that cannot be run.
_CANNOT_RUN = 126


def communicate(job: Job, data: bytes, watch: Watch) -> tuple[int, bytes, bytes, Limit | None]:
    """Run a job with ``data`` as its input, and leave no thread, child or descriptor.

    Returns:
        The exit status, the standard output and error, and the limit that was passed, if any.

    Raises:
        Unsupported: The command could not be confined, and so was not run.
        OSError: The system is out of processes or descriptors.
    """
    try:
        process = _launch.start(job)
    except (OSError, ValueError) as error:
        # A model's text may be too long for an argument, or hold a null.
        if isinstance(error, OSError) and error.errno != errno.E2BIG:
            raise
        return _CANNOT_RUN, b"", f"The command cannot be run: {error}\n".encode(), None
    with process, contextlib.closing(Supervisor(job, process.pid)) as supervisor:
        assert process.stdin and process.stdout and process.stderr
        outputs = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
        with _launch.own_thread(supervisor.run) as ended:
            try:
                if supervisor.wait_until_tracing():
                    _exchange(job, supervisor, process.stdin, b"\n" + data, outputs, watch)
            finally:
                supervisor.stop(None)
        process.returncode = ended.result()
    stdout, stderr = (bytes(kept[: job.output_bytes]) for kept in outputs.values())
    return process.returncode, stdout, stderr, supervisor.limit


def _exchange(
    job: Job,
    supervisor: Supervisor,
    feed: IO[bytes],
    data: bytes,
    outputs: dict[int, bytearray],
    watch: Watch,
) -> None:
    """Write ``data``, and read the outputs until the command has gone and they are empty."""
    unsent = memoryview(data)
    os.set_blocking(feed.fileno(), False)
    stdout, next_sample = next(iter(outputs.values())), time.monotonic() + _SAMPLE_SECONDS
    watch(supervisor, stdout)
    with selectors.PollSelector() as selector:
        selector.register(feed, selectors.EVENT_WRITE)
        for descriptor in (*outputs, supervisor.finished):
            selector.register(descriptor, selectors.EVENT_READ)
        while True:
            ready = [key.fd for key, _ in selector.select(_SAMPLE_SECONDS)]
            if ready == [supervisor.finished]:
                return
            for descriptor in ready:
                if descriptor in outputs:
                    chunk = os.read(descriptor, _CHUNK)
                    outputs[descriptor] += chunk
                    if len(outputs[descriptor]) > job.output_bytes:
                        supervisor.stop("output")
                        chunk = b""
                    if not chunk:
                        selector.unregister(descriptor)
                elif descriptor != supervisor.finished:
                    try:
                        unsent = unsent[feed.write(unsent[:_CHUNK]) or 0 :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(feed)
                        feed.close()
            if time.monotonic() >= next_sample:
                watch(supervisor, stdout)
                supervisor.check_memory()
                next_sample = time.monotonic() + _SAMPLE_SECONDS
