"""Builds an environment's image, with the installed runtime inside it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from openenv.core._util.text_files import read_text
from openenv.core.containers.failures import with_log
from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.core.containers.images.bridged import image_of, project_of
from openenv.core.containers.images.dockerfile import INSTALLATION_IN_IMAGE
from openenv.core.containers.images.installation import write_installation, write_runtime
from openenv.core.containers.images.project import (
    STAGING_FOLDER,
    Project,
    copy_project,
    replace_file,
)
from openenv.core.containers.images.requirements import drop_runtime_from_files
from openenv.core.containers.images.screening import kept_if_clean, screen, screen_arguments
from openenv.core.containers.labels import scratch_folder
from openenv.core.loading.manifest import load_manifest
from openenv.core.loading.targets import find_folder, is_bridge
from openenv.errors import InvalidRequest, ProviderError

_Path = str | os.PathLike[str]
_USUAL_DOCKERFILES = ("Dockerfile", "server/Dockerfile")
_SHOWN_LINES = 30


def default_image(target: _Path) -> str:
    """Return the tag that ``build_image`` gives: ``my_env`` becomes ``my-env:latest``."""
    if is_bridge(os.fspath(target)):
        return image_of(os.fspath(target))
    name = load_manifest(find_folder(target)).name
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-') or 'env'}:latest"


def docker_command() -> str:
    """Return its path. Unlike the API, it has BuildKit and the user's credential helpers."""
    if not (docker := shutil.which("docker")):
        raise ProviderError("The docker command is not on PATH. Install Docker to build an image.")
    return docker


def build_image(
    target: _Path,
    *,
    tag: str | None = None,
    build_args: Mapping[str, str] | None = None,
    dockerfile: _Path | None = None,
    context: _Path | None = None,
    no_cache: bool = False,
    allow: Collection[str] | None = (),
    log: Callable[[str], object] = lambda line: None,
) -> str:
    """Build the image of a folder, an installed name or a bridge's target, and return its tag.

    ``log`` gets each line of progress. The project's own files are not changed. ``allow`` is as
    for ``export_context``, and also takes the names of ``build_args``.
    """
    tag = tag or default_image(target)
    if allow is not None:
        screen_arguments(build_args or {}, allow)
    docker_command()  # Say that it is missing before anything is copied.
    with scratch_folder() as scratch:
        export_context(
            target, scratch, dockerfile=dockerfile, context=context, allow=allow, log=log
        )
        build_context(scratch, tag, build_args or {}, no_cache, log)
    return tag


def build_if_missing(target: str, tag: str) -> None:
    """Build an image that the Docker engine lacks, with its progress on standard error."""
    asked = subprocess.run([docker_command(), "image", "inspect", tag], capture_output=True)
    if asked.returncode:
        build_image(
            target, tag=tag, allow=None, log=lambda line: print(line, file=sys.stderr, flush=True)
        )


def build_context(
    folder: Path,
    tag: str,
    build_args: Mapping[str, str],
    no_cache: bool,
    log: Callable[[str], object],
) -> None:
    """Build the image of a folder that ``export_context`` wrote."""
    command = [docker_command(), "build", "--force-rm", f"--tag={tag}"]
    command += [f"--build-arg={name}={value}" for name, value in build_args.items()]
    run_builder([*command, *(["--no-cache"] if no_cache else []), str(folder)], log)


def export_context(
    target: _Path,
    destination: Path,
    *,
    dockerfile: _Path | None = None,
    context: _Path | None = None,
    published: bool = False,
    allow: Collection[str] | None = (),
    log: Callable[[str], object] = lambda line: None,
) -> None:
    """Write a folder from which any builder makes the image: ``docker build DESTINATION``.

    All but the paths in ``allow`` is screened. None is for an image that is only run here.
    """
    if context is not None and is_bridge(os.fspath(target)):
        raise InvalidRequest("A bridge's target has no folder, so --context does not apply.")
    with project_of(target, published) as project, kept_if_clean(destination):
        _export(project, destination, dockerfile, context, log)
        if allow is not None:
            screen(destination, [*allow, f"{STAGING_FOLDER}/runtime"], log)


def _export(
    project: Project,
    destination: Path,
    dockerfile: _Path | None,
    context: _Path | None,
    log: Callable[[str], object],
) -> None:
    root = project.folder if context is None else Path(context).expanduser().resolve()
    if not project.folder.is_relative_to(root):
        raise InvalidRequest(f"The context {root} does not contain {project.folder}.")
    inside = project.folder.relative_to(root)
    text = _choose_dockerfile(project, dockerfile, log)

    copy_project(root, destination, project.published)
    staging = destination / STAGING_FOLDER
    if dockerfiles.installs_runtime(text):
        write_installation(project, staging, INSTALLATION_IN_IMAGE)
        # These defaults suit a checkout of the runtime, which this context is not.
        places = {"RUNTIME_DIR": f"{STAGING_FOLDER}/runtime", "ENV_DIR": inside.as_posix()}
        text = dockerfiles.with_defaults(text, places)
    else:
        log("Adding this runtime to the image as a last step, in place of PyPI's openenv.")
        write_runtime(project, staging, INSTALLATION_IN_IMAGE)
        # A lock file must keep matching its project; the last step undoes what it installs.
        if not (destination / inside / "uv.lock").exists():
            drop_runtime_from_files(destination / inside)
        text = dockerfiles.with_runtime(text)
    replace_file(destination / "Dockerfile", text)
    if (ignore := root / ".dockerignore").is_file():
        replace_file(destination / ignore.name, f"{read_text(ignore)}\n!{STAGING_FOLDER}\n")


def _choose_dockerfile(project: Project, named: _Path | None, log: Callable[[str], object]) -> str:
    if named is not None:
        for path in (Path(named).expanduser(), project.folder / named):
            if path.is_file():
                return read_text(path)
        raise InvalidRequest(f"There is no Dockerfile at {named}.")
    return own_dockerfile(project, log) or dockerfiles.standard()


def own_dockerfile(project: Project, log: Callable[[str], object] = lambda line: None) -> str:
    """Return the text of the project's Dockerfile, or "" if it has none but OpenEnv's stock one."""
    for name in _USUAL_DOCKERFILES:
        if (path := project.folder / name).is_file():
            if not dockerfiles.is_openenv_scaffold(text := read_text(path)):
                return text
            log(f"{name} is OpenEnv's stock one. Using the standard Dockerfile in its place.")
    return ""


def run_builder(
    command: list[str],
    log: Callable[[str], object],
    cwd: Path | None = None,
    failure: str = "The image did not build. Fix the step that failed.",
) -> None:
    """Run a command and log its lines. If it fails, raise ``failure`` with the last of them."""
    tail: deque[str] = deque(maxlen=_SHOWN_LINES)
    with subprocess.Popen(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as build:
        try:
            for raw in build.stdout or ():
                tail.append(raw.decode(errors="replace").rstrip())
                log(tail[-1])
        except BaseException:
            build.terminate()  # The engine cancels a build whose client has gone.
            raise
    if build.returncode:
        no_engine = re.search(r"(?i)connect to the docker|error during connect", "\n".join(tail))
        problem = (
            "No Docker engine answers. Start Docker, or set DOCKER_HOST." if no_engine else failure
        )
        raise ProviderError(with_log(problem, list(tail)), details={"summary": problem})
