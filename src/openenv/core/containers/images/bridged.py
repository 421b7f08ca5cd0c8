"""Writes the project that serves a bridge's target, so that it builds and installs as any other."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import openenv
from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.core.containers.images.imports import Needs, follow_imports, module_of
from openenv.core.containers.images.project import ENV_IN_IMAGE, Project, copy_project
from openenv.core.containers.labels import scratch_folder
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.own_python import VERSION, OwnPython, join_python, split_python
from openenv.core.loading.targets import find_folder, is_bridge
from openenv.errors import InvalidRequest

_APP = """\
import sys

from openenv.core.loading.targets import load_app

sys.path.insert(0, {files!r})
app = load_app({target!r})
"""
#: The lines of an ``OwnPython`` that name something on this machine.
_LOCAL = re.compile(r"(-e file://|-[\w-]+ |)(/.*?)(\[[\w,. -]*\])?")


def needs_of(target: str) -> Needs:
    """Return what the target's bridge says that it needs."""
    needs: Needs = importlib.import_module("openenv.bridges.needs").needs_of(target)
    return needs


def own_modules(target: str) -> list[Path]:
    """Return the user's modules that it imports. Its library need not be installed here."""
    return follow_imports([module_of(target)]).modules


@contextmanager
def project_of(target: str | os.PathLike[str], published: bool = False) -> Iterator[Project]:
    """Yield a folder's or an installed name's project, or a temporary one for a bridge."""
    if not is_bridge(name := os.fspath(target)):
        yield Project(find_folder(target), published)
        return
    with scratch_folder() as folder:
        _write_project(name, folder, published)
        yield Project(folder, published)


def image_of(target: str) -> str:
    """Name its image. The tag follows all that goes in, so that a stale one is never taken."""
    digest = hashlib.sha256(openenv.__version__.encode())
    with project_of(target) as project:
        for path in sorted(filter(Path.is_file, project.folder.rglob("*"))):
            with path.open("rb") as file:
                digest.update(bytes(path.relative_to(project.folder)))
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{_name(target)}:{digest.hexdigest()[:12]}"


def copy_files(target: str, modules: list[Path], folder: Path, published: bool = False) -> str:
    """Copy the user's modules and tasks. Return the target as a server in that folder names it."""
    folder.mkdir(exist_ok=True)
    for module in modules:
        _copy(module, folder, published)
    if not target.startswith("code:"):
        return target
    tasks = Path(target.removeprefix("code:")).expanduser().resolve()
    return f"code:{_copy(tasks, folder, published).name}"


def _write_project(target: str, folder: Path, published: bool) -> None:
    needs, files = needs_of(target), f"{ENV_IN_IMAGE}/files"
    served, own = split_python(copy_files(target, needs.modules, folder / "files", published))
    served = re.sub("^code:", f"code:{files}/", served)
    if own:
        served = join_python(served, _in_image(own, folder, published))
    texts = {
        MANIFEST_NAME: f"name: {_name(target)}\napp: openenv_target:app\n",
        "openenv_target.py": _APP.format(files=files, target=served),
        "requirements.txt": "".join(f"{line}\n" for line in needs.requirements),
        "Dockerfile": dockerfiles.preparing(own is not None),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


def _name(target: str) -> str:
    prefix, _, argument = split_python(target)[0].partition(":")
    last = Path(argument).expanduser().resolve().name if prefix == "code" else argument
    return "-".join(re.findall(r"[a-z0-9]+", f"{prefix} {last[:80]}".lower()))


def _in_image(own: OwnPython, folder: Path, published: bool) -> OwnPython:
    if own.python and not VERSION.fullmatch(own.python):
        raise InvalidRequest(
            f'An image cannot hold {own.python}. Give python as a version, such as "3.10", and '
            "the packages with requires (--with)."
        )
    lines: list[str] = []
    for line in own.requires:
        if found := _LOCAL.fullmatch(line):
            option, path, extras = found.groups("")
            source = Path(unquote(path) if "://" in option else path)
            copy = _copy(source, folder / "packages" / str(len(lines)), published)
            inside = Path(ENV_IN_IMAGE, copy.relative_to(folder))
            line = f"-e {inside.as_uri()}" if "://" in option else f"{option}{inside}"
            line += extras
        lines.append(line)
    return own._replace(requires=tuple(lines))


def _copy(source: Path, parent: Path, published: bool) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        copy_project(source, parent / source.name, published)
    elif source.is_file():
        shutil.copyfile(source, parent / source.name)
    else:
        raise InvalidRequest(f"{source} does not exist.")
    return parent / source.name
