"""Runs one server, holds it to its limits, and ends it when the program that owns it ends.

It is started as a script, with one JSON argument, and imports only the standard library. Being a
separate process, it cleans up even after its owner was killed.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

OUT_OF_MEMORY = "over memory_limit"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PUNCH_HOLE_KEEP_SIZE = 3
_POLL_INTERVAL_S = 0.5
#: Past this size, the server's output is cut down to its end.
MAX_OUTPUT_BYTES = 16 << 20
_KEPT_OUTPUT_BYTES = 1 << 20


def supervise(
    command: list[str],
    memory: int | None,
    cores: list[int],
    scratch: str | None,
    grace_s: float,
    piped_bytes: int = 0,
) -> int:
    """Run a server until it ends, a stop is requested, or the parent process ends.

    Args:
        command: The server's command line.
        memory: The most bytes that it and its descendants may use.
        cores: The cores that it may run on. Empty means any.
        scratch: A folder to remove if the parent ends without doing so.
        grace_s: Seconds between SIGTERM and SIGKILL.
        piped_bytes: How much of this process's standard input is for the server's.

    Returns:
        The server's exit status, as a shell reports it.
    """
    owner = os.getppid()
    wake = threading.Event()
    stop_requests: list[bytes] = []
    signal.signal(signal.SIGTERM, lambda *_: stop_requests.append(b"stop"))
    piped = bytearray()
    while len(piped) < piped_bytes and (part := os.read(0, min(piped_bytes - len(piped), 2**20))):
        piped += part
    server = _start(command, cores, subprocess.PIPE if piped else subprocess.DEVNULL)

    def feed_server() -> None:
        if server.stdin is not None:
            with suppress(OSError), server.stdin:  # A server that has ended says why in its log.
                server.stdin.write(piped)

    def await_stop_request() -> None:
        # A byte from the owner, or nothing once it has ended.
        stop_requests.append(os.read(0, 1))
        wake.set()

    def await_server() -> None:
        server.wait()
        wake.set()

    for wait in (feed_server, await_stop_request, await_server):
        threading.Thread(target=wait, daemon=True).start()
    # The owner's forked children can hold the pipe open, so watch the parent as well.
    while not wake.wait(_POLL_INTERVAL_S) and not stop_requests and os.getppid() == owner:
        _reap(spare=server.pid)
        _cut_output()
        if memory:
            _enforce_memory_limit(memory)

    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(grace_s)
    server.kill()
    code = server.wait()
    _kill_descendants()
    if scratch and (b"" in stop_requests or os.getppid() != owner):
        shutil.rmtree(scratch, ignore_errors=True)
    return code if code >= 0 else 128 - code


def _start(command: list[str], cores: list[int], stdin: int) -> subprocess.Popen[bytes]:
    if sys.platform != "linux":
        return subprocess.Popen(command, stdin=stdin, start_new_session=True)
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Daemons that an environment starts stay in view.
    if cores:
        os.sched_setaffinity(0, cores)
    return subprocess.Popen(
        command,
        stdin=stdin,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0),
    )


def _cut_output() -> None:
    """Free the older part of our output file, to which the server appends."""
    with suppress(OSError):
        if sys.platform == "win32" or (file := os.fstat(1)).st_blocks * 512 <= MAX_OUTPUT_BYTES:
            return
        # A hole loses nothing that is being written. Where there can be none, all of it goes.
        old = ctypes.c_int64(file.st_size - _KEPT_OUTPUT_BYTES)
        fallocate = getattr(ctypes.CDLL(None), "fallocate", None)
        if fallocate is None or fallocate(1, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), old):
            os.ftruncate(1, 0)


def _kill(pids: Collection[int]) -> None:
    """Kill those that are still our descendants once a descriptor holds on to each."""
    with ExitStack() as stack:
        handles: dict[int, int | None] = {}
        for pid in pids:
            try:
                handles[pid] = handle = os.pidfd_open(pid)
                stack.callback(os.close, handle)
            except (OSError, AttributeError):  # Before Linux 5.3, or out of descriptors.
                handles[pid] = None
        for pid in handles.keys() & _descendants():
            with suppress(ProcessLookupError, PermissionError):
                if (held := handles[pid]) is None:
                    os.kill(pid, signal.SIGKILL)
                else:
                    signal.pidfd_send_signal(held, signal.SIGKILL)


def _descendants() -> dict[int, int]:
    """Return the resident bytes of each process below this one, by id."""
    children: dict[int, dict[int, int]] = defaultdict(dict)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            children[int(fields[1])][int(entry.name)] = int(fields[21]) * os.sysconf("SC_PAGESIZE")
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        generation = children.pop(parents.pop(), {})
        found |= generation
        parents += generation
    return found


def _enforce_memory_limit(limit: int) -> None:
    """Kill the largest process while the total is over the limit, as a container's kernel does."""
    resident = _descendants()
    if sum(resident.values()) <= limit:
        return
    # Resident sizes count the pages that forked workers share once for each of them.
    shares = {pid: _proportional_size(pid) for pid in resident}
    if (total := sum(shares.values())) > limit:
        largest = max(shares, key=shares.__getitem__)
        print(f"Killing process {largest}: {total >> 20} MiB is {OUT_OF_MEMORY}.", flush=True)
        _kill([largest])


def _proportional_size(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10
    return 0


def _reap(spare: int) -> None:
    """Collect adopted processes that have ended."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == spare:
                    return
                os.waitpid(ended.si_pid, 0)


def _kill_descendants() -> None:
    deadline = time.monotonic() + 10
    while (left := _descendants()) and time.monotonic() < deadline:
        _kill(list(left)[:200])
        time.sleep(0.005)
        _reap(spare=0)


if __name__ == "__main__":
    sys.exit(supervise(**json.loads(sys.argv[1])))
