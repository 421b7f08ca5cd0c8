"""Notices when a file that copies of a session share, such as a database, changes under one."""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections.abc import Iterable, Iterator

from openenv.core._util.memory_file import memory_file
from openenv.errors import Unsupported

_CLOCK_REALTIME_COARSE = 5
#: The coarse clock moves on at least this often.
_TICK_SECONDS = 0.01
_COUNTS = struct.Struct("QQ")

_Version = tuple[int, int, int] | None


def _version(path: str) -> _Version:
    """Return what tells one content of a file from the next. Empty and missing are the same."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size, status.st_ino) if status.st_size else None


class SharedFiles:
    """The version of each shared file that this process's state goes with.

    A change during one of this session's calls is its own, unless a relative was in a call too.
    To know that, relatives count the calls that they have started and finished in one file.
    """

    def __init__(self) -> None:
        self._versions: dict[str, _Version] = {}
        self._counts: int | None = None

    def __bool__(self) -> bool:
        return bool(self._versions)

    def descriptors(self) -> list[int]:
        return [] if self._counts is None else [self._counts]

    def including(self, paths: Iterable[str]) -> SharedFiles:
        """Return a record that also has these files, as they are now."""
        record = SharedFiles()
        record._versions = {path: _version(path) for path in paths} | self._versions
        if record._versions and self._counts is None:
            self._counts = memory_file("openenv-calls")
            os.ftruncate(self._counts, _COUNTS.size)
        record._counts = self._counts
        # A file's time moves in ticks, so a second change within this one would not show.
        newest = max((version[0] for version in record._versions.values() if version), default=0)
        if 0 <= newest - time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) < 1e9:
            time.sleep(_TICK_SECONDS)
        return record

    def check(self) -> None:
        """Raise ``Unsupported`` if a file is not as this process left it."""
        for path, version in self._versions.items():
            if _version(path) != version:
                raise Unsupported(
                    f"{path} has changed since this session was copied, and its copies share "
                    "that file. Keep it in openenv.sandbox.workspace(), so that each has its own. "
                    "If they may share it, list it in shared_with_copies()."
                )

    @contextlib.contextmanager
    def during_call(self, new_episode: bool) -> Iterator[None]:
        """Check the files before and after a call. A new episode takes them as they are."""
        started, finished = self._count(1, 0)
        try:
            if not new_episode:
                self.check()
        except Unsupported:
            self._count(0, 1)
            raise
        try:
            yield
        finally:
            versions = {path: _version(path) for path in self._versions}
            alone = self._count(0, 1)[0] == started == finished + 1
            if alone or new_episode:
                self._versions = versions
        if versions != self._versions:
            self.check()

    def _count(self, started: int, finished: int) -> tuple[int, int]:
        import fcntl

        assert self._counts is not None
        fcntl.lockf(self._counts, fcntl.LOCK_EX)
        try:
            before = _COUNTS.unpack(os.pread(self._counts, _COUNTS.size, 0))
            counts = before[0] + started, before[1] + finished
            os.pwrite(self._counts, _COUNTS.pack(*counts), 0)
        finally:
            fcntl.lockf(self._counts, fcntl.LOCK_UN)
        return counts
