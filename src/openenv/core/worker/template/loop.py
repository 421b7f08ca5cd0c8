"""The process that imports an environment once, forks a worker per session and reaps them all.

It exits, and takes every descendant with it, when the front's end of its channel closes.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import time
import traceback
from typing import NoReturn

import msgspec

from openenv.core._util import polling
from openenv.core.env.definition import EnvDefinition
from openenv.core.worker import processes
from openenv.core.worker.copying import buffers, copier, descendants, descriptors, threads
from openenv.core.worker.copying.declared import Declared
from openenv.core.worker.copying.files import use_temporary_folder
from openenv.core.worker.copying.process import reseed
from openenv.core.worker.files import folders, mounts, tree
from openenv.core.worker.ipc.channel import Channel, Kind
from openenv.core.worker.ipc.status_table import StatusTable
from openenv.core.worker.loop import Worker
from openenv.core.worker.template.hazards import accept_what_is_held
from openenv.core.worker.template.warming import warm_up

_PR_SET_CHILD_SUBREAPER = 36
#: How long workers have to close their environments once the front is gone.
_CLOSE_SECONDS = 2.0


def run_worker(
    definition: EnvDefinition,
    status_table: StatusTable,
    control: Channel,
    root: folders.Root,
    cannot_fork: str | None,
) -> NoReturn:
    """Serve one session in this process, and exit as the environment would have."""
    status = 1
    folder = folders.assign(root)
    if sys.platform == "linux":
        descendants.mark()
        use_temporary_folder(folder)
    try:
        Worker(definition, status_table, control, own_process=True, cannot_fork=cannot_fork).run()
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
    except EOFError:
        pass  # The front went before it said which session this is.
    except BaseException:
        traceback.print_exc()
    finally:
        buffers.flush_files()
        # A finalizer, such as a TemporaryDirectory's, may remove what a relative still uses.
        if not copier.has_relatives():
            gc.collect()
        processes.flush_output()
        processes.kill_descendants(os.getpid())
        folder.remove()
        if cannot_fork:  # A spawned worker has the root to itself.
            root.remove()
        os._exit(status & 0xFF)


def run_template(
    definition: EnvDefinition, status_table: StatusTable, front: Channel, root: folders.Root
) -> NoReturn:
    root.create()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    threads.native_threads(Declared())  # Ends the idle pools, also under --isolation fork.
    if root.path:
        descriptors.ignored_files.add(descriptors.identity(os.stat(root.path)))
        mounts.allowed(root.sessions)  # Tried once, here, for every worker.
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup_writer.fileno(), warn_on_full_buffer=False)
    # Only the front decides when this process ends, or nothing would reap the workers.
    signal.signal(signal.SIGTERM, lambda *_: None)
    warm_up(definition)
    accept_what_is_held()
    open_files = descriptors.survey((), Declared(), None)
    orphans: dict[int, int] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        front.send(Kind.READY)
        while True:
            ready = polling.ready(((front.sock, False), (wakeup_reader, False)), None)
            if wakeup_reader.fileno() in ready:
                wakeup_reader.recv(4096)
                for pid, code in _reap(orphans):
                    front.send(Kind.EXITED, msgspec.msgpack.encode([pid, code]))
                    _remove_in_background(root.left_by(pid))
            if front.sock.fileno() in ready:
                (control,) = front.receive().sockets
                # If the fork fails, the front sees the channel close and reports that.
                with control, contextlib.suppress(BlockingIOError, MemoryError):
                    if processes.fork() == 0:
                        _leave_template([front.sock, wakeup_reader, wakeup_writer], open_files)
                        run_worker(definition, status_table, Channel(control), root, None)
    _end_descendants()
    root.remove()
    os._exit(0)


def _leave_template(sockets: list[socket.socket], open_files: descriptors.OpenFiles) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for sock in sockets:
        sock.close()
    # A group of its own lets whatever the environment starts be killed with it.
    os.setpgid(0, 0)
    with contextlib.suppress(OSError):  # When memory runs out, lose a session, not the server.
        score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        os.write(score, b"500")
        os.close(score)
    reseed()
    open_files.reopen()
    threads.resume_pools()


def _remove_in_background(paths: list[str]) -> None:
    """Remove a dead worker's files in a process of its own, so that no new session waits."""
    with contextlib.suppress(BlockingIOError, MemoryError):  # Then they go with the root.
        if paths and processes.fork() == 0:
            try:
                # What the worker started has been killed, but may not have stopped writing yet.
                for pause in (0, 0.1, 1):
                    for path in filter(os.path.lexists, paths):
                        time.sleep(pause)
                        tree.remove(path)
            finally:
                os._exit(0)


def _reap(orphans: dict[int, int]) -> list[tuple[int, int]]:
    """Collect the children that have exited, and kill what each left running.

    Args:
        orphans: The worker of each orphan that was killed and is yet to be collected. One may
            have started another process as it died, so its end prompts a further search.
    """
    exits = []
    with contextlib.suppress(ChildProcessError):
        # Until a child is collected, no stranger can have its id for a group.
        while found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            pid = found.si_pid
            with contextlib.suppress(OSError):
                if os.getsid(pid) != pid:  # A daemon's first process ends, and its group works on.
                    os.killpg(pid, signal.SIGKILL)
            exits.append((pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    if exits:
        orphans |= descendants.kill_adopted({orphans.pop(pid, pid) for pid, _ in exits})
    return exits


def _end_descendants() -> None:
    deadline = time.monotonic() + _CLOSE_SECONDS
    while processes.has_children():
        if time.monotonic() > deadline:
            processes.kill_descendants(os.getpid())
        time.sleep(0.005)
        _reap({})
