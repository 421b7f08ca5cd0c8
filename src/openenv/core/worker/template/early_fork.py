"""Saves the template from importing what ``openenv serve`` has just imported.

The command forks once it has loaded the app, before it has an event loop or a listening socket.
That copy waits to be made the template. Linux only.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from typing import NoReturn

import msgspec

from openenv.core._util.proc_stat import stat_fields
from openenv.core.worker import processes
from openenv.core.worker.copying import buffers, descriptors, threads
from openenv.core.worker.template.boot import BootConfig, boot
from openenv.core.worker.template.hazards import ImportWatch

#: Importing Gymnasium sets these, and nothing that the copy has already imported reads them.
_HARMLESS_VARIABLES = ("PYGAME_", "SDL_")
_TITLE = b"python openenv.core.workers"
_PR_SET_NAME = 15

_waiting: list[EarlyFork] = []


def _variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_HARMLESS_VARIABLES)
    }


class EarlyFork:
    """The copy, as the front sees it: with as much of ``Popen`` as a launcher needs."""

    def __init__(self, to_close: list[int]) -> None:
        self._ended = False
        self._sock, theirs = socket.socketpair()
        with theirs:
            self.pid = processes.fork()
            if not self.pid:
                self._sock.close()
                _await_boot_config(theirs, to_close)

    def give(self, boot_config: BootConfig) -> None:
        """Send the copy its configuration, its descriptors and the front's limit on files."""
        import resource

        assert boot_config.descriptor is not None
        limit = resource.RLIMIT_NOFILE
        with self._sock:
            resource.prlimit(self.pid, limit, resource.getrlimit(limit))
            socket.send_fds(
                self._sock, [b"\0"], [boot_config.descriptor, int(boot_config.table_location)]
            )
            self._sock.sendall(boot_config.encode())

    def poll(self) -> int | None:
        self._reap(os.WNOHANG)
        return 0 if self._ended else None

    def kill(self) -> None:
        self._sock.close()
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def communicate(self) -> None:
        self._reap(0)

    def _reap(self, options: int) -> None:
        try:
            self._ended = self._ended or bool(os.waitpid(self.pid, options)[0])
        except ChildProcessError:  # The environment's import may have set SIGCHLD to be ignored.
            self._ended = True


def _command_line() -> range:
    """Return the addresses of the text that ``ps`` shows. Some sandboxes give none."""
    fields = stat_fields("self")
    return range(int(fields[45]), int(fields[46])) if len(fields) > 46 else range(0)


def _can_rename() -> bool:
    try:
        return bool(_command_line())
    except OSError:
        return False


def _rename() -> None:
    """Change the name that ``ps`` shows, which a fork can do only by overwriting its arguments.

    A signal for ``openenv serve``, from pkill say, must not end sessions in mid-step.
    """
    place = _command_line()
    ctypes.memmove(place.start, _TITLE[: len(place) - 1].ljust(len(place), b"\0"), len(place))
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"python", 0, 0, 0)


def _await_boot_config(sock: socket.socket, to_close: list[int]) -> NoReturn:
    try:
        os.setsid()  # Ctrl-C reaches the front alone.
        _rename()
        for descriptor in to_close:
            with contextlib.suppress(OSError):  # The import may have closed it.
                os.close(descriptor)
        with sock, sock.makefile("rb") as stream:
            _, received, _, _ = socket.recv_fds(sock, 1, 2)
            line = stream.readline()
        if line:
            boot_config = msgspec.json.decode(line, type=BootConfig)
            boot_config.descriptor, boot_config.table_location = received
            boot(boot_config)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


@contextlib.contextmanager
def after_import() -> Iterator[None]:
    """Make the copy once the block has imported the app, if it would equal a fresh interpreter."""
    # With standard input closed, one of the copy's sockets would take its number.
    can_fork = sys.platform == "linux" and sys.stdin is not None and _can_rename()
    if not can_fork or os.environ.get("PYTHONHASHSEED") != "0":  # A fresh one is given that.
        yield
        return
    variables = _variables()
    watch, from_launcher = ImportWatch(), descriptors.inheritable()
    yield
    if (
        "OPENENV_TOKEN" not in os.environ  # Sessions could read it in the copy.
        # An app that sets OMP_NUM_THREADS, say, needs the libraries to be imported after that.
        and _variables() == variables
        # Threads, connections and children that the import made belong to the front.
        and watch.hazard() is None
        and not processes.has_children()
    ):
        buffers.flush_files()
        with contextlib.suppress(OSError):
            _waiting.append(EarlyFork(from_launcher))
    threads.resume_pools()


def take(boot_config: BootConfig) -> EarlyFork | None:
    """Make the copy the template. Return None if a fresh interpreter has to be that instead."""
    if _waiting:
        with contextlib.suppress(OSError):
            _waiting[0].give(boot_config)
            return _waiting.pop()
    discard()
    return None


def discard() -> None:
    """Kill the copy, if there is one that has not become the template."""
    while _waiting:
        copy = _waiting.pop()
        copy.kill()
        copy.communicate()
