"""Finds memory that a copy would share with its original. Linux only."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from openenv.core.worker.copying.declared import Declared, cannot_copy
from openenv.core.worker.copying.descriptors import Identity, OpenFiles, identity, ignored_files

_SHARED = re.compile(rb" [r-][w-][x-]s ")
_DELETED = " (deleted)"
#: glibc keeps each POSIX semaphore in such a file. They are locks, and tqdm makes one.
_SEMAPHORES = "/dev/shm/sem."
_MAP_FIXED = 0x10
#: The bits for mmap, which a query's answer uses too.
_RIGHTS = {"r": 1, "w": 2, "x": 4}
#: The request, its ``struct procmap_query`` and its flags, from <linux/fs.h>.
_PROCMAP_QUERY, _QUERY, _NEXT_SHARED = 0xC0686611, struct.Struct("9Q4I2Q"), 0x18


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
        protection = sum(_RIGHTS.get(letter, 0) for letter in self.permissions)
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


def queried() -> Iterator[Mapping]:
    """Ask for the shared mappings alone. It raises ``OSError`` before Linux 6.11."""
    import fcntl

    name = ctypes.create_string_buffer(4096)
    with open("/proc/self/maps", "rb", buffering=0) as file:
        end = 0
        while True:
            asked = (_QUERY.size, _NEXT_SHARED, end, *[0] * 8, len(name), 0, ctypes.addressof(name))
            query = bytearray(_QUERY.pack(*asked, 0))
            try:
                fcntl.ioctl(file, _PROCMAP_QUERY, query)
            except FileNotFoundError:
                return
            start, end, flags, _, offset, inode, major, minor, length = _QUERY.unpack(query)[3:12]
            permissions = "".join(letter if flags & bit else "-" for letter, bit in _RIGHTS.items())
            path = os.fsdecode(name.value) if length else ""
            yield Mapping(start, end, permissions, offset, (os.makedev(major, minor), inode), path)


def listed() -> Iterator[Mapping]:
    """Find the shared mappings in the list of all, which takes a millisecond or two to read."""
    with open("/proc/self/maps", "rb") as file:
        text = file.read()
    for match in _SHARED.finditer(text):
        line = text[text.rfind(b"\n", 0, match.start()) + 1 : text.find(b"\n", match.end())]
        addresses, permissions, offset, device, inode, *path = os.fsdecode(line).split(None, 5)
        start, end = (int(part, 16) for part in addresses.split("-"))
        key = os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)
        yield Mapping(start, end, permissions[:3], int(offset, 16), key, "".join(path))


def shared() -> list[Mapping]:
    """Return the shared mappings, other than the runtime's own and those of semaphores."""
    try:
        found = list(queried())
    except OSError:
        found = list(listed())
    return [
        one
        for one in found
        if one.file not in ignored_files and not one.path.startswith(_SEMAPHORES)
    ]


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
