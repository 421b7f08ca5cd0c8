"""The one place that copies a session's state: its hooks, its process and its files."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from openenv.core.protocol.messages import Reply, Request
from openenv.core.worker.copying import (
    buffers,
    descendants,
    descriptors,
    files,
    mappings,
    process,
    threads,
)
from openenv.core.worker.copying.declared import Declared, cannot_copy
from openenv.core.worker.copying.shared_files import SharedFiles
from openenv.core.worker.files import folders
from openenv.core.worker.session.runner import Operation, Runner
from openenv.errors import Unsupported

logger = logging.getLogger("openenv")

Guard = Callable[[Operation, Request], Reply]

#: Operations that call nothing of the environment's as it is now.
_UNGUARDED = ("close", "restore", "release", "result", "conversions")
_COPYING = ("fork", "snapshot")

#: Whether this process is a copy or has been copied, so that its objects have twins.
_has_relatives = False


def has_relatives() -> bool:
    """Whether another process may hold the same objects, and still need what they refer to."""
    return _has_relatives


@dataclass
class _Plan:
    """What a new copy must do to share nothing with its original."""

    files: files.FilesPlan
    open_files: descriptors.OpenFiles
    mappings: list[mappings.Mapping]
    shared_files: SharedFiles

    def carry_out(self) -> None:
        folder = self.files.folder
        old = folder.path
        self.files.carry_out()
        self.open_files.reopen(old, folder.path, os.path.dirname(folder.root.path))
        for mapping in self.mappings:
            mapping.remap(folder.path + mapping.path.removeprefix(old))
        # A sleeping snapshot carries this plan out again, from its own files.
        moved: list[descriptors.OpenFile | mappings.Mapping] = [
            *self.open_files.private,
            *self.mappings,
        ]
        for held in moved:
            held.path = folder.path + held.path.removeprefix(old)


class SessionCopier:
    """Copies the environment of ``runner``. It knows nothing of the front.

    A copy is made by ``copy`` inside ``prepared``, or by a sleeping snapshot, which is prepared
    already. It calls ``resume_copy`` before it serves, and a worker that it replaces ``retire``.

    Args:
        runner: Holds the environment and its event loop.
        cannot_fork: Why this worker can make no copies, if it cannot.
        guard_operations: Puts a guard around every later call. Only shared files need one.
    """

    _plan: _Plan

    def __init__(
        self, runner: Runner, cannot_fork: str | None, guard_operations: Callable[[Guard], None]
    ) -> None:
        self._guard_operations = guard_operations
        self._runner = runner
        self._cannot_fork = cannot_fork
        self._shared_files = SharedFiles()

    def check_supported(self) -> None:
        """Raise ``Unsupported`` if this worker can make no copies at all."""
        if self._cannot_fork:
            raise Unsupported(self._cannot_fork)

    @contextlib.contextmanager
    def prepared(self, own_sockets: Iterable[socket.socket], max_bytes: int) -> Iterator[None]:
        """Run ``before_fork``, and after the block run ``after_fork`` in the original.

        Args:
            own_sockets: The worker's sockets, as opposed to the environment's.
            max_bytes: The most that the session's files may take.

        Raises:
            Unsupported: The environment holds something that a copy would lose or share.
        """
        self.check_supported()
        original = os.getpid()
        self._runner.call_hook("before_fork")
        try:
            declared = Declared(self._runner.call_hook("shared_with_copies") or ())
            own = {*self._shared_files.descriptors(), *(one.fileno() for one in own_sockets)}
            self._stop_activity(own, declared)
            try:
                self._plan = self._survey(own, declared, max_bytes)
            except OSError as error:
                raise process.refusal(error) from None
            yield
        finally:
            if os.getpid() == original:
                threads.resume_pools()
                self._runner.call_hook("after_fork")

    def _stop_activity(self, own: set[int], declared: Declared) -> None:
        """End the event loop and the idle pools, unless something else runs that cannot end."""
        awaiter = self._runner.awaiter
        if awaiter.has_tasks():
            raise cannot_copy("a running asyncio task")
        if name := threads.python_thread(declared):
            raise cannot_copy(f"a running thread ({name})")
        if found := descendants.describe_one(declared):
            raise cannot_copy(found)
        # Closing the loop would break its connections, so they are looked for first.
        if wakeups := awaiter.descriptors():
            held = descriptors.environments(own | wakeups, declared)
            if any(descriptors.is_connection(status) for _, status, _ in held):
                raise cannot_copy("an open socket or pipe")
        awaiter.close()
        if names := threads.native_threads(declared):
            raise cannot_copy(
                f"a library's own threads ({names}), as JAX keeps",
                "Have the library use no threads, or end them in before_fork. Otherwise reach "
                "this state again by a reset with the same seed, and the same actions",
            )

    def _survey(self, own: set[int], declared: Declared, max_bytes: int) -> _Plan:
        folder = folders.own()
        assert folder is not None
        path = folder.path if folder.root.path else None
        open_files = descriptors.survey(own, declared, path)
        if open_files.has_output:
            buffers.flush_files()
            open_files = descriptors.survey(own, declared, path)
        private_mappings = mappings.survey(open_files, declared, path)
        files_plan = files.plan(folder, declared, max_bytes, open_files.nameless_bytes())
        shared_files = self._shared_files.including(open_files.changeable)
        return _Plan(files_plan, open_files, private_mappings, shared_files)

    def copy(self, *, plays_on: bool) -> bool:
        """Copy the session's state, and return whether this is the copy.

        Args:
            plays_on: The copy will play beside this process, so it may change shared files.

        Raises:
            Unsupported: A shared file has changed, or the copy could not get files of its own.
            OSError: The system refused to start another process.
        """
        global _has_relatives
        self._plan.shared_files.check()
        is_copy = process.clone(self._plan.carry_out)
        _has_relatives = True
        if is_copy or plays_on:
            if self._plan.shared_files and not self._shared_files:
                self._guard_operations(self._guard)
            self._shared_files = self._plan.shared_files
        return is_copy

    def _guard(self, operation: Operation, request: Request) -> Reply:
        """Run an operation, and raise ``Unsupported`` if a shared file has changed under it."""
        if request.op in _UNGUARDED or request.op in _COPYING:  # A copy makes its own check.
            return operation(request)
        with self._shared_files.during_call(new_episode=request.op == "reset"):
            return operation(request)

    def resume_copy(self, label: str) -> None:
        """In a copy of the session ``label``: run ``after_fork``, and exit if that raises."""
        try:
            threads.resume_pools()
            self._runner.call_hook("after_fork")
        except Exception:
            logger.exception("session %s: after_fork raised in a copy", label)
            os._exit(1)

    def retire(self, label: str) -> None:
        """In a worker that a restore has replaced: release what the replacement has reopened."""
        try:
            self._runner.call_hook("before_fork")
        except Exception:
            logger.exception("session %s: before_fork raised", label)
        buffers.flush_files()
        self.remove_files()

    @staticmethod
    def remove_files() -> None:
        """Remove the files of this process, which is about to exit."""
        if folder := folders.own():
            folder.remove()
