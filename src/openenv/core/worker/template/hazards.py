"""Decides whether sessions can be forked from a process that has imported the environment."""

from __future__ import annotations

import os
import stat
import sys
import threading

from openenv.core.worker.copying import descriptors, mappings, threads
from openenv.core.worker.copying.declared import Declared


class ImportWatch:
    """Notes what the process holds before an import, to tell afterwards what that added."""

    def __init__(self) -> None:
        self._held = {fd: descriptors.identity(one) for fd, one in descriptors.held().items()}
        self._mapped = {one.file for one in mappings.shared()}

    def hazard(self) -> str | None:
        """Say what the import did that forked sessions would lack, or would share and garble.

        It ends idle thread pools, so call ``threads.resume_pools`` in whatever process plays on.
        """
        _release_tqdm()
        names = [one.name for one in threading.enumerate() if one is not threading.current_thread()]
        if names:
            return f"starts a thread ({', '.join(names)})"
        for descriptor, status, path in descriptors.environments((), Declared()):
            if self._held.get(descriptor) == descriptors.identity(status):
                continue
            if descriptors.is_connection(status):
                return "opens a socket or pipe"
            if path.startswith("anon_inode:"):
                return f"opens a kernel object ({path.removeprefix('anon_inode:').strip('[]')})"
            if _is_scratch(descriptor, status):
                return f"opens a temporary file or shared memory ({path})"
        for one in mappings.shared():
            if one.writable and one.nameless and one.file not in self._mapped:
                return f"makes writable shared memory ({one.path})"
        native = threads.native_threads(Declared())
        return f"starts a library's own threads ({native})" if native else None


def _release_tqdm() -> None:
    """End the thread that tqdm starts again by need, and drop the lock that it shares with forks.

    A session that was killed while it drew a bar would keep that lock from all others.
    """
    if not (tqdm := sys.modules.get("tqdm.std")):
        return
    for thread in threading.enumerate():
        if isinstance(thread, tqdm.TMonitor):
            thread.exit()
    default = tqdm.TqdmDefaultWriteLock
    default.mp_lock = None
    kinds = [tqdm.tqdm]
    for kind in kinds:  # Each subclass has a lock of its own.
        kinds += kind.__subclasses__()
        if isinstance(lock := vars(kind).get("_lock"), default):
            lock.locks = [default.th_lock]


def accept_what_is_held() -> None:
    """In the template: let copies share what it holds, other than files with their own position.

    Those things are the runtime's, or the author chose to fork in spite of them.
    """
    for descriptor, status in descriptors.held().items():
        has_position = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        if not has_position or _is_scratch(descriptor, status):
            descriptors.ignored_descriptors[descriptor] = descriptors.identity(status)
    descriptors.ignored_files.update(one.file for one in mappings.shared() if one.nameless)


def _is_scratch(descriptor: int, status: os.stat_result) -> bool:
    """Whether this is a deleted or anonymous file that can be written."""
    import fcntl

    writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    return stat.S_ISREG(status.st_mode) and not status.st_nlink and writable
