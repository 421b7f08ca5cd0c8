"""Finds the threads that a copy would lack, after ending the idle pools that restart by need."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from openenv.core.worker import processes
from openenv.core.worker.copying.declared import Declared

#: A copy plays on without these: SDL's timers, which pygame starts to draw, and the thread that
#: returns jemalloc's free memory, which PyArrow starts.
_NEEDLESS = ("SDLTimer", "jemalloc_bg_thd")
_OPENMP_LIBRARY = re.compile(rb"/.*/lib[gi]?omp[^/\s]*\.so\S*")
_OMP_PAUSE_HARD = 2
_TORCH_LIBRARY = re.compile(rb"/.*/libtorch_cpu\.so")
_ARROW_LIBRARY = re.compile(rb"/libarrow\.so")
_TOKENIZERS_LIBRARY = re.compile(rb"/tokenizers/tokenizers\.[^/]*so$")
#: How much of a stack to search, and how near a function its file's other functions are.
_STACK_BYTES, _NEAR_BYTES = 512, 16384
#: How long a thread that was told to end may take to be gone, or one in a pool to fall idle.
_EXIT_SECONDS = 1.0

#: Calls that give each pool which was made smaller its size back.
_to_resize: list[tuple[Callable[[int], object], int]] = []


def python_thread(declared: Declared) -> str | None:
    """Return the name of a Python thread that a copy would lack, if there is one."""
    for thread in threading.enumerate():
        # An event loop's idle helpers are ended with it.
        if thread.name.startswith("asyncio_") or thread is threading.current_thread():
            continue
        if not _is_needless(thread, declared):
            return thread.name
    return None


def _is_needless(thread: threading.Thread, declared: Declared) -> bool:
    return (
        type(thread).__name__ == "TMonitor"  # It only redraws tqdm's bars.
        or thread.native_id in declared.thread_ids
        or thread.name in declared.thread_names
    )


def _others(declared: Declared, safe: Collection[int] = ()) -> list[str]:
    """Return the kernel's names for the other threads that matter."""
    known = {one.native_id for one in threading.enumerate() if _is_needless(one, declared)}
    known |= {threading.get_native_id(), *safe}
    names = []
    for task in {*map(int, os.listdir("/proc/self/task"))} - known:
        with contextlib.suppress(OSError):  # It has just ended.
            names.append(Path(f"/proc/self/task/{task}/comm").read_text(errors="replace").strip())
    return [name for name in names if name not in _NEEDLESS and name not in declared.thread_names]


def _loaded(pattern: re.Pattern[bytes]) -> Iterator[ctypes.CDLL]:
    for path in set(pattern.findall(Path("/proc/self/maps").read_bytes())):
        with contextlib.suppress(OSError):
            yield ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)


def _pause_openmp() -> None:
    """End OpenMP's pools. GNU's would wait for ever in a copy, for threads that are not there."""
    for library in _loaded(_OPENMP_LIBRARY):
        with contextlib.suppress(AttributeError):  # It is older than OpenMP 5.
            size = library.omp_get_max_threads()
            library.omp_pause_resource_all(_OMP_PAUSE_HARD)
            library.omp_set_num_threads(size)


def _run_fork_handlers() -> None:
    """Fork for nothing, so that libraries which prepare for it, as OpenBLAS does, end theirs."""
    if not (child := processes.fork()):
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)


def _shrink_opencv() -> None:
    if (cv2 := sys.modules.get("cv2")) and (size := cv2.getNumThreads()) > 1:
        _to_resize.append((cv2.setNumThreads, size))
        cv2.setNumThreads(1)


def _fork_safe_code() -> list[range]:
    """Return the addresses of pools that look after forks themselves, but cannot be ended."""
    found = []
    for library in _loaded(_TORCH_LIBRARY):  # The pool that torch.set_num_threads starts.
        with contextlib.suppress(AttributeError):
            near = ctypes.cast(library.pthreadpool_destroy, ctypes.c_void_p).value or 0
            found.append(range(near - _NEAR_BYTES, near + _NEAR_BYTES))
    patterns = [_ARROW_LIBRARY]
    # In a copy, tokenizers stops using its pool, unless this variable says what to do.
    if "TOKENIZERS_PARALLELISM" not in os.environ:
        patterns.append(_TOKENIZERS_LIBRARY)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" r-xp " in line and any(pattern.search(line) for pattern in patterns):
            found.append(range(*(int(end, 16) for end in line.split()[0].split(b"-"))))
    return found


def _waiting_in(code: list[range]) -> set[int]:
    """Return the threads that wait in a call from that code. Such pools give them no names."""
    found = set()
    for task in {*map(int, os.listdir("/proc/self/task"))} - {threading.get_native_id()}:
        with contextlib.suppress(OSError, IndexError):  # It has ended, or is running.
            stack = Path(f"/proc/self/task/{task}/syscall").read_text().split()[-2]
            with open("/proc/self/mem", "rb") as memory:
                words = os.pread(memory.fileno(), _STACK_BYTES, int(stack, 16))
            if any(word in part for word in memoryview(words).cast("P") for part in code):
                found.add(task)
    return found


def native_threads(declared: Declared) -> str | None:
    """End the idle pools, and describe the threads that are left. Call ``resume_pools`` after."""
    for stop in (_pause_openmp, _run_fork_handlers, _shrink_opencv):
        if not _others(declared):
            return None
        stop()
    code, deadline = _fork_safe_code(), time.monotonic() + _EXIT_SECONDS
    while (names := _others(declared, _waiting_in(code))) and time.monotonic() < deadline:
        time.sleep(0.005)
    return ", ".join(f"{count} named {name}" for name, count in Counter(names).items()) or None


def resume_pools() -> None:
    """Give the pools their sizes back, in the original and in each copy."""
    while _to_resize:
        resize, size = _to_resize.pop()
        resize(size)
