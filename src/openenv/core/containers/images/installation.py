"""Writes a folder from which pip or uv installs this runtime and a project's dependencies.

The runtime is on no index, so the folder holds the copy that is running now.
"""

from __future__ import annotations

import json
import re
import shutil
from collections import defaultdict
from importlib import metadata
from pathlib import Path, PurePath

import openenv
from openenv.core._util.text_files import read_text
from openenv.core.containers.images.project import Project, copy_project, project_files
from openenv.core.containers.images.requirements import (
    RUNTIME,
    Dependency,
    declared_lines,
    drop_runtime_from_files,
    only_its_backend_knows,
    read_dependencies,
    runtime_requirement,
)
from openenv.errors import InvalidRequest

_FOR_EXTRA = re.compile(r"""(.*?)(?:;|\sand)\s*extra == ["'](.+)["']""")
_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_USES_MCP = re.compile(r"\b(fastmcp|MCPEnvironment)\b")
_USES_A_MODEL = re.compile(r"\b(AnthropicClient|OpenAIClient|create_llm_client)\b")
# PyPI's openenv installs these, so its projects import them without listing them.
_CAME_WITH_OPENENV = {"gradio", "httpx", "huggingface_hub", "openai", "requests", "rich", "typer"}


def write_runtime(project: Project, folder: Path, seen_at: PurePath | None = None) -> list[str]:
    """Put the runtime into ``folder``, later ``seen_at``. Return the lines that ask for it."""
    asked = [found for line in declared_lines(project) if (found := runtime_requirement(line))]
    code = _code_of(project)
    extras = {extra for requirement in asked for extra in requirement.extras}
    extras |= {"mcp"} if _USES_MCP.search(code) else set()
    extras |= {"eval"} if _USES_A_MODEL.search(code) else set()
    extras &= _write_source_tree(folder / "runtime")
    chosen = f"[{','.join(sorted(extras))}]" if extras else ""
    implied = _CAME_WITH_OPENENV.intersection(_IMPORT.findall(code)) if asked else set()
    lines = [f"{RUNTIME}{chosen} @ {(seen_at or folder).as_uri()}/runtime", *sorted(implied)]
    _write_lines(folder / "runtime.txt", lines)
    shutil.copyfile(Path(__file__).with_name("_reclaim.py"), folder / "reclaim.py")
    return lines


def write_installation(project: Project, folder: Path, seen_at: PurePath | None = None) -> Path:
    """Add the project's dependencies to the runtime. Return the requirements file for both."""
    dependencies = [one for one in read_dependencies(project) if not runtime_requirement(one.line)]
    # A project is served from its folder, so most need not be installed.
    has_src = "build-system" in project.pyproject and (project.folder / "src").is_dir()
    if has_src or only_its_backend_knows(project):
        dependencies.append(Dependency("{}", project.folder))
    lines = write_runtime(project, folder, seen_at)
    copies: dict[Path, Path] = {}
    for dependency in dependencies:
        if dependency.path is None:
            lines.append(dependency.line)
            continue
        source = dependency.path.resolve()
        if source not in copies:
            copies[source] = _copy_local(
                source, folder / "local" / str(len(copies)), project.published
            )
        copy = (seen_at or folder) / copies[source].relative_to(folder).as_posix()
        lines.append(dependency.line.replace("{}", copy.as_uri(), 1))
    return _write_lines(folder / "requirements.txt", lines)


def _write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _code_of(project: Project) -> str:
    return "\n".join(
        read_text(path)
        for path in project_files(project.folder)
        if path.suffix == ".py" and path.is_file()
        if not {"tests", "examples"}.intersection(path.relative_to(project.folder).parts)
    )


def _copy_local(source: Path, parent: Path, published: bool) -> Path:
    copy = parent / source.name
    if source.is_dir():
        copy_project(source, copy, published)
        drop_runtime_from_files(copy)
    elif source.is_file():
        parent.mkdir(parents=True)
        shutil.copyfile(source, copy)
    else:
        raise InvalidRequest(f"The project depends on {source}, which does not exist.")
    return copy


def _needs(installed: metadata.Distribution) -> dict[str | None, list[str]]:
    """Return the runtime's requirements by extra, with its own under ``None``."""
    # An editable install's metadata goes stale when its checkout moves on.
    checkout = Project(Path(openenv.__file__).parents[2]).metadata
    if checkout.get("name") == RUNTIME:
        return {None: checkout["dependencies"], **checkout.get("optional-dependencies", {})}
    needs: dict[str | None, list[str]] = defaultdict(list)
    for line in installed.requires or []:
        optional = _FOR_EXTRA.fullmatch(line)
        needs[optional[2] if optional else None].append(optional[1] if optional else line)
    return needs


def _write_source_tree(folder: Path) -> set[str]:
    """Write the installed runtime as a source tree laid out like a checkout; return its extras."""
    installed = metadata.distribution(RUNTIME)
    needs = _needs(installed)
    for package in ("openenv", "openenv_core"):
        copy_project(Path(openenv.__file__).parents[1] / package, folder / "src" / package)
    scripts = installed.entry_points.select(group="console_scripts")
    lines = [
        "[build-system]",
        'requires = ["hatchling"]',
        'build-backend = "hatchling.build"',
        "[tool.hatch.build.targets.wheel]",
        'only-include = ["src/openenv", "src/openenv_core"]',
        'sources = ["src"]',
        "ignore-vcs = true",
        "[project]",
        f'name = "{RUNTIME}"',
        f'version = "{installed.version}"',
        f'requires-python = "{installed.metadata["Requires-Python"]}"',
        f"dependencies = {json.dumps(needs.pop(None))}",
        "[project.optional-dependencies]",
        *(f"{extra} = {json.dumps(wanted)}" for extra, wanted in needs.items()),
        "[project.scripts]",
        *(f'{script.name} = "{script.value}"' for script in scripts),
    ]
    _write_lines(folder / "pyproject.toml", lines)
    _write_lines(folder / "README.md", [installed.metadata["Summary"]])
    _write_lines(folder / "LICENSE", (installed.read_text("licenses/LICENSE") or "").splitlines())
    return {extra for extra in needs if extra}
