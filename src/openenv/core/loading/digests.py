"""Finds the files that make up an environment's code, and digests them without importing any."""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import site
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from openenv.core.env.definition import EnvDefinition
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.origin import Origin
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import find_folder, is_reference

#: A digest for each file, function or library, by a name that holds on any machine.
Digests = dict[str, str]
#: Files, and libraries' versions, by such names.
_Parts = dict[str, Path | str]

#: The library that plays each kind of target.
_LIBRARIES = {
    "dm_env": "dm-env",
    "gym": "gymnasium",
    "gym-vector": "gymnasium",
    "openspiel": "open_spiel",
    "pettingzoo": "pettingzoo",
    "reasoning-gym": "reasoning-gym",
    "textarena": "textarena",
}
_NO_CODE = (".*", "__pycache__", "node_modules", "*.egg-info", "README*", "*.log", "*.out", "*~")
#: A folder with one of these is an evaluation, a recording or a Python environment.
_OTHER_FOLDERS = {"evaluation.json", "recording.json", "pyvenv.cfg", "conda-meta"}
#: A larger file is data, and is known by its size and its start.
_MOST_BYTES = 16 * 2**20


def digest(data: bytes) -> str:
    """Return a short digest."""
    return hashlib.sha256(data).hexdigest()[:16]


def combined(digests: Mapping[str, str]) -> str:
    """Return one digest for all, from which no name and no short file can be guessed."""
    return digest(ascii(sorted(digests.items())).encode())


def target_digests(target: str) -> Digests:
    """Return the digests of a target that is served from this machine's files."""
    return _digests(_of_target(target))


def module_digests(module: str, *, named: bool = False) -> Digests:
    """Return the digests of a module and its imports. An installed one counts if ``named``."""
    parts: _Parts = {}
    _add_module(parts, module, named=named)
    return _digests(parts)


def served_digest(origin: Origin, definition: EnvDefinition, started: float) -> str | None:
    """Return one digest of what a server runs, or None if its code is in no file.

    A file that was written since it ``started`` may not be what it runs. Then the digest is one
    that no other server gives.
    """
    if origin.piped:
        return None
    parts = _of_target(origin.target) if origin.target else _of_app(origin, definition)
    digests = _digests(parts)
    for name, path in parts.items():
        with contextlib.suppress(OSError):
            if name in digests and isinstance(path, Path):
                digests[name] += f" {started}" * (started < path.stat().st_ctime <= time.time())
    return combined(digests) if digests else None


def _digests(parts: _Parts) -> Digests:
    digests = {}
    for name, part in parts.items():
        with contextlib.suppress(OSError):
            if isinstance(part, str):
                digests[name] = part
            # An empty file may be where the shell sends this run's output.
            elif part.is_file() and (size := part.stat().st_size):
                with part.open("rb") as file:
                    digests[name] = digest(b"%d %s" % (size, file.read(_MOST_BYTES)))
    return digests


def _of_target(target: str) -> _Parts:
    if not is_reference(target):
        return _of_folder(find_folder(target))
    parts: _Parts = {}
    prefix, _, rest = split_python(target)[0].partition(":")
    if library := _LIBRARIES.get(prefix):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            parts[f"version of {library}"] = importlib.metadata.version(library)
        if ":" in rest or prefix == "pettingzoo":
            _add_module(parts, rest.partition(":")[0], named=True)
    elif prefix == "code" and (path := Path(rest).expanduser()).exists():
        parts |= _files_in(path)
    else:
        _add_module(parts, prefix, named=True)
    return parts


def _of_folder(folder: Path) -> _Parts:
    files = _files_in(folder)
    parts: _Parts = dict(files)
    for module in dict.fromkeys(one for path in files.values() for one in _imports(path, "")):
        if module.partition(".")[0] != folder.name:
            _add_module(parts, module, outside=folder)
    return parts


def _of_app(origin: Origin, definition: EnvDefinition) -> _Parts:
    """Find the code of an app that uvicorn or a script serves, with no target."""
    factory = getattr(definition.factory, "func", definition.factory)  # It may be a partial.
    parts: _Parts = {}
    for module in dict.fromkeys(filter(None, [origin.module, getattr(factory, "__module__", "")])):
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "").resolve()
        if not path.is_file():  # It was typed into a notebook or a prompt.
            return {}
        for folder in path.parents[: module.count(".") + 2]:
            if (folder / MANIFEST_NAME).is_file():
                parts |= _of_folder(folder)
                break
        else:
            if module == "__main__":
                parts[path.name] = path
                for imported in _imports(path, origin.package or ""):
                    _add_module(parts, imported)
            _add_module(parts, module, named=True)
    return parts


def _files_in(root: Path) -> dict[str, Path]:
    def wanted(names: list[str]) -> list[str]:
        return sorted(n for n in names if not any(fnmatch.fnmatch(n, one) for one in _NO_CODE))

    found = {root.name: root} if root.is_file() else {}
    for folder, folders, files in os.walk(root):
        if Path(folder) != root and _OTHER_FOLDERS.intersection(files + folders):
            folders.clear()
            continue
        folders[:] = wanted(folders)
        for path in filter(Path.is_file, (Path(folder, name) for name in wanted(files))):
            found[path.relative_to(root).as_posix()] = path
    return found


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages())


def _module_files(module: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of each file that importing ``module`` runs first."""
    top, *rest = module.split(".")
    if not top.isidentifier() or top in sys.stdlib_module_names or top in ("openenv", "__main__"):
        return
    spec = None
    with contextlib.suppress(ValueError):
        spec = importlib.util.find_spec(top)
    if (spec := spec or importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])) is None:
        return
    if spec.submodule_search_locations is None and spec.origin:
        yield Path(spec.origin).name, Path(spec.origin)
    for location in spec.submodule_search_locations or ():
        for depth in range(len(rest) + 1):
            stem = "/".join(["", *rest[:depth]])
            for tail in (f"{stem}/__init__.py", f"{stem}.py"):
                if os.path.isfile(location + tail):
                    yield top + tail, Path(location + tail)


def _add_module(
    parts: _Parts, module: str, *, named: bool = False, outside: Path | None = None
) -> None:
    """Add a module and what it imports. Of installed libraries, only a named one's own count."""
    own = module.partition(".")[0] if named else None
    waiting, seen = [module], {module}
    while waiting:
        module = waiting.pop()
        for name, path in _module_files(module):
            installed = str(path).startswith(_library_folders())
            if name in parts or (installed and module.partition(".")[0] != own):
                continue
            if outside is None or not path.resolve().is_relative_to(outside):
                parts[name] = path
                found = set(_imports(path, name.rpartition("/")[0].replace("/", "."))) - seen
                waiting += found
                seen |= found


def _imports(path: Path, package: str) -> Iterator[str]:
    """Yield each name that a file's import statements may mean as a module."""
    if path.suffix != ".py":
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # Code for another Python, or a task's sample.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
