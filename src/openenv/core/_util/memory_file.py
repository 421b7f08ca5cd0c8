"""A file that exists only in memory, on Linux."""

from __future__ import annotations

import ctypes
import os

_MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """Return a new file's descriptor. conda-forge builds Python without ``os.memfd_create``."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return descriptor
