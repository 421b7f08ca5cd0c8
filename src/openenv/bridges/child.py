"""A worker's child in a benchmark's own Python."""

from __future__ import annotations

import builtins
import contextlib
import faulthandler
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any, NoReturn

from openenv import errors
from openenv.core._util.interpreters import with_fixed_hashes
from openenv.core.loading.builds import in_use, interpreter_of, is_cached
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.own_python import OwnPython
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, Unsupported
from openenv.guest import wire
from openenv.saving import errors as saving_errors

_BOOT = str(Path(wire.__file__).with_name("boot.py"))
#: A group's step should fit, so that the child need not wait for the worker to read.
_BUFFER_BYTES = 4 * 2**20
_MODULES = {one.__name__: one for one in (builtins, errors, saving_errors)}
_local = threading.local()
_children: weakref.WeakSet[Child] = weakref.WeakSet()


class Child:
    """One interpreter, which ends when its socket closes.

    Raises:
        Unsupported: It is too old, has no NumPy or does not start.
    """

    def __init__(self, own: OwnPython) -> None:
        self.own, self.parent = own, os.getpid()
        #: The keys of the objects that it holds.
        self.keys: set[int] = set()
        #: By key, the actions that wait for one message, and then what came of each.
        self.queued: dict[int, Any] = {}
        self._stepped: dict[int, Any] = {}
        python = interpreter_of(own)
        self.socket, theirs = socket.socketpair()
        with theirs, in_use(python) as locks:
            with contextlib.suppress(OSError):
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            self.process = subprocess.Popen(
                [python, "-u", _BOOT, *_own_folders()],
                stdin=theirs.fileno(),
                env=_variables(python),
                pass_fds=locks,
            )
        _children.add(self)
        self.socket.setblocking(True)
        if (said := self.socket.recv(4096)) != wire.GREETING:
            self.socket.close()
            why = said.decode() or f"it ended with status {self.process.wait()} as it started"
            self.process.wait()
            raise Unsupported(f"A benchmark cannot run in {python}: {why}.")

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """The versions of its Python and its packages."""
        return dict(self.ask("run", "openenv.guest.serving:versions", ()))

    def ask(self, *request: Any) -> Any:
        """Return the answer to one of ``guest.serving``'s requests, or raise what it raised."""
        try:
            message = wire.encode(request)
        except wire.NotData as error:
            raise InvalidRequest(
                f"Only numbers, text, arrays, lists and dicts reach a benchmark's own Python, and "
                f"{error}. Make it in a function there, and serve gym:MODULE:FUNCTION."
            ) from None
        try:
            self.socket.sendall(message)
            succeeded, answer = wire.receive(self.socket)
        except (EOFError, ConnectionError):
            self._die_with_it()
        if not succeeded:
            raise _rebuilt(answer)
        return answer

    def step(self, key: int, action: Any) -> Any:
        """Step an object, and with it every other whose action is queued."""
        if key not in self._stepped:
            queued, self.queued = {**self.queued, key: action}, {}
            keys = wire.Alike(queued)
            results, failures = self.ask("step_all", keys, wire.Alike(queued.values()))
            self._stepped.update(zip(keys, results, strict=True))
            self._stepped.update({one: _rebuilt(failures[one]) for one in failures})
        result = self._stepped.pop(key)
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        """End it."""
        _children.discard(self)
        self.socket.close()
        self.process.kill()
        self.process.wait()

    def _die_with_it(self) -> NoReturn:
        """End as it ended, so that the session's crash is reported and recovered like any other."""
        status = self.process.wait()
        if threading.current_thread() is not threading.main_thread():  # This is the front.
            raise EnvError(f"The benchmark's Python ended with status {status}.")
        if status < 0:
            faulthandler.disable()
            with contextlib.suppress(OSError):
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)


def child_for(own: OwnPython) -> Child:
    """Return the child that this session's environments share, starting it if need be."""
    children: dict[OwnPython, Child] = vars(_local).setdefault("children", {})
    if own not in children or children[own].parent != os.getpid():
        children[own] = Child(own)
    return children[own]


def is_shared(child: Child) -> bool:
    """Whether ``child_for`` gives this one."""
    return vars(_local).get("children", {}).get(child.own) is child


def own_children() -> list[Any]:
    """Return each child's process and socket. A copy of this process closes those sockets."""
    live = [one for one in _children if one.socket.fileno() >= 0]
    return [held for one in live for held in (one.process, one.socket)]


def _let_go() -> None:
    for child in _children:
        child.socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)


def _own_folders() -> list[str]:
    """Return where the user's own modules are: here, beside the program, and in its project."""
    script = [one for one in sys.path[:1] if not one.startswith((sys.prefix, sys.base_prefix))]
    projects = [one for one in sys.path if os.path.isfile(os.path.join(one, MANIFEST_NAME))]
    # Not sys.flags, since a fresh template always has -P and is then given the server's path.
    return projects if os.environ.get("PYTHONSAFEPATH") else [os.getcwd(), *script, *projects]


def _variables(python: Path) -> dict[str, str]:
    """Return this process's variables, as activating that environment would leave them."""
    outer = ("PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "OPENENV_TOKEN")
    variables = {name: one for name, one in os.environ.items() if name not in outer}
    variables["PATH"] = os.pathsep.join([str(python.parent), variables.get("PATH", os.defpath)])
    for name, mark in (("VIRTUAL_ENV", "pyvenv.cfg"), ("CONDA_PREFIX", "conda-meta")):
        if (python.parent.parent / mark).exists():
            variables[name] = str(python.parent.parent)
    # uv compiles nothing, so each start would compile all that it imports.
    if is_cached(python) and variables.pop("PYTHONDONTWRITEBYTECODE", ""):
        variables["PYTHONPYCACHEPREFIX"] = str(python.parent.parent / "bytecode")
    return with_fixed_hashes(variables)


def _rebuilt(failure: dict[str, Any]) -> Exception:
    """Return an exception of the same name and nearest known class.

    The child's traceback is a note on it, which the server logs and no client gets.
    """
    names = [one.partition(":") for one in failure["classes"]]
    message, attributes = failure["message"], failure["attributes"]
    known = (getattr(_MODULES.get(module), name, None) for module, _, name in names)
    base: Any = next(one for one in known if one and not issubclass(one, BaseExceptionGroup))
    if issubclass(base, OpenEnvError):
        return base(message, details=attributes["details"])  # type: ignore[no-any-return]
    if base is saving_errors.Diverged:
        return saving_errors.Diverged(message, attributes["step"])
    if base.__module__ == saving_errors.__name__:
        return base(message)  # type: ignore[no-any-return]
    if any(name == "DependencyNotInstalled" for _, _, name in names):
        base = ImportError
    kind: Any = type(names[0][2], (base,), {"__str__": lambda _: message})
    error: Exception = kind.__new__(kind)
    error.add_note(f"In the benchmark's own Python:\n{failure['traceback'].rstrip()}")
    return error
