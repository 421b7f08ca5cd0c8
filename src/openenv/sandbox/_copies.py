"""Finds each place where a command could read the served environment, and so its answers."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

import openenv
from openenv.core._util.text_files import read_text
from openenv.core.loading.manifest import MANIFEST_NAME, load_manifest
from openenv.core.worker import served
from openenv.errors import InvalidRequest

_RUNTIME = "openenv_runtime"


def of_what_is_served(hidden: Iterable[str]) -> frozenset[str]:
    """Return the real paths of the served packages, and of their copies and those of ``hidden``."""
    return _find(frozenset(served.modules), frozenset(filter(os.path.isdir, hidden)))


@functools.lru_cache(maxsize=16)
def _find(modules: frozenset[str], hidden: frozenset[str]) -> frozenset[str]:
    names: set[str] = set()
    places: set[str] = set()
    for name in {one.partition(".")[0] for one in modules} - sys.stdlib_module_names:
        if (module := sys.modules.get(name)) and module is not openenv:
            names.add(_key(name))
            file = getattr(module, "__file__", None)
            places.update(getattr(module, "__path__", [file] if file else []))
    projects = {
        folder
        for place in map(Path, places | hidden)
        for folder in (place.resolve(), *place.resolve().parents[:2])  # As in a src layout.
        if (folder / MANIFEST_NAME).is_file()
    }
    found = {os.path.realpath(one) for one in (*places, *map(str, projects))}
    installed = set(map(os.path.realpath, _installed(_sites(), names, projects)))
    # A package may have thousands of files, and each command has to go through this list.
    return frozenset(found | {one for one in installed if not _has_parent_in(installed, one)})


def _has_parent_in(paths: set[str], path: str) -> bool:
    return any(str(parent) in paths for parent in Path(path).parents)


def _key(name: str) -> str:
    """Return a name as installers spell it in the names of files."""
    return re.sub(r"[-_.]+", "_", name).lower()


def _sites() -> set[str]:
    """Return the package folders of every Python that a command can read, not only of this one."""
    found = {*filter(os.path.isdir, sys.path)}
    for prefix in {sys.prefix, sys.base_prefix, "/usr", "/usr/local"}:
        found.update(glob.glob(f"{glob.escape(prefix)}/lib*/python3*/*-packages"))
    return {os.path.realpath(one) for one in found}


def _names_of(project: Path) -> Iterator[str]:
    with contextlib.suppress(InvalidRequest):
        yield _key(load_manifest(project).name)


def _distribution_of(project: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        yield _key(tomllib.loads(read_text(project / "pyproject.toml"))["project"]["name"])


def _installed(sites: set[str], packages: set[str], projects: set[Path]) -> Iterator[str]:
    # A manifest may have the name of the library that it wraps, which commands may need.
    environments = {name for project in projects for name in _names_of(project)}
    distributions = packages | {name for one in projects for name in _distribution_of(one)}
    sources = {project.as_uri() for project in projects}
    for site in sites:
        for entry in [*_entries(site), *_entries(f"{site}/__pycache__")]:
            name = _key(re.split(r"[-.]", entry.name)[0])
            if entry.name.endswith((".dist-info", ".egg-info")):
                if name != _RUNTIME:
                    yield from _files_of(entry.path, name in distributions, sources)
            elif name in distributions or (
                name in environments and os.path.exists(f"{entry.path}/{MANIFEST_NAME}")
            ):
                yield entry.path  # A package, a module, its bytecode, an egg or a wheel.


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _files_of(record: str, is_named: bool, sources: set[str]) -> Iterator[str]:
    """Yield what a distribution installed, if it is the environment's by name or by source."""
    if not is_named:
        try:
            with open(f"{record}/direct_url.json", "rb") as file:
                if json.load(file)["url"] not in sources:
                    return
        except (OSError, ValueError, KeyError):
            return
    yield record
    for one in PathDistribution(Path(record)).files or []:
        yield str(one.locate())
        if one.suffix == ".py":  # Python may have compiled it since.
            cache = glob.escape(f"{Path(str(one.locate())).parent}/__pycache__/{one.stem}")
            yield from glob.glob(f"{cache}.*")
