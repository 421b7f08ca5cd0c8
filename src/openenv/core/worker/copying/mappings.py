"""Finds memory that a copy would share with its original. Linux only."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from dataclasses import dataclass

from openenv.core.worker.copying.declared import Declared, cannot_copy
from openenv.core.worker.copying.descriptors import Identity, OpenFiles, identity, ignored_files

_SHARED = re.compile(rb" [r-][w-][x-]s ")
_DELETED = " (deleted)"
#: glibc keeps each POSIX semaphore in such a file. They are locks, and tqdm makes one.
_SEMAPHORES = "/dev/shm/sem."
_MAP_FIXED = 0x10


@dataclass
class Mapping:
    """A shared mapping, as proc_pid_maps(5) lists it."""

    start: int
    end: int
    permissions: str
    offset: int
    file: Identity
    path: str

    @property
    def writable(self) -> bool:
        return "w" in self.permissions

    @property
    def nameless(self) -> bool:
        return self.path.endswith(_DELETED) or not self.path.startswith("/")

    def remap(self, path: str) -> None:
        """Put the same part of the file at ``path`` in this mapping's place."""
        flags = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}
        protection = sum(flags.get(letter, 0) for letter in self.permissions)
        call = ctypes.CDLL(None, use_errno=True).mmap
        call.restype = ctypes.c_void_p
        call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        descriptor = os.open(path, os.O_RDWR if self.writable else os.O_RDONLY)
        try:
            size, kind = self.end - self.start, mmap.MAP_SHARED | _MAP_FIXED
            if call(self.start, size, protection, kind, descriptor, self.offset) != self.start:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
        finally:
            os.close(descriptor)


def shared() -> list[Mapping]:
    """Return the shared mappings, other than the runtime's own and those of semaphores."""
    with open("/proc/self/maps", "rb") as file:
        text = file.read()
    found = []
    for match in _SHARED.finditer(text):
        line = text[text.rfind(b"\n", 0, match.start()) + 1 : text.find(b"\n", match.end())]
        addresses, permissions, offset, device, inode, *path = os.fsdecode(line).split(None, 5)
        start, end = (int(part, 16) for part in addresses.split("-"))
        key = os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)
        mapping = Mapping(start, end, permissions, int(offset, 16), key, "".join(path))
        if key not in ignored_files and not mapping.path.startswith(_SEMAPHORES):
            found.append(mapping)
    return found


def survey(files: OpenFiles, declared: Declared, session_folder: str | None) -> list[Mapping]:
    """Return the mappings of the session's own files, which a copy must map again.

    Takes the files behind declared mappings off ``files``, so that they stay shared too.

    Raises:
        Unsupported: The process can write to memory that a copy would share.
    """
    private = []
    for mapping in shared():
        path = mapping.path.removesuffix(_DELETED)
        if session_folder and path.startswith(session_folder + os.sep) and not mapping.nameless:
            private.append(mapping)
        elif declared.has_memory(mapping.start, mapping.end) or declared.has_path(path):
            files.changeable.discard(path)
            files.nameless = [one for one in files.nameless if one.path != mapping.path]
        elif path.endswith("-shm") and path.removesuffix("-shm") in files.changeable:
            # SQLite's index, to which readers write too. The data is in the other two files.
            files.changeable.discard(path)
        elif mapping.writable or any(identity(f.status) == mapping.file for f in files.nameless):
            where = "anonymous" if path in ("", "/dev/zero") else path
            raise cannot_copy(
                f"writable shared memory ({where}, {mapping.end - mapping.start} bytes)",
                "Map it privately (mmap.ACCESS_COPY) or read-only, or from a file in "
                "openenv.sandbox.workspace()",
            )
    return private
