"""An environment's folder, as something to install elsewhere: its metadata and its files."""

from __future__ import annotations

import os
import shutil
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from openenv.core._util.text_files import read_text
from openenv.core.loading.manifest import MANIFEST_NAME, load_manifest
from openenv.core.loading.targets import find_folder
from openenv.errors import InvalidRequest

STAGING_FOLDER = ".openenv"
_NEVER_SENT = {
    *(".git", ".env", STAGING_FOLDER, "__pycache__"),
    *(".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"),
}


@dataclass(frozen=True)
class Project:
    """An environment's folder, as a build or an install sees it."""

    folder: Path

    @classmethod
    def find(cls, target: str | os.PathLike[str]) -> Project:
        """Find a target's folder. As with OpenEnv, a ``pyproject.toml`` alone makes a project."""
        path = Path(target).expanduser()
        return cls(path.resolve() if (path / "pyproject.toml").is_file() else find_folder(target))

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """Its ``pyproject.toml``, or ``{}`` if it has none. Bad TOML is an ``InvalidRequest``."""
        path = self.folder / "pyproject.toml"
        try:
            return tomllib.loads(read_text(path)) if path.is_file() else {}
        except tomllib.TOMLDecodeError as error:
            raise InvalidRequest(f"{path} is not valid TOML: {error}") from None

    @property
    def metadata(self) -> dict[str, Any]:
        """The ``[project]`` table."""
        return dict(self.pyproject.get("project", {}))

    def serve_target(self, app: str | None) -> str:
        """Return what ``openenv serve``, run in the folder, needs in order to serve ``app``."""
        has_manifest = (self.folder / MANIFEST_NAME).is_file()
        if has_manifest and app in (None, load_manifest(self.folder).app):
            return str(self.folder)
        return app or "server.app:app"


def replace_file(path: Path, text: str) -> None:
    """Write a staged file. It may be a link to the user's own, which must stay as it is."""
    path.unlink(missing_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def project_files(folder: Path) -> Iterator[Path]:
    """Yield the files, links and folders that belong in an image, parents first."""
    ignored = _ignored_patterns(folder)

    def walk(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            parts = path.relative_to(folder).parts
            if path.name in _NEVER_SENT or any(
                len(pattern) == len(parts) and all(map(fnmatchcase, parts, pattern))
                for pattern in ignored
            ):
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and not (path / "pyvenv.cfg").exists():
                yield path
                yield from walk(path)

    return walk(folder)


def _ignored_patterns(folder: Path) -> list[list[str]]:
    """Return the plain part of ``.dockerignore``, so as not to copy what Docker would drop."""
    path = folder / ".dockerignore"
    lines = [line.strip() for line in read_text(path).splitlines()] if path.is_file() else []
    if any(line.startswith("!") for line in lines):
        return []
    plain = [line for line in lines if not any(mark in line for mark in ("#", "**", "[", "\\"))]
    return [line.strip("/").split("/") for line in plain if line]


def copy_project(folder: Path, destination: Path) -> None:
    """Copy what ``project_files`` lists, keeping symbolic links as links."""
    paths = list(project_files(folder))  # Listed first, since the destination may be inside.
    destination.mkdir(parents=True, exist_ok=True)
    for path in paths:
        copy = destination / path.relative_to(folder)
        if path.is_dir() and not path.is_symlink():
            copy.mkdir()
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
