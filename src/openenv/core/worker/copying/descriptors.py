"""Sorts a process's open files by what a copy must do with each, and does that. Linux only."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from openenv.core.worker.copying.declared import Declared, cannot_copy
from openenv.core.worker.files import tree

#: A device and an inode.
Identity = tuple[int, int]
_PSEUDO_TERMINAL_MASTER = (5, 2)

#: What the runtime opened, and what sessions share because the server was told to fork anyway.
ignored_files: set[Identity] = set()
ignored_descriptors: dict[int, Identity] = {}


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def held() -> dict[int, os.stat_result]:
    """Return the status of each open descriptor other than the standard three."""
    found = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
                found[descriptor] = os.fstat(descriptor)
    return found


def inheritable() -> list[int]:
    """Return what this program's launcher left open. Python marks its own not to be inherited."""
    return [descriptor for descriptor in held() if os.get_inheritable(descriptor)]


def is_connection(status: os.stat_result) -> bool:
    return stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode)


def environments(
    own: Collection[int], declared: Declared
) -> Iterator[tuple[int, os.stat_result, str]]:
    """Yield each undeclared descriptor of the environment's, with its status and its path."""
    for descriptor, status in held().items():
        if not (
            descriptor in own
            or descriptor in declared.descriptors
            or identity(status) in ignored_files
            or ignored_descriptors.get(descriptor) == identity(status)
        ):
            yield descriptor, status, os.readlink(f"/proc/self/fd/{descriptor}")


@dataclass
class OpenFile:
    """A file or folder in which a copy needs a position of its own."""

    descriptor: int
    status: os.stat_result
    path: str
    flags: int
    offset: int

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    def reopen(self, path: str) -> None:
        """Put ``path``, at this position, in the descriptor's place."""
        try:
            own = os.open(path, self.flags & ~(os.O_NOFOLLOW | os.O_TMPFILE) | os.O_NONBLOCK)
        except OSError as error:
            raise cannot_copy(f"{self.path}, and cannot open it again: {error.strerror}") from None
        try:
            if not self.flags & os.O_PATH:
                os.set_blocking(own, not self.flags & os.O_NONBLOCK)
                os.lseek(own, self.offset, os.SEEK_SET)
            os.dup2(own, self.descriptor, inheritable=os.get_inheritable(self.descriptor))
        finally:
            os.close(own)


@dataclass
class OpenFiles:
    """The open files of an environment.

    Attributes:
        shared: Files outside the session's folder. A copy opens the same file again.
        private: Files in the session's folder. A copy opens its own.
        nameless: Deleted or anonymous files that can be written. A copy gets their contents.
        changeable: The paths of shared files through which one copy could affect another.
        has_output: Whether a file outside the session's folder is open for writing.
    """

    shared: list[OpenFile] = field(default_factory=list)
    private: list[OpenFile] = field(default_factory=list)
    nameless: list[OpenFile] = field(default_factory=list)
    changeable: set[str] = field(default_factory=set)
    has_output: bool = False

    def nameless_bytes(self) -> int:
        return sum(one.status.st_blocks * 512 for one in self.nameless)

    def reopen(self, old_folder: str = "", new_folder: str = "", scratch: str = "") -> None:
        """In a copy: stop sharing files and positions with the original.

        Args:
            old_folder: The path of the original's session folder.
            new_folder: That of the copy's.
            scratch: A folder in which to make nameless files.
        """
        with contextlib.ExitStack() as stack:
            copies: dict[Identity, int] = {}
            for file in self.nameless:
                if identity(file.status) not in copies:
                    new = stack.enter_context(tempfile.TemporaryFile(dir=scratch)).fileno()
                    old = os.open(f"/proc/self/fd/{file.descriptor}", os.O_RDONLY)
                    stack.callback(os.close, old)
                    tree.copy_contents(old, new, os.fstat(old))
                    copies[identity(file.status)] = new
                file.reopen(f"/proc/self/fd/{copies[identity(file.status)]}")
        for file in self.shared:
            file.reopen(f"/proc/self/fd/{file.descriptor}")
        for file in self.private:
            file.reopen(new_folder + file.path.removeprefix(old_folder))


def survey(own: Collection[int], declared: Declared, session_folder: str | None) -> OpenFiles:
    """Sort the open files, apart from the descriptors in ``own``.

    Raises:
        Unsupported: One is of a kind whose state lives in the kernel, such as a socket.
    """
    import fcntl

    found, files = OpenFiles(), []
    for descriptor, status, path in environments(own, declared):
        if is_connection(status):
            raise cannot_copy("an open socket or pipe")
        if path.startswith("anon_inode:"):
            raise cannot_copy(f"a kernel object ({path.removeprefix('anon_inode:').strip('[]')})")
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            offset = 0 if flags & os.O_PATH else os.lseek(descriptor, 0, os.SEEK_CUR)
            files.append(OpenFile(descriptor, status, path, flags, offset))
        elif (os.major(status.st_rdev), os.minor(status.st_rdev)) == _PSEUDO_TERMINAL_MASTER:
            raise cannot_copy("a pseudo-terminal")
    written = {identity(file.status) for file in files if file.writable}
    found.has_output = bool(declared.descriptors)
    for file in files:
        nameless = not file.status.st_nlink
        if session_folder and file.path.startswith(session_folder + os.sep) and not nameless:
            found.private.append(file)
        elif nameless and identity(file.status) in written and not _is_log(file, files):
            found.nameless.append(file)
        else:
            found.has_output |= file.writable
            if not _is_log(file, files):
                found.shared.append(file)
                if file.writable and not declared.has_path(file.path):
                    found.changeable.add(file.path)
    return found


def _is_log(file: OpenFile, files: list[OpenFile]) -> bool:
    """Whether a file is only ever added to. Copies share its position, so none overwrites."""
    at_end = file.flags & os.O_APPEND or file.offset >= file.status.st_size
    return bool(at_end) and all(
        one.flags & os.O_ACCMODE == os.O_WRONLY
        for one in files
        if identity(one.status) == identity(file.status)
    )
