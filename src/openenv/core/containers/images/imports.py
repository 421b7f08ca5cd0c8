"""Follows a module's imports, without running them, to the packages and the files that it needs."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from openenv.core.containers.images.project import project_files
from openenv.core.containers.images.requirements import RUNTIME
from openenv.core.loading.own_python import split_python


class Needs(NamedTuple):
    """Lines of a requirements file, and the top-level modules that no installed package holds."""

    requirements: list[str]
    modules: list[Path]


def module_of(target: str) -> str:
    """Return the module that a bridge's target names, or "" if it names none."""
    prefix, _, argument = split_python(target)[0].partition(":")
    if prefix == "pettingzoo":
        return "pettingzoo" if "/" in argument or "-" in argument else argument
    return argument.rpartition(":")[0] if prefix in ("dm_env", "gym", "gym-vector") else ""


def follow_imports(names: Iterable[str]) -> Needs:
    """Return what these modules need. One that is not found is left out: it may be optional."""
    waiting, seen = list(names), {"", "openenv", "__main__", *sys.stdlib_module_names}
    lines, modules = set[str](), list[Path]()
    while waiting:
        if (name := waiting.pop().partition(".")[0]) in seen:
            continue
        seen.add(name)
        if (path := _place_of(name)) is None:
            continue
        holders = _holders(name, path)
        if holders and holders[0].name != RUNTIME:
            lines.update(map(_requirement, holders))
        else:
            modules.append(path)
            waiting += _imported_by(path)
    return Needs(sorted(lines), sorted(modules))


def _place_of(name: str) -> Path | None:
    spec = importlib.util.find_spec(name) or PathFinder.find_spec(name, [os.getcwd()])
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).absolute() if place and os.path.exists(place) else None


def _holders(name: str, path: Path) -> list[metadata.Distribution]:
    """Return those that installed it. A checkout's metadata does not say that an index has it."""
    if path.parent.name not in ("site-packages", "dist-packages"):
        return []
    # Not packages_distributions, which misses a module that is one compiled file.
    listed = re.compile(rf"(?m)^{re.escape(path.name)}[/,]")
    return [
        one
        for one in metadata.distributions(path=[str(path.parent)])
        if listed.search(one.read_text("RECORD") or "")
        or name in (one.read_text("top_level.txt") or "").split()
    ]


def _requirement(distribution: metadata.Distribution) -> str:
    """Ask for it where it came from. By name, an index might give a stranger's package."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    # conda's packages name the folder in which conda-forge built them.
    if not origin or (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return f"{distribution.name}=={Version(distribution.version).public}"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{distribution.name} @ {url}{inside}"


def _imported_by(path: Path) -> Iterator[str]:
    for file in project_files(path) if path.is_dir() else [path]:
        with contextlib.suppress(SyntaxError, ValueError, OSError):
            for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
                if isinstance(node, ast.Import):
                    yield from (one.name for one in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module
