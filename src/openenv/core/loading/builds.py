"""Finds a benchmark's interpreter, and builds its environment with uv, once for all programs."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from openenv.core.loading.own_python import VERSION, OwnPython
from openenv.errors import InvalidRequest, Unsupported

if sys.platform != "win32":
    import fcntl

#: Written last, so a folder without it is a build that failed or was killed.
_READY = "openenv-build.json"
#: Only an image has this folder. There it is the cache, whoever the user is.
IMAGE_CACHE = Path("/opt/openenv/pythons")
_REASON_LINES = 40
_OUTER = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PYTHON")


class Build(NamedTuple):
    """A cached environment. An unfinished one has no ``own``."""

    folder: Path
    own: OwnPython | None

    def remove(self) -> bool:
        """Remove it, unless it is being built or a benchmark runs in it."""
        with _lock(self.folder) as lock, _lock(self.folder, "use") as use:
            try:
                for one in (lock, use):
                    fcntl.flock(one, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            (self.folder / _READY).unlink(missing_ok=True)
            shutil.rmtree(self.folder)
        return True


def cache_folder() -> Path:
    """Return the folder that holds the environments."""
    if IMAGE_CACHE.is_dir():
        return IMAGE_CACHE
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "openenv", "pythons")


def builds() -> Iterator[Build]:
    """Yield each environment in the cache."""
    for folder in sorted(cache_folder().glob("*/")):
        own = None
        with contextlib.suppress(OSError, ValueError):
            python, requires = json.loads((folder / _READY).read_text())
            own = OwnPython(python, tuple(requires))
        yield Build(folder, own)


def interpreter_of(own: OwnPython) -> Path:
    """Return the benchmark's interpreter, after building its environment if that is not cached.

    Raises:
        InvalidRequest: The path holds no Python, or uv cannot install the requirements.
        Unsupported: uv is missing, or this is Windows.
    """
    if sys.platform == "win32":
        raise Unsupported("A benchmark's own Python needs Linux or macOS. On Windows, use WSL.")
    if own.python and not VERSION.fullmatch(own.python):
        for path in (Path(own.python, "bin", "python"), Path(own.python)):
            if path.is_file() and os.access(path, os.X_OK):
                return path
        raise InvalidRequest(f"{own.python} is no interpreter, and holds no bin/python.")
    own = own._replace(python=own.python or "{}.{}".format(*sys.version_info))
    folder = cache_folder() / _name(own)
    if not _is_ready(folder):
        with _lock(folder) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another program to build {folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_ready(folder):
                _build(own, folder, lock)
    return folder / "bin" / "python"


def is_cached(interpreter: Path) -> bool:
    """Whether an interpreter is that of an environment which was built here."""
    return interpreter.parent.parent.parent == cache_folder()


@contextlib.contextmanager
def in_use(interpreter: Path) -> Iterator[list[int]]:
    """Yield the descriptors with which a process keeps ``openenv clean`` from its environment."""
    with contextlib.ExitStack() as stack:
        held = []
        if is_cached(interpreter):
            with contextlib.suppress(OSError):  # Nobody can clean a cache that is read-only.
                lock = stack.enter_context(_lock(interpreter.parent.parent, "use"))
                fcntl.flock(lock, fcntl.LOCK_SH)
                held.append(lock.fileno())
        yield held


def _name(own: OwnPython) -> str:
    files = [Path(line.removeprefix("-c ").partition("[")[0]) for line in own.requires]
    contents = [
        hashlib.sha256(one.read_bytes()).hexdigest()
        for one in files
        if one.is_absolute() and one.is_file()
    ]
    key = json.dumps([sys.platform, platform.machine(), sorted(set(own.requires)), contents])
    return f"{own.python}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _is_ready(folder: Path) -> bool:
    """Its link leads nowhere once the Python that it was made from has been removed."""
    return (folder / _READY).exists() and (folder / "bin" / "python").exists()


def _lock(folder: Path, kind: str = "build") -> IO[bytes]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return open(f"{folder}.{kind}.lock", "a+b")


def _build(own: OwnPython, folder: Path, lock: IO[bytes]) -> None:
    uv = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if uv is None:
        raise Unsupported("Building a benchmark's environment needs uv. Run `pip install uv`.")
    environ = {name: one for name, one in os.environ.items() if name not in _OUTER}
    environ["PATH"] = os.pathsep.join([*_places_of(str(own.python)), os.environ.get("PATH", "")])

    def run(*arguments: str | Path) -> None:
        said = []
        # uv holds the lock too, so nobody builds here while one that lost its parent still does.
        with subprocess.Popen(
            [uv, "--color", "never", *arguments],
            cwd=folder.parent,  # Away from the trainer's project, whose pins uv would apply.
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lock.fileno()],
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    said.append(line)
                    print(line, end="", file=sys.stderr, flush=True)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            reason = "".join(said[-_REASON_LINES:]).rstrip()
            raise InvalidRequest(f"uv could not build the benchmark's environment:\n{reason}")

    print(f"Building a Python {own.python} environment in {folder}", file=sys.stderr, flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    run("venv", "--quiet", "--no-project", "--python", str(own.python), folder)
    wanted = [*own.requires, "numpy>=1.17"]
    if not any(line.lower().startswith("setuptools") for line in wanted):
        wanted.append("setuptools<81")  # Old benchmarks import pkg_resources without saying so.
    listed = folder / "requirements.txt"
    listed.write_text("\n".join(wanted), encoding="utf-8")
    run("pip", "install", "--python", folder, "--requirements", listed)
    (folder / f"{_READY}.new").write_text(json.dumps(own))
    (folder / f"{_READY}.new").replace(folder / _READY)


def _places_of(version: str) -> list[str]:
    """Return the folders with that Python which uv would miss: this one's, and pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    found = [*pyenv.glob(f"{version}/bin"), *pyenv.glob(f"{version}.*/bin")]
    return [os.path.dirname(os.path.realpath(sys.executable)), *map(str, found)]
