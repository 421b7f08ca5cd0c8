"""Gives the loops of ``kernels`` as machine code, which is compiled once and kept on disk.

Numba's own cache would have each session's process import Numba, which takes as long as a thousand
steps and several times a session's memory. Kept as an object file, the code needs only LLVM's
linker. It is made for any processor of its family, so an image can bring it along.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_SOURCE = Path(__file__).with_name("kernels.py")
_BESIDE = Path(__file__).with_name("__pycache__")
_NAMES = "paint", "shrink"
_FUNCTION = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_void_p)


class Kernels(NamedTuple):
    """The loops, and the linker that owns their memory."""

    paint: Callable[[int, int, int], int]
    shrink: Callable[[int, int, int], int]
    linker: Any


@functools.cache
def kernels() -> Kernels:
    """Load the loops into this process and those that are forked from it."""
    try:
        import llvmlite
        from llvmlite import binding as llvm
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "screen_size needs Numba, which is in the 'atari' extra of openenv-runtime: "
            "run pip install '.[atari]' in its checkout.",
            name=error.name,
        ) from None

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    digest = hashlib.sha256(f"{triple} {llvmlite.__version__} ".encode() + _SOURCE.read_bytes())
    code = _cached(f"atari-kernels-{digest.hexdigest()[:16]}", _compile)
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    paint, shrink = (_FUNCTION(linker.get_function_address(f"atari_{name}")) for name in _NAMES)
    return Kernels(paint, shrink, linker)


def _cached(name: str, build: Callable[[], bytes]) -> bytes:
    """Of the processes that miss the file at once, one builds it and the others wait for that."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "openenv")
    paths = [folder / name for folder in (_BESIDE, users)]
    # The compression has a checksum, so a file that is cut short or damaged is built again.
    for path in paths:
        with contextlib.suppress(OSError, zlib.error):
            return zlib.decompress(path.read_bytes())
    build = functools.cache(build)
    for path in paths:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                with contextlib.suppress(zlib.error):
                    return zlib.decompress(path.read_bytes())
                file.truncate(0)
                file.write(zlib.compress(build()))
                break
    return build()


def _compile() -> bytes:
    """Numba runs in a process of its own, and under none of the user's own settings for it."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    variables |= {"NUMBA_CPU_NAME": "generic", "NUMBA_SLP_VECTORIZE": "1"}
    done = subprocess.run([sys.executable, "-P", _SOURCE], env=variables, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"Numba could not compile the code that shrinks screens. {reason}")
    return done.stdout
