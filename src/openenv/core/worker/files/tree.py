"""Measures, copies and removes folders whose contents untrusted code has written.

Nothing here follows a link, opens a FIFO, recurses, or spells a whole path, so depth is no
limit. It imports only the standard library, as ``folders`` also runs it as a program.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import NamedTuple

#: What each entry counts for at least, so that a million empty files are not free.
_BLOCK = 4096


def _chmod(folder: int | None, name: str, mode: int) -> None:
    """Change an entry's mode, and never that of a link's target."""
    if sys.platform != "linux":
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
        return
    pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.chmod(f"/proc/self/fd/{pinned}", mode)
    finally:
        os.close(pinned)


class _Level(NamedTuple):
    name: str
    status: os.stat_result
    unlocked: bool


class _Cursor:
    """A position in a tree, held as one descriptor. It unlocks each folder while inside it."""

    def __init__(self, top: str) -> None:
        self._levels: list[_Level] = []
        self.folder = self._open(None, top, os.lstat(top))

    def _open(self, parent: int | None, name: str, status: os.stat_result) -> int:
        if self._levels and status.st_dev != self._levels[0].status.st_dev:
            raise OSError(errno.EXDEV, "Another file system is mounted there", name)
        locked = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IRWXU != stat.S_IRWXU
        if locked:
            _chmod(parent, name, status.st_mode | stat.S_IRWXU)
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        self._levels.append(_Level(name, status, locked))
        return folder

    def enter(self, name: str, status: os.stat_result) -> None:
        parent, self.folder = self.folder, self._open(self.folder, name, status)
        os.close(parent)

    def leave(self) -> _Level:
        parent = os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.folder)
        if not os.path.samestat(os.fstat(parent), self._levels[-2].status):
            os.close(parent)
            raise OSError(errno.ESTALE, "A folder was moved meanwhile", self._levels[-1].name)
        return self._step_out(parent)

    def _step_out(self, parent: int) -> _Level:
        level, left, self.folder = self._levels.pop(), self.folder, parent
        try:
            if level.unlocked:
                os.fchmod(left, level.status.st_mode)
        finally:
            os.close(left)
        return level

    def close(self) -> None:
        with contextlib.suppress(OSError):
            while len(self._levels) > 1:
                self.leave()
        self._step_out(-1)


def _walk(cursor: _Cursor, skip_errors: bool = False) -> Iterator[tuple[str, os.stat_result, bool]]:
    """Yield each entry's name and status while the cursor is in its folder.

    A folder comes twice: before its contents with False, and after them with True.
    """
    pending = [os.listdir(cursor.folder)]
    while pending:
        if not pending[-1]:
            pending.pop()
            if pending:
                level = cursor.leave()
                yield level.name, level.status, True
            continue
        name = pending[-1].pop()
        try:
            status = os.lstat(name, dir_fd=cursor.folder)
            yield name, status, False
            if stat.S_ISDIR(status.st_mode):
                cursor.enter(name, status)
                pending.append([])
                pending[-1] += os.listdir(cursor.folder)
        except OSError:
            if not skip_errors:
                raise


def measure(top: str, limit: int) -> int:
    """Return the bytes that a copy of the folder would take. It stops counting past ``limit``."""
    total, linked = 0, set()
    with contextlib.closing(_Cursor(top)) as cursor:
        for _, status, again in _walk(cursor):
            if not again:
                total += _BLOCK if status.st_ino in linked else max(status.st_blocks * 512, _BLOCK)
                if status.st_nlink > 1:
                    linked.add(status.st_ino)
                if total > limit:
                    break
    return total


def copy_contents(source: int, target: int, status: os.stat_result) -> None:
    """Copy one open file, which has ``status``, into an empty one. Holes stay holes."""
    size, start = status.st_size, 0
    sparse = status.st_blocks * 512 < size
    while start < size:
        end = size
        if sparse:
            try:
                start = os.lseek(source, start, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                break
            end = os.lseek(source, start, os.SEEK_HOLE)
            os.lseek(target, start, os.SEEK_SET)
        while start < end:
            sent = os.sendfile(target, source, start, end - start)
            if not sent:
                raise OSError(errno.ESTALE, "A file shrank while it was copied")
            start += sent
    if sparse:
        os.ftruncate(target, size)


def _copy_file(source: int, target: int, name: str, status: os.stat_result) -> None:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        old = os.open(name, flags, dir_fd=source)
    except PermissionError:
        _chmod(source, name, status.st_mode | stat.S_IRUSR)
        old = os.open(name, flags, dir_fd=source)
        os.fchmod(old, status.st_mode)
    try:
        new = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode, dir_fd=target)
        try:
            copy_contents(old, new, status)
        finally:
            os.close(new)
    finally:
        os.close(old)


def copy(source: str, target: str) -> None:
    """Copy a folder to the new path ``target``, with modes, owners, times and hard links.

    Raises:
        OSError: Something could not be read or made. What was copied so far stays.
    """
    owner = (os.geteuid(), os.getegid())

    def finish(folder: int | None, name: str, status: os.stat_result) -> None:
        if (status.st_uid, status.st_gid) != owner:
            os.chown(name, status.st_uid, status.st_gid, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode) or status.st_mode & (stat.S_ISUID | stat.S_ISGID):
            os.chmod(name, status.st_mode, dir_fd=folder)
        times = (status.st_atime_ns, status.st_mtime_ns)
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)

    # The first copy of each hard-linked file also gets a short path here, for the others.
    links, linked = f"{target}.links", set()
    top = os.lstat(source)
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0))
        stack.callback(remove, links)
        os.mkdir(target, 0o700)
        old = stack.enter_context(contextlib.closing(_Cursor(source)))
        new = stack.enter_context(contextlib.closing(_Cursor(target)))
        for name, status, again in _walk(old):
            if again:
                new.leave()
            elif stat.S_ISDIR(status.st_mode):
                os.mkdir(name, 0o700, dir_fd=new.folder)
                new.enter(name, os.lstat(name, dir_fd=new.folder))
                continue
            elif status.st_ino in linked:
                first = f"{links}/{status.st_ino}"
                os.link(first, name, dst_dir_fd=new.folder, follow_symlinks=False)
                continue
            elif stat.S_ISREG(status.st_mode):
                _copy_file(old.folder, new.folder, name, status)
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(name, dir_fd=old.folder), name, dir_fd=new.folder)
            else:
                os.mknod(name, status.st_mode, status.st_rdev, dir_fd=new.folder)
            finish(new.folder, name, status)
            if status.st_nlink > 1 and not again:
                os.makedirs(links, 0o700, exist_ok=True)
                first = f"{links}/{status.st_ino}"
                os.link(name, first, src_dir_fd=new.folder, follow_symlinks=False)
                linked.add(status.st_ino)
    finish(None, target, top)


def remove(top: str) -> None:
    """Remove as much of a folder as can be removed. It raises nothing."""
    if sys.platform == "win32":
        shutil.rmtree(top, ignore_errors=True)
        return
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(top).st_mode):
            os.unlink(top)
            return
        with contextlib.closing(_Cursor(top)) as cursor:
            for name, status, again in _walk(cursor, skip_errors=True):
                with contextlib.suppress(OSError):
                    if again:
                        os.rmdir(name, dir_fd=cursor.folder)
                    elif not stat.S_ISDIR(status.st_mode):
                        os.unlink(name, dir_fd=cursor.folder)
        os.rmdir(top)


if __name__ == "__main__":  # Remove a folder once whoever holds our standard input has gone.
    sys.stdin.buffer.read()
    remove(sys.argv[1])
