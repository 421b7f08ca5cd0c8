"""Follows one command, holds it to its limits and ends all that it started.

It works in a thread that lives no longer than the command, so the caller can be copied afterwards.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import signal
import threading
from typing import Literal, TypeAlias

from openenv.errors import Unsupported
from openenv.sandbox import _linux, _metadata, _ptrace, _seccomp
from openenv.sandbox._launch import Job

Limit: TypeAlias = Literal["time", "memory", "processes", "file_size", "output"]
_OPEN_FILES = 1024
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


class Supervisor:
    """Answers the stops of a command's tasks, which are its processes and their threads.

    ``run`` needs a thread of its own, and the other public methods are for the caller's.

    Attributes:
        limit: The first limit that the command passed.
        finished: A descriptor that is readable once nothing of the command is left.
    """

    def __init__(self, job: Job, first: int) -> None:
        self._job, self._first = job, first
        self._status: int | None = None
        self._running = {first}
        #: These include tasks that have ended, which hold an id until their parent waits.
        self._counted = {first}
        self._shared_bytes = 0
        self._was_over_memory = False
        self._tracer = 0
        self._tried = threading.Event()
        self.limit: Limit | None = None
        self._handle = _linux.call("syscall", _PIDFD_OPEN, first, 0)
        self.finished, self._finish = os.pipe()

    def close(self) -> None:
        for descriptor in (self._handle, self.finished, self._finish):
            os.close(descriptor)

    def wait_until_tracing(self) -> bool:
        """Return whether the command may start, once that is known."""
        self._tried.wait()
        return bool(self._tracer)

    def stop(self, limit: Limit | None) -> None:
        """Kill the first process, which ends the rest, for passing ``limit``."""
        if self._status is None or limit == "output":
            self.limit = self.limit or limit
        with contextlib.suppress(ProcessLookupError):
            _linux.call("syscall", _PIDFD_SEND_SIGNAL, self._handle, signal.SIGKILL, None, 0)

    def tasks(self) -> set[int]:
        """Return the tasks that have not been seen to end."""
        return self._running.copy()

    def check_memory(self) -> None:
        """Stop the command if it has too much, now and at the last check."""
        # Once is no proof, as a child counts its parent's memory between vfork and exec.
        was_over, self._was_over_memory = self._was_over_memory, self._is_over_memory()
        if was_over and self._was_over_memory:
            self.stop("memory")

    def run(self) -> int:
        """Trace the command, and return its exit status once nothing of it is left.

        Raises:
            Unsupported: It cannot be traced.
        """
        try:
            self._trace()
            while self._status is None:
                task, status = _ptrace.wait()
                if not os.WIFSTOPPED(status):
                    self._ended(task, status)
                elif self.limit is None:
                    with contextlib.suppress(ProcessLookupError):  # It was killed meanwhile.
                        self._answer(task, status >> 16, os.WSTOPSIG(status))
                else:
                    self._running.add(task)
        finally:
            self._tried.set()
            self._end_all()
            os.write(self._finish, b"!")
        code = os.waitstatus_to_exitcode(self._status)
        if code == -signal.SIGXFSZ:
            self.limit = self.limit or "file_size"
        return code

    def _trace(self) -> None:
        try:
            _ptrace.follow(self._first)
        except OSError as error:
            raise Unsupported(
                f"The sandbox needs to trace its own child with ptrace, and got: {error.strerror}. "
                "Allow that in the seccomp profile, set kernel.yama.ptrace_scope to 0 or 1, "
                "and run the server without a debugger that follows forks."
            ) from None
        self._set_limits()
        self._tracer = threading.get_native_id()
        self._tried.set()

    def _answer(self, task: int, event: int, number: int) -> None:
        self._count(task)
        if event == _ptrace.STOP_EVENT and number != signal.SIGTRAP:
            _ptrace.leave_stopped(task)
            return
        if event in _ptrace.NEW_TASK_EVENTS:
            self._count(_ptrace.new_task(task))
        elif event == _ptrace.SECCOMP_EVENT:
            result = self._result_of_call(task)
            if result is not None:
                _ptrace.skip_call(task, result)
        if self.limit is None:
            _ptrace.resume(task, 0 if event else number)

    def _count(self, task: int) -> None:
        self._running.add(task)
        self._counted.add(task)
        if len(self._counted) > self._job.processes:
            self._counted = {one for one in self._counted if os.path.exists(f"/proc/{one}")}
            self._running &= self._counted
            if len(self._counted) > self._job.processes:
                self.stop("processes")

    def _set_limits(self) -> None:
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
        for task in self.tasks():
            fields = _linux.proc_fields(task, "status")
            if int(fields.get(b"TracerPid", 0)) == self._tracer and b"RssAnon" in fields:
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
                with contextlib.suppress(ProcessLookupError):  # Another thread ran exec.
                    os.kill(task, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                task, status = _ptrace.wait()
                if os.WIFSTOPPED(status):  # It was born meanwhile, and has not run yet.
                    os.kill(task, signal.SIGKILL)
                else:
                    self._ended(task, status)
