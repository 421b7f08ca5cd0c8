"""What an author has declared that copies may share, and how everything else is refused."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Iterable
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from openenv.errors import Unsupported

_THREAD_PREFIX = "thread:"
_USE_THE_HOOKS = "Its author can release that in before_fork and reopen it in after_fork"


def cannot_copy(held: str, fix: str = _USE_THE_HOOKS) -> Unsupported:
    """Return the refusal to copy an environment that holds something."""
    return Unsupported(
        f"This environment cannot be copied, because it holds {held}. {fix}. If copies may "
        "share it or do without it, list it in shared_with_copies()."
    )


class Declared:
    """The items of an environment's ``shared_with_copies()``, as the kernel knows them.

    Raises:
        TypeError: An item is of no kind that can be shared.
    """

    def __init__(self, items: Iterable[Any] = ()) -> None:
        if isinstance(items, str | os.PathLike):
            raise TypeError("shared_with_copies must return a list, and not one path.")
        self.descriptors: set[int] = set()
        self.processes: set[int] = set()
        self.thread_ids: set[int] = set()
        self.thread_names: set[str] = set()
        self._paths: list[str] = []
        self._addresses: list[int] = []
        for item in items:
            self._add(item)
        # Since Python 3.14 any lock of multiprocessing, such as tqdm's, starts this process. It
        # only removes names at the end, and Python has no public way to ask for it.
        tracker = vars(resource_tracker._resource_tracker)  # noqa: SLF001
        self.processes |= {tracker["_pid"]} - {None}
        self.descriptors |= {tracker["_fd"]} - {None}

    def _add(self, item: Any) -> None:
        if isinstance(item, str) and item.startswith(_THREAD_PREFIX):
            self.thread_names.add(item.removeprefix(_THREAD_PREFIX))
        elif isinstance(item, str | os.PathLike):
            self._paths.append(os.path.realpath(item))
        elif isinstance(item, int):
            self.descriptors.add(item)
        elif isinstance(item, threading.Thread):
            self.thread_ids.add(item.native_id or 0)
        elif isinstance(item, subprocess.Popen):
            self.processes.add(item.pid)
            pipes = (item.stdin, item.stdout, item.stderr)
            self.descriptors.update(one.fileno() for one in pipes if one and not one.closed)
        elif isinstance(item, BaseProcess):
            self.processes.add(item.pid or 0)
        elif hasattr(item, "fileno"):
            self.descriptors.add(item.fileno())
        else:
            try:
                self._addresses.append(np.asarray(memoryview(item)).ctypes.data)
            except TypeError:
                raise TypeError(
                    f"shared_with_copies lists a {type(item).__name__}. List a path, an open file "
                    'or socket, a buffer, a process, a thread, or "thread:NAME".'
                ) from None

    def has_path(self, path: str) -> bool:
        """Whether the path is declared, lies in a declared folder, or is a database's side file."""
        return any(
            path.startswith(one + os.sep) or path in (one, *(one + end for end in SQLITE_ENDINGS))
            for one in self._paths
        )

    def has_memory(self, start: int, end: int) -> bool:
        return any(start <= address < end for address in self._addresses)


#: SQLite keeps part of a database in files with these endings.
SQLITE_ENDINGS = ("-wal", "-shm", "-journal")
