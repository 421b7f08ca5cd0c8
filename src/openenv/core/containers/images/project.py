"""An environment's folder, as something to install elsewhere: its metadata and its files."""

from __future__ import annotations

import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from openenv.core._util.text_files import read_text
from openenv.core.containers.images.ignoring import DockerIgnored, GitIgnored
from openenv.core.loading.manifest import MANIFEST_NAME, load_manifest
from openenv.core.loading.targets import find_folder
from openenv.errors import InvalidRequest

STAGING_FOLDER = ".openenv"
ENV_IN_IMAGE = "/app/env"
_NEVER_SENT = {
    *(".git", ".env", STAGING_FOLDER, "__pycache__"),
    *(".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"),
}
NEVER_PUBLISHED = re.compile(r"\.env(rc|[._ -].*)?|.*\.env|\.cache", re.IGNORECASE)


@dataclass(frozen=True)
class Project:
    """An environment's folder, as a build or an install sees it."""

    folder: Path
    published: bool = False
    """Whether others will get its files."""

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


def require_empty(destination: Path) -> None:
    """Refuse to write a context over anything."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InvalidRequest(f"{destination} is not an empty folder.")


def project_files(folder: Path, published: bool = False) -> Iterator[Path]:
    """Yield the files, links and folders that belong in an image, parents first.

    One that is ``published`` also goes without what git ignores, and files such as ``.env.local``.
    """
    ignored: list[Callable[[Path], bool]] = [DockerIgnored(folder)]
    if published:
        ignored += [GitIgnored(folder), lambda path: bool(NEVER_PUBLISHED.fullmatch(path.name))]

    def walk(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if path.name in _NEVER_SENT or any(ignores(path) for ignores in ignored):
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and not (path / "pyvenv.cfg").exists():
                yield path
                yield from walk(path)

    return walk(folder)


def copy_project(folder: Path, destination: Path, published: bool = False) -> None:
    """Copy what ``project_files`` lists. Symbolic links stay links, unless it is ``published``."""
    paths = list(project_files(folder, published))  # First, since the destination may be inside.
    if published:
        files = {path.resolve() for path in paths if path.is_file() and not path.is_symlink()}
        for link in filter(Path.is_symlink, paths):
            if Path(os.path.realpath(link)) not in files:
                raise InvalidRequest(
                    f"{link} is a link to something other than a file that is published. "
                    "Ignore it, or put a copy in its place."
                )
    destination.mkdir(parents=True, exist_ok=True)
    for path in paths:
        copy = destination / path.relative_to(folder)
        if path.is_dir() and not path.is_symlink():
            copy.mkdir()
        else:
            shutil.copy2(path, copy, follow_symlinks=published)
