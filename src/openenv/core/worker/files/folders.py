"""Where each session's files are, and who removes them.

A template or a spawned worker has one root in the system's temporary folder::

    ROOT/s/PID/workspace     what ``workspace()`` returns
    ROOT/s/PID/tmp           the session's TMPDIR
    ROOT/c/PID/              what a copy has mounted on ROOT/s, to keep its original's paths

A worker removes its own folder as it closes. If it cannot, whoever reaps it does. A root that
outlived all of its processes is removed when the next one is made.
"""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import glob
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from openenv.core.worker.files import tree
from openenv.errors import Unsupported

_PREFIX = "openenv-files-"
#: Others may pass through, as an environment may run a command as another user.
_PASSABLE = 0o711


@dataclass(frozen=True)
class Root:
    """The folder that holds the files of one template's sessions, or of one process's."""

    path: str

    @staticmethod
    def choose() -> Root:
        """Return a root that does not exist yet. Its path is empty if nothing can be written."""
        try:
            parent = os.path.realpath(tempfile.gettempdir())
        except FileNotFoundError:
            return Root("")
        return Root(os.path.join(parent, _PREFIX + secrets.token_hex(4)))

    @property
    def sessions(self) -> str:
        return os.path.join(self.path, "s")

    @property
    def copies(self) -> str:
        return os.path.join(self.path, "c")

    def create(self) -> None:
        """Make the root, and lock it for as long as this process or a fork of it lives."""
        if not self.path:
            return
        make_folder(self.path)
        if sys.platform != "win32":
            _lock(self.path, wait=True)
            _remove_abandoned(os.path.dirname(self.path))
        make_folder(self.copies)
        make_folder(self.sessions)

    def left_by(self, pid: int) -> list[str]:
        """Return the folders of a process that still exist."""
        paths = (os.path.join(parent, str(pid)) for parent in (self.sessions, self.copies))
        return [path for path in paths if self.path and os.path.lexists(path)]

    def remove(self) -> None:
        tree.remove(self.path)


def make_folder(path: str, mode: int = _PASSABLE) -> None:
    """Make a folder with exactly that mode, whatever the umask."""
    os.mkdir(path, mode)
    os.chmod(path, mode)


def _lock(path: str, wait: bool) -> int:
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        # Some network file systems have no locks. There, no root is ever taken for abandoned.
        if not wait:
            os.close(descriptor)
            raise
    return descriptor


def _remove_abandoned(parent: str) -> None:
    for path in glob.glob(os.path.join(glob.escape(parent), f"{_PREFIX}*")):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            # A root with no folder of sessions is yet to be locked, or was left half removed.
            is_new = time.time() - status.st_mtime < 60 and not os.path.isdir(Root(path).sessions)
            if status.st_uid == os.geteuid() and not is_new:
                os.close(_lock(path, wait=False))
                tree.remove(path)


@dataclass
class SessionFolder:
    """One session's folder, which is made when it is first needed.

    Attributes:
        root: The root that it is in.
        name: Its name there, as the session sees it.
        mounted: The folder that this process has mounted on ``root.sessions``, if any.
    """

    root: Root
    name: str
    mounted: str | None = None

    @property
    def path(self) -> str:
        return os.path.join(self.root.sessions, self.name)

    @property
    def temporary(self) -> str:
        return os.path.join(self.path, "tmp")

    def workspace(self) -> Path:
        """Return the workspace, after making it if need be."""
        if not self.root.path:
            raise Unsupported(
                "This session can have no workspace, as no temporary folder can be written to. "
                "Set TMPDIR to one that can."
            )
        path = Path(self.path, "workspace")
        with contextlib.suppress(FileExistsError):
            make_folder(self.path)
        path.mkdir(0o700, exist_ok=True)
        return path

    def remove(self) -> None:
        if self.root.path:
            tree.remove(self.mounted or self.path)


#: The folder of the session that has this process to itself.
_own: SessionFolder | None = None
#: The folder of the running session, where several share the process.
_scoped: contextvars.ContextVar[SharedProcessFolder] = contextvars.ContextVar("session_folder")
_open_scopes: set[SharedProcessFolder] = set()
_process_roots: dict[int, Root] = {}
_process_root_lock = threading.Lock()
_removers: list[subprocess.Popen[bytes]] = []


def own() -> SessionFolder | None:
    """Return the folder of the session that has this process to itself, if one has."""
    return _own


def assign(root: Root) -> SessionFolder:
    """Give this process, a new worker, its folder."""
    global _own
    _own = SessionFolder(root, str(os.getpid()))
    return _own


def _process_root() -> Root:
    """Return the root for sessions that have no worker: it goes when this process does."""
    if _own is not None:
        _own.workspace()
        root = Root(os.path.join(_own.path, "members"))
        os.makedirs(root.sessions, _PASSABLE, exist_ok=True)
        return root
    pid = os.getpid()
    with _process_root_lock:
        if pid not in _process_roots:
            root = Root.choose()
            root.create()
            _process_roots[pid] = root
            atexit.register(lambda: root.remove() if os.getpid() == pid else None)
            # Nothing else would remove it if this process were killed.
            command = [sys.executable, "-I", "-S", tree.__file__, root.path]
            quiet = subprocess.DEVNULL
            _removers.append(
                subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=quiet,
                    stderr=quiet,
                    start_new_session=True,
                )
            )
        return _process_roots[pid]


class SharedProcessFolder:
    """The folder of a session that shares its process with others."""

    def __init__(self) -> None:
        self._name = secrets.token_hex(4)
        self._used = False
        _open_scopes.add(self)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make this the folder that ``workspace`` means, within the block."""
        token = _scoped.set(self)
        try:
            yield
        finally:
            _scoped.reset(token)

    def workspace(self) -> Path:
        self._used = True
        return SessionFolder(_process_root(), self._name).workspace()

    def close(self) -> None:
        _open_scopes.discard(self)
        if self._used:
            SessionFolder(_process_root(), self._name).remove()


def workspace() -> Path:
    """Return the calling session's workspace, or outside any session this process's.

    Raises:
        Unsupported: No temporary folder can be written to, or the session cannot be told.
    """
    if scoped := _scoped.get(None):
        return scoped.workspace()
    if _open_scopes and (_own or threading.current_thread() is not threading.main_thread()):
        raise Unsupported(
            "Several sessions share this process, and this thread belongs to none of them. "
            "Call workspace() in the environment's method, and pass the path to the thread."
        )
    return (_own or SessionFolder(_process_root(), "process")).workspace()
