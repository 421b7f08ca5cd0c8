"""Writes out what files have buffered. A copy would write it twice, and an exit would lose it."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import sys
import weakref
from typing import IO, Any

_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}

#: The template's files. The collector does not list objects once they are frozen.
_frozen: weakref.WeakSet[IO[Any]] = weakref.WeakSet()


def _files() -> list[IO[Any]]:
    return [one for one in gc.get_objects() if type(one) in _BUFFERED]


def remember_files() -> None:
    """Flush the files that exist now, and keep track of them. Call it before ``gc.freeze``."""
    _frozen.update(_files())
    flush_files()


def flush_files() -> None:
    """Flush every file of Python's and of the C library's."""
    for file in (*_frozen, *_files()):
        with contextlib.suppress(Exception):  # It is closed, or its disk is full.
            if file.writable():
                file.flush()
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)
