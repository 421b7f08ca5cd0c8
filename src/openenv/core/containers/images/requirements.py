"""Reads a project's dependencies, and takes PyPI's ``openenv`` out of them.

That package has this one's import name, so installing it would overwrite this one's files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from openenv.core._util.text_files import read_text
from openenv.core.containers.images.project import Project, replace_file
from openenv.errors import InvalidRequest

RUNTIME = "openenv-runtime"
OTHER_RUNTIMES = ("openenv", "openenv-core")

_REQUIREMENTS_FILES = ("requirements.txt", "server/requirements.txt")
_THEIR_REPOSITORY = re.compile(r"git\+\S+/openenv(\.git)?(@[^\s#]+)?(#egg=[\w-]+)?", re.IGNORECASE)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_FILE_URL = re.compile(r"([^@]+@\s*)file://(/[^\s#]*)(.*)")
_LOCAL_PATH = re.compile(r"(?P<path>[./][^\[;]*?|[^\s:;]+\.whl)\s*(?P<extras>\[.*\])?")


@dataclass(frozen=True)
class Dependency:
    """A line for pip. With a ``path``, ``{}`` in the line stands for its URL."""

    line: str
    path: Path | None = None


def runtime_requirement(line: str) -> Requirement | None:
    """Parse ``line`` if it asks for this runtime or for PyPI's, under any spelling."""
    line = _EDITABLE.sub("", line.split(" --")[0].strip())
    if _THEIR_REPOSITORY.fullmatch(line):
        return Requirement(OTHER_RUNTIMES[0])
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    return (
        requirement if canonicalize_name(requirement.name) in (RUNTIME, *OTHER_RUNTIMES) else None
    )


def declared_lines(project: Project) -> list[str]:
    """Return the lines of ``pyproject.toml`` if it lists any, or else of ``requirements.txt``."""
    if (lines := project.metadata.get("dependencies")) is None:
        return [dependency.line for dependency in _from_requirements_file(project)]
    if not isinstance(lines, list):
        raise InvalidRequest(f"In {project.folder / 'pyproject.toml'}, dependencies is not a list.")
    return [str(line) for line in lines]


def read_dependencies(project: Project) -> list[Dependency]:
    """Return the same lines, each with the place that it is to be installed from."""
    if "dependencies" in project.metadata:
        return [_from_pyproject(project, line) for line in declared_lines(project)]
    return _from_requirements_file(project)


def only_its_backend_knows(project: Project) -> bool:
    """Whether it takes a build to learn its dependencies, so that it must itself be installed."""
    if "dependencies" in project.metadata.get("dynamic", ()):
        return not _files_for_setuptools(project)
    if project.metadata or _from_requirements_file(project):
        return False
    poetry = project.pyproject.get("tool", {}).get("poetry", {})
    return "dependencies" in poetry or (project.folder / "setup.py").is_file()


def _files_for_setuptools(project: Project) -> list[Path]:
    dynamic = project.pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    names = dynamic.get("dependencies", {}).get("file", [])
    return [project.folder / name for name in ([names] if isinstance(names, str) else names)]


def _from_requirements_file(project: Project) -> list[Dependency]:
    if files := _files_for_setuptools(project):
        where = (project.folder / "pyproject.toml",)
        return [one for path in files for one in _from_file(path, project.folder, where)]
    for name in _REQUIREMENTS_FILES:
        if (path := project.folder / name).is_file():
            return list(_from_file(path, project.folder, ()))
    return []


def _from_pyproject(project: Project, line: str) -> Dependency:
    where = project.folder / "pyproject.toml"
    try:
        requirement = Requirement(line)
    except InvalidRequirement as error:
        raise InvalidRequest(f"{where} has a bad dependency: {error}") from None
    uv: dict[str, Any] = project.pyproject.get("tool", {}).get("uv", {})
    sources = {canonicalize_name(name): one for name, one in uv.get("sources", {}).items()}
    source = sources.get(canonicalize_name(requirement.name))
    if source is None or runtime_requirement(line):
        return _named(line)
    # Ignoring a source would fetch a stranger's package of the same name.
    if not isinstance(source, dict) or not source.keys() & {"path", "git", "url"}:
        raise InvalidRequest(
            f"In {where}, the source of {requirement.name} is not one path, git or url. "
            f'Write the dependency as "{requirement.name} @ URL".'
        )
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{source['git'].removeprefix('git+')}" + (f"@{revision}" if revision else "")
    else:
        url = source.get("url", "{}")
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    requirement.url, requirement.specifier = url + inside, SpecifierSet()
    path = project.folder / source["path"] if "path" in source else None
    return Dependency(str(requirement), path)


def _named(line: str) -> Dependency:
    """A line such as ``name @ file:///path`` names something that only this machine has."""
    found = _FILE_URL.fullmatch(line)
    if found is None or not os.path.exists(path := unquote(found[2])):
        return Dependency(line)
    return Dependency(f"{found[1]}{{}}{found[3]}", Path(path))


def _from_file(path: Path, folder: Path, including: tuple[Path, ...]) -> Iterator[Dependency]:
    if path.resolve() in including or not path.is_file():
        raise InvalidRequest(f"{including[-1]} includes {path}, which is missing or includes it.")
    for line in _logical_lines(path):
        line = _EDITABLE.sub("", line)
        if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
            other = path.parent / included[2]
            if included[1] in ("-c", "--constraint"):
                yield Dependency("-c {}", other)
            else:
                yield from _from_file(other, folder, (*including, path.resolve()))
        elif local := _LOCAL_PATH.fullmatch(line):
            yield Dependency("{}" + (local["extras"] or ""), folder / local["path"])
        else:
            yield _named(line)


def _logical_lines(path: Path) -> list[str]:
    text = re.sub(r"(?m)(^|\s)#.*", "", read_text(path)).replace("\\\n", " ")
    return [line.strip() for line in text.splitlines() if line.strip()]


def drop_runtime_from_files(folder: Path) -> None:
    """Edit a staged copy so that installing from its own files fetches no runtime by name."""
    for path in [*folder.glob("requirements*.txt"), *folder.glob("*/requirements*.txt")]:
        lines = _logical_lines(path) if path.is_file() else []
        if any(map(runtime_requirement, lines)):
            replace_file(path, "".join(f"{x}\n" for x in lines if not runtime_requirement(x)))
    path = folder / "pyproject.toml"
    metadata = Project(folder).metadata
    lists = [metadata.get("dependencies", []), *metadata.get("optional-dependencies", {}).values()]
    for line in {line for lines in lists for line in lines if runtime_requirement(str(line))}:
        # The standard library cannot write TOML, so cut the item out of its list as text.
        spelled = re.escape(line).replace('"', r'\\?"')
        item = rf"""(?m)(^|(?<=[\[,]))[ \t]*(["']){spelled}\2[ \t]*(,|(?=\s*[\]#]))"""
        replace_file(path, re.sub(item, "", read_text(path)))
