"""The process that starts one command, holds it to its limits and ends all that it started.

It is a fork of the caller, and lives no longer than the command. So the caller keeps no thread or
child, and can be copied afterwards.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import json
import os
import resource
import signal
import time
from typing import NoReturn

from openenv.errors import Unsupported
from openenv.sandbox import _launch, _linux, _metadata, _ptrace, _seccomp
from openenv.sandbox._launch import Job

#: The caller sends it to end the command early.
STOP = signal.SIGUSR1
_SAMPLE_SECONDS = 0.02
_OPEN_FILES = 1024


class _Passed(Exception):
    """The command has passed the limit that this names."""


class _Supervisor:
    """Answers the stops of a command's tasks, which are its processes and their threads."""

    def __init__(self, job: Job, first: int) -> None:
        self._job, self._first = job, first
        self._status: int | None = None
        self._running = {first}
        #: These include tasks that have ended, which hold an id until their parent waits.
        self._counted = {first}
        self._started = False
        self._shared_bytes = 0

    def run(self) -> tuple[int, str | None]:
        """Return the command's exit status, and the limit that ended it, once nothing is left."""
        limit = None
        try:
            self._watch()
        except _Passed as passed:
            limit = str(passed)
        self._end_all()
        assert self._status is not None
        code = os.waitstatus_to_exitcode(self._status)
        return code, "file_size" if code == -signal.SIGXFSZ else limit

    def _watch(self) -> None:
        deadline = time.monotonic() + self._job.seconds
        next_sample, was_over = time.monotonic() + _SAMPLE_SECONDS, False
        while self._status is None:
            task, status = os.waitpid(-1, os.WNOHANG | _ptrace.WAIT_ALL)
            if task and os.WIFSTOPPED(status):
                with contextlib.suppress(ProcessLookupError):  # It was killed meanwhile.
                    self._answer(task, status >> 16, os.WSTOPSIG(status))
            elif task:
                self._ended(task, status)
                continue
            now = time.monotonic()
            if now >= deadline:
                raise _Passed("time")
            if now >= next_sample and self._started:
                # Twice running, as a child counts its parent's memory between vfork and exec.
                over = self._is_over_memory()
                if over and was_over:
                    raise _Passed("memory")
                next_sample, was_over = time.monotonic() + _SAMPLE_SECONDS, over
            wait = 0 if task else min(_SAMPLE_SECONDS, deadline - now)
            woken = signal.sigtimedwait((STOP, signal.SIGCHLD), wait)
            if woken and woken.si_signo == STOP:
                return

    def _answer(self, task: int, event: int, number: int) -> None:
        self._count(task)
        if event == _ptrace.STOP_EVENT and number != signal.SIGTRAP:
            _ptrace.leave_stopped(task)
            return
        if event in _ptrace.NEW_TASK_EVENTS:
            self._count(_ptrace.new_task(task))
        elif event == _ptrace.EXEC_EVENT and not self._started:
            self._started = True
            self._set_limits()
        elif event == _ptrace.SECCOMP_EVENT:
            result = self._result_of_call(task)
            if result is not None:
                _ptrace.skip_call(task, result)
        _ptrace.resume(task, 0 if event else number)

    def _count(self, task: int) -> None:
        self._running.add(task)
        self._counted.add(task)
        if len(self._counted) > self._job.processes:
            self._counted = {one for one in self._counted if os.path.exists(f"/proc/{one}")}
            self._running &= self._counted
            if len(self._counted) > self._job.processes:
                raise _Passed("processes")

    def _set_limits(self) -> None:
        """Set them only now, as the copy of the caller that ran until here may be larger."""
        for kind, wanted in (
            (resource.RLIMIT_DATA, self._job.memory_bytes),
            (resource.RLIMIT_FSIZE, self._job.file_bytes),
            (resource.RLIMIT_NOFILE, _OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            hard = resource.getrlimit(kind)[1]
            most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.prlimit(self._first, kind, (most, most))

    def _result_of_call(self, task: int) -> int | None:
        """Return what a traced call should return, or None to let the kernel run it."""
        number, arguments = _ptrace.pending_call(task)
        name = self._job.filter.traced.get(number)
        if name in _seccomp.ON_A_PROCESS:
            return None if self._is_own(ctypes.c_int(arguments[0]).value) else -errno.ESRCH
        if name in _seccomp.ON_A_FILE:
            try:
                _metadata.change(task, name, arguments, self._job.writable)
            except OSError as error:
                return -(error.errno or errno.EPERM)
            return 0
        if name == "mmap":
            # Shared pages can be kept while no process has them resident, so they count up front.
            if self._shared_bytes + arguments[1] > self._job.memory_bytes:
                return -errno.ENOMEM
            self._shared_bytes += arguments[1]
            return None
        return -errno.ENOSYS

    def _is_own(self, target: int) -> bool:
        """Return whether a pid, or a process group's id negated, belongs to the command."""
        if target >= -1:
            return target > 0 and _ptrace.is_followed(target)
        for task in self._running:
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(task) == -target and _ptrace.is_followed(task):
                    return True
        return False

    def _is_over_memory(self) -> bool:
        resident: dict[bytes, tuple[int, int]] = {}
        for task in self._running:
            fields = _linux.proc_fields(task, "status")
            if int(fields.get(b"TracerPid", 0)) == os.getpid() and b"RssAnon" in fields:
                resident[fields[b"Tgid"]] = task, int(fields[b"RssAnon"]) + int(fields[b"RssShmem"])
        most = self._job.memory_bytes // 1024
        if sum(size for _, size in resident.values()) <= most:
            return False
        # Forks share pages. Counting each once is slow, so it is done only when it matters.
        total = 0
        for task, size in resident.values():
            fields = _linux.proc_fields(task, "smaps_rollup")
            total += int(fields.get(b"Pss_Anon", size)) + int(fields.get(b"Pss_Shmem", 0))
        return total > most

    def _ended(self, task: int, status: int) -> None:
        self._running.discard(task)
        if task == self._first and self._status is None:
            self._status = status

    def _end_all(self) -> None:
        for task in self._running:
            if _ptrace.is_followed(task):
                os.kill(task, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                task, status = os.waitpid(-1, _ptrace.WAIT_ALL)
                if os.WIFSTOPPED(status):  # It was born meanwhile, and has not run yet.
                    os.kill(task, signal.SIGKILL)
                else:
                    self._ended(task, status)


def _send(report: int, **message: object) -> None:
    os.write(report, json.dumps(message).encode() + b"\n")


def _close_all_but(keep: list[int]) -> None:
    start = 3
    for descriptor in [*sorted(keep), 2**31 - 1]:
        if start < descriptor:
            os.closerange(start, descriptor)
        start = max(start, descriptor + 1)


def _start(job: Job, report: int) -> int:
    """Fork the command's first process, which runs nothing before it is traced and confined."""
    gate, opener = os.pipe()
    # With one thread there is no need for Python's handlers, which would copy many pages.
    first = _linux.call("fork")
    if first == 0:
        os.close(opener)
        if os.read(gate, 1):
            _launch.confine(job)
            _launch.execute(job)
        os._exit(1)
    try:
        _ptrace.follow(first)
    except OSError as error:
        os.close(opener)
        os.waitpid(first, 0)
        raise Unsupported(
            f"The sandbox needs to trace its own child with ptrace, and got: {error.strerror}. "
            "Allow that in the seccomp profile, set kernel.yama.ptrace_scope to 0 or 1, "
            "and run the server without a debugger that follows forks."
        ) from None
    os.write(opener, b"!")
    _close_all_but([report])
    return first


def supervise(job: Job, report: int, caller: int) -> NoReturn:
    """Run the job in this new fork of ``caller``, in which every signal is blocked.

    It writes a line of JSON to ``report``: ``returncode`` and ``limit``, or else ``refusal``.
    """
    try:
        gc.disable()  # The caller's objects would close descriptors that are no longer theirs.
        _linux.prctl(_linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == caller:
            _linux.prctl(_linux.PR_SET_CHILD_SUBREAPER, 1)
            _linux.prctl(_linux.PR_SET_DUMPABLE, 1)
            _linux.call("signal", signal.SIGCHLD, None)
            _close_all_but([report, job.ruleset, *job.streams])
            returncode, limit = _Supervisor(job, _start(job, report)).run()
            _send(report, returncode=returncode, limit=limit)
    except Unsupported as refusal:
        _send(report, refusal=str(refusal))
    except BaseException as error:
        _send(report, failure=f"{type(error).__name__}: {error}")
    finally:
        os._exit(0)
