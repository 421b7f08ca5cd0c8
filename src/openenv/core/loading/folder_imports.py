"""Imports an environment's folder as a package, however its modules name each other.

``from ..models``, ``from my_env.models`` and ``from models`` all give one module. Otherwise a
folder that mixes them would have two copies of each class, and ``isinstance`` would fail.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from openenv.core.loading.manifest import MANIFEST_NAME, load_manifest
from openenv.errors import InvalidRequest

#: These mean the folder's own modules, even where some distribution has installed the same name.
_CONVENTIONAL = ("client", "models", "server")


@dataclass
class LoadedFolder:
    """An environment's folder that has been made importable."""

    package: str
    #: What the package's ``__init__.py`` raised. A server may not need that file.
    failure: Exception | None = None


_loaded: dict[Path, LoadedFolder] = {}


def load_folder(folder: Path) -> LoadedFolder:
    """Import the folder's package, once. Its bare names now win over an earlier folder's."""
    folder = folder.resolve()
    loaded = _loaded.get(folder)
    if loaded is None or loaded.package not in sys.modules:
        loaded = _loaded[folder] = LoadedFolder(_package_name(folder))
    _aliases.point_at(folder, loaded.package)
    # For programs that the environment starts with this path, and for a src layout.
    for place in (folder, folder / "src"):
        if place.is_dir() and str(place) not in sys.path:
            sys.path.append(str(place))
    if loaded.package not in sys.modules or loaded.failure:
        loaded.failure = _create_package(loaded.package, folder)
    return loaded


def _package_name(folder: Path) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", load_manifest(folder).name)
    if name in sys.modules:
        other = next(iter(getattr(sys.modules[name], "__path__", ())), None)
        if other and Path(other).resolve() == folder:
            return name
        if other and Path(other, MANIFEST_NAME).is_file() and _imports_by_name(folder, name):
            raise InvalidRequest(
                f"{folder} imports {name}, which this process has already loaded from {other}. "
                "Serve it in a process of its own, or rename one of the two."
            )
    elif not (_holds_namesake(folder, name) or name in _CONVENTIONAL or _is_library(name, folder)):
        return name
    spares = (f"{name}_environment{number or ''}" for number in itertools.count())
    return next(spare for spare in spares if spare not in sys.modules)


def _holds_namesake(folder: Path, name: str) -> bool:
    """Whether ``import name`` means something inside the folder, rather than the folder."""
    if os.path.isfile(folder / f"{name}.py") and not (folder / "__init__.py").is_file():
        return True
    return any(os.path.isdir(place / name) for place in (folder, folder / "src"))


def _imports_by_name(folder: Path, name: str) -> bool:
    statement = re.compile(rf"(?m)^\s*(from|import)\s+{name}\b".encode())
    sources = [*folder.glob("*.py"), *folder.glob("server/*.py")]
    return any(statement.search(source.read_bytes()) for source in sources)


def _is_library(name: str, folder: Path) -> bool:
    """Whether ``name`` is an installed module, which nothing in the folder should hide."""
    if name in sys.stdlib_module_names:
        return True
    near = (os.getcwd(), str(folder), str(folder / "src"))
    spec = PathFinder.find_spec(name, [one for one in sys.path if os.path.abspath(one) not in near])
    return bool(spec and spec.origin and not Path(spec.origin).with_name(MANIFEST_NAME).is_file())


def _create_package(name: str, folder: Path) -> Exception | None:
    initialiser = folder / "__init__.py"
    spec = ModuleSpec(name, None, is_package=True)
    if initialiser.is_file():
        spec = importlib.util.spec_from_file_location(name, initialiser) or spec
    spec.submodule_search_locations = [str(folder)]
    package = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    try:
        if initialiser.is_file() and spec.loader:
            spec.loader.exec_module(package)
    except Exception as error:
        return error
    return None


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers ``import models`` with ``my_env.models``, for the folder that was loaded last."""

    def __init__(self) -> None:
        self._folder, self._package = Path(), ""
        self._given: set[str] = set()

    def point_at(self, folder: Path, package: str) -> None:
        if (folder, package) != (self._folder, self._package):
            while self._given:
                sys.modules.pop(self._given.pop(), None)
        self._folder, self._package = folder, package
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        if not parent:
            real = self._top_level(name)
        elif parent in self._given and parent in sys.modules:
            real = f"{sys.modules[parent].__name__}.{last}"
            real = real if real in sys.modules or importlib.util.find_spec(real) else None
        else:
            real = None
        return ModuleSpec(name, self, loader_state=real) if real else None

    def _top_level(self, name: str) -> str | None:
        place = self._folder / name
        if name == self._package or self._package not in sys.modules:
            return None
        if os.path.isdir(place):
            # As in Python itself, a folder of data has no claim against a real module.
            is_code = name in _CONVENTIONAL or os.path.isfile(place / "__init__.py")
            real = f"{self._package}.{name}" if is_code else None
        elif name == self._folder.name and not _holds_namesake(self._folder, name):
            real = self._package
        else:
            real = f"{self._package}.{name}" if os.path.isfile(f"{place}.py") else None
        return (
            real
            if real and (name in _CONVENTIONAL or not _is_library(name, self._folder))
            else None
        )

    def create_module(self, spec: ModuleSpec) -> None:
        # Before the placeholder is in sys.modules, where a circular import would find it.
        importlib.import_module(spec.loader_state)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = sys.modules[module.__spec__.loader_state]
        self._given.add(module.__name__)


_aliases = _Aliases()
