"""Digests of an environment's and a policy's code, by which resuming notices a change.

Nothing is imported for it: an environment's code runs only in its server.
"""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import os
import site
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import find_folder, is_reference, is_remote

#: A digest for each file, function or library, by a name that holds on any machine.
Digests = dict[str, str]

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
_CONSTANTS = (bool, int, float, str, bytes, type(None))


def code_digests(target: object, **players: object) -> dict[str, Digests]:
    """Return the digests of the ``environment`` and of each player, under its keyword.

    Args:
        target: As for ``evaluate``. The code of a running server or an image is out of sight.
        **players: Each is a function or its ``module:function``. Anything else has no code.
    """
    code = {"environment": _of_target(target)}
    for role, player in players.items():
        code[role] = {}
        if callable(player):
            _add_object(code[role], player, set())
        elif isinstance(player, str) and ":" in player and not player.startswith("model:"):
            _add_module(code[role], player.partition(":")[0], named=True)
    return {role: digests for role, digests in code.items() if digests}


def code_changes(old: Mapping[str, Digests], new: Mapping[str, Digests]) -> Iterator[str]:
    """Name each difference that may change a score."""
    for role in (one for one in old if one in new):
        before, now = old[role], new[role]
        whose = "the others'" if role == "others" else f"the {role}'s"
        for name in sorted({*before, *now}):
            if name not in now:
                yield f"{whose} {name} is gone"
            elif name in before and before[name] != now[name]:
                yield f"{whose} {name} has changed"
            # Any other new file is an export or a script, unless a changed file uses it.
            elif name not in before and name.endswith(".py") and ("/" in name or "test" in name):
                yield f"{whose} {name} is new"


def _of_target(target: object) -> Digests:
    if not isinstance(target, str | os.PathLike) or is_remote(name := os.fspath(target)):
        return {}
    digests: Digests = {}
    if not is_reference(name):
        folder = find_folder(name)
        _add_files(digests, folder)
        for file in [folder / one for one in digests if one.endswith(".py")]:
            for module in _imports(file, ""):
                if module.partition(".")[0] != folder.name:
                    _add_module(digests, module, outside=folder)
        return digests
    prefix, _, rest = split_python(name)[0].partition(":")
    if prefix in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            digests[f"version of {_LIBRARIES[prefix]}"] = importlib.metadata.version(
                _LIBRARIES[prefix]
            )
        if ":" in rest or prefix == "pettingzoo":
            _add_module(digests, rest.partition(":")[0], named=True)
    elif prefix == "code" and (path := Path(rest).expanduser()).exists():
        _add_files(digests, path)
    else:
        _add_module(digests, prefix, named=True)
    return digests


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _add_file(digests: Digests, name: str, path: Path) -> None:
    # An empty file may be where the shell sends this run's output.
    with contextlib.suppress(OSError):
        if path.is_file() and (size := path.stat().st_size):
            with path.open("rb") as file:
                digests[name] = _digest(b"%d %s" % (size, file.read(_MOST_BYTES)))


def _add_files(digests: Digests, root: Path) -> None:
    def wanted(names: list[str]) -> list[str]:
        return sorted(n for n in names if not any(fnmatch.fnmatch(n, one) for one in _NO_CODE))

    _add_file(digests, root.name, root)
    for folder, folders, files in os.walk(root):
        if Path(folder) != root and _OTHER_FOLDERS.intersection(files + folders):
            folders.clear()
            continue
        folders[:] = wanted(folders)
        for path in (Path(folder, name) for name in wanted(files)):
            _add_file(digests, path.relative_to(root).as_posix(), path)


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
    digests: Digests, module: str, *, named: bool = False, outside: Path | None = None
) -> None:
    """Add a module and what it imports. Of installed libraries, only a named one's own count."""
    own = module.partition(".")[0] if named else None
    waiting, seen = [module], {module}
    while waiting:
        module = waiting.pop()
        for name, path in _module_files(module):
            installed = str(path).startswith(_library_folders())
            if name in digests or (installed and module.partition(".")[0] != own):
                continue
            if outside is None or not path.resolve().is_relative_to(outside):
                _add_file(digests, name, path)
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


def _add_object(digests: Digests, value: Any, seen: set[int], label: str = "") -> None:
    """Add a policy, and the functions and constants that it was made with.

    The file of a script also holds the call of ``evaluate``, and a notebook has none. So there,
    the functions count, with the globals that they name.
    """
    if (text := _constant(value)) is not None:
        digests[label] = _digest(f"{digests.get(label, '')}{text}".encode(errors="replace"))
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: dict[str, Any] = {}
    if isinstance(value, types.ModuleType):
        _add_module(digests, value.__name__)
    elif isinstance(value, functools.partial):
        parts = {"function": value.func, "arguments": value.args, **value.keywords}
    elif isinstance(value, types.MethodType):
        parts = {"function": value.__func__, "class": type(value.__self__)}
    elif isinstance(value, types.FunctionType):
        parts = {"defaults": value.__defaults__, **(value.__kwdefaults__ or {})}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                parts[name] = cell.cell_contents
        if value.__module__ == "__main__":
            blocks = list(_blocks(value.__code__))
            facts = [
                (one.co_code, one.co_names, [*map(_constant, one.co_consts)]) for one in blocks
            ]
            parts[value.__qualname__] = repr(facts)
            names = [name for one in blocks for name in one.co_names if name in value.__globals__]
            parts |= {name: value.__globals__[name] for name in names if name not in parts}
        _add_module(digests, value.__module__ or "", named=not label)
    elif isinstance(value, type):
        _add_module(digests, value.__module__, named=not label)
        if value.__module__ == "__main__":
            members = {name: one for name, one in vars(value).items() if callable(one)}
            parts = {one.__name__: one for one in value.__bases__} | members
    elif callable(value) or type(value).__module__ == "__main__":
        _add_object(digests, type(value), seen, label)
        parts = {"function": inspect.getattr_static(value, "__wrapped__", None)}
    for name, part in parts.items():
        if part is not None:
            _add_object(digests, part, seen, name)


def _constant(value: Any) -> str | None:
    """Return an unchangeable value as text that is the same in every process."""
    if isinstance(value, tuple | frozenset):
        parts = [str(_constant(one)) for one in value]
        return str(sorted(parts) if isinstance(value, frozenset) else parts)
    return repr(value) if isinstance(value, _CONSTANTS) else None


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)
