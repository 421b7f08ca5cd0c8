"""Lets the template skip importing the libraries that ``openenv serve`` has just imported.

The command copies itself before it loads any of the environment. That copy is as good as a fresh
interpreter, and waits to be made the template. Linux only.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import msgspec

from openenv.core._util.proc_stat import stat_fields
from openenv.core.worker import forking
from openenv.core.worker.template.boot import BootConfig, boot

#: Importing Gymnasium sets these, and nothing that the copy has already imported reads them.
_HARMLESS_VARIABLES = ("PYGAME_", "SDL_")
_TITLE = b"python openenv.core.workers"
_PR_SET_NAME = 15
_WAITS = ("wait", "wait3", "wait4", "waitid", "waitpid")

_waiting: list[EarlyFork] = []


def _variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_HARMLESS_VARIABLES)
    }


class EarlyFork:
    """The copy, as the front sees it: with as much of ``Popen`` as a launcher needs."""

    def __init__(self) -> None:
        self.variables = _variables()
        self._ended = False
        self._sock, theirs = socket.socketpair()
        with theirs:
            self._pid = forking.fork()
            if not self._pid:
                self._sock.close()
                _await_boot_config(theirs)

    def give(self, boot_config: BootConfig) -> None:
        import resource

        assert boot_config.descriptor is not None
        limit = resource.RLIMIT_NOFILE
        with self._sock:
            resource.prlimit(self._pid, limit, resource.getrlimit(limit))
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
            os.kill(self._pid, signal.SIGKILL)

    def communicate(self) -> None:
        self._reap(0)

    def _reap(self, options: int) -> None:
        try:
            self._ended = self._ended or bool(os.waitpid(self._pid, options)[0])
        except ChildProcessError:  # The environment's import may have set SIGCHLD to be ignored.
            self._ended = True


def _command_line() -> range:
    """Return the addresses of the text that ``ps`` shows. Some sandboxes give none."""
    fields = stat_fields("self")
    return range(int(fields[45]), int(fields[46])) if len(fields) > 46 else range(0)


def _rename() -> None:
    """A signal for ``openenv serve``, from pkill say, must not end sessions in mid-step."""
    place = _command_line()
    ctypes.memmove(place.start, _TITLE[: len(place) - 1].ljust(len(place), b"\0"), len(place))
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"python", 0, 0, 0)


def _await_boot_config(sock: socket.socket) -> NoReturn:
    try:
        os.setsid()  # Ctrl-C reaches the front alone.
        _rename()
        forking.close_inherited()
        with sock, sock.makefile("rb") as stream:
            _, descriptors, _, _ = socket.recv_fds(sock, 1, 2)
            line = stream.readline()
        if line:
            boot_config = msgspec.json.decode(line, type=BootConfig)
            boot_config.descriptor, boot_config.table_location = descriptors
            boot(boot_config)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _discarding(wait: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap one of ``os``'s waits, so that a wait for any child never includes the copy."""

    @functools.wraps(wait)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # Each means "any child" by no argument or by one below 1, but wait3 takes only options.
        if wait.__name__ == "wait3" or not args or args[0] < 1:
            discard()
        return wait(*args, **kwargs)

    return wrapper


@contextlib.contextmanager
def before_import() -> Iterator[None]:
    """Make the copy. An import in the block may wait for all its children, and so give it up."""
    _make()
    originals = {name: getattr(os, name) for name in _WAITS if _waiting}
    wrappers = {name: _discarding(wait) for name, wait in originals.items()}
    vars(os).update(wrappers)
    try:
        yield
    finally:
        for name, wrapper in wrappers.items():
            if getattr(os, name) is wrapper:  # The import may have put in its own, as gevent does.
                setattr(os, name, originals[name])


def _make() -> None:
    """Make the copy, if this process can be copied and holds no token for sessions to find."""
    # With standard input closed, one of the copy's sockets would take its number.
    can_copy = sys.platform == "linux" and threading.active_count() == 1 and sys.stdin is not None
    if can_copy and "OPENENV_TOKEN" not in os.environ:
        with contextlib.suppress(OSError):
            if _command_line():
                _waiting.append(EarlyFork())


def take(boot_config: BootConfig) -> EarlyFork | None:
    """Make the copy the template. Return None if a fresh interpreter has to be that instead."""
    # An app that sets OMP_NUM_THREADS, say, needs the libraries to be imported after that.
    if _waiting and _waiting[0].variables == _variables():
        with contextlib.suppress(OSError):
            _waiting[0].give(boot_config)
            return _waiting.pop()
    discard()
    return None


def discard() -> None:
    while _waiting:
        copy = _waiting.pop()
        copy.kill()
        copy.communicate()
