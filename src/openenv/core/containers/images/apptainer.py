"""Builds an environment's Apptainer image, with no Docker."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.core.containers.images.bridged import project_of
from openenv.core.containers.images.build import default_image, own_dockerfile, run_builder
from openenv.core.containers.images.dockerfile import INSTALLATION_IN_IMAGE
from openenv.core.containers.images.installation import write_installation
from openenv.core.containers.images.project import (
    ENV_IN_IMAGE,
    Project,
    copy_project,
)
from openenv.core.containers.images.screening import kept_if_clean, screen
from openenv.core.containers.labels import scratch_folder
from openenv.errors import InvalidRequest, ProviderError

DEFINITION_NAME = "apptainer.def"
# %files would follow symbolic links, and so copy what they point to on this machine.
_DEFINITION = f"""\
Bootstrap: {{bootstrap}}
From: {{base}}

%setup
    mkdir -p "$APPTAINER_ROOTFS/app" "$APPTAINER_ROOTFS/opt"
    cp -RP env "$APPTAINER_ROOTFS{ENV_IN_IMAGE}"
    cp -RP installation "$APPTAINER_ROOTFS{INSTALLATION_IN_IMAGE}"

%post
    # System packages go here, for example:
    # apt-get update && apt-get install -y --no-install-recommends libgl1
    if grep -q 'git+' {INSTALLATION_IN_IMAGE}/requirements.txt && ! command -v git; then
        apt-get update && apt-get install -y --no-install-recommends git
    fi
    python -m pip install --no-cache-dir -r {INSTALLATION_IN_IMAGE}/requirements.txt
    python {INSTALLATION_IN_IMAGE}/reclaim.py
    {{prepare}}
    chmod -R a+rX {ENV_IN_IMAGE}

%runscript
    exec python -m openenv serve {ENV_IN_IMAGE} "$@"
"""


def export_definition(
    target: str | os.PathLike[str],
    destination: Path,
    *,
    base: str | None = None,
    allow: Collection[str] = (),
    log: Callable[[str], object] = lambda line: None,
) -> None:
    """Write a folder in which ``apptainer build IMAGE apptainer.def`` makes the image.

    ``base`` is a registry's image, or the path of an Apptainer one. All but the paths in ``allow``
    is screened.
    """
    with project_of(target) as project, kept_if_clean(destination):
        _export(project, destination, base, log)
        screen(destination / "env", allow, log)
        screen(destination / "installation", [*allow, "runtime"], log)


def _export(
    project: Project, destination: Path, base: str | None, log: Callable[[str], object]
) -> None:
    text = own_dockerfile(project)
    is_full = ("ARG", f"BASE_IMAGE={dockerfiles.FULL_BASE}") in dockerfiles.instructions(text)
    base = base or (dockerfiles.FULL_BASE if is_full else dockerfiles.SLIM_BASE)
    base = base.removeprefix("docker://")
    local = Path(base).expanduser()
    is_local = base.startswith((".", "/", "~")) or base.endswith(".sif")
    if not (local.exists() if is_local else re.fullmatch(r"\w[\w.:/@-]*", base)):
        raise InvalidRequest(f"BASE_IMAGE is neither an image's name nor its path: {base!r}.")
    if text and not dockerfiles.installs_runtime(text):
        log("The project's Dockerfile is not read. For its other steps, see --export.")
    copy_project(project.folder, destination / "env")
    write_installation(project, destination / "installation", INSTALLATION_IN_IMAGE)
    if is_local:  # A definition has no way to quote a path.
        (destination / "base").symlink_to(local.resolve())
    source = ("localimage", "base") if is_local else ("docker", base)
    prepare = f"cd {ENV_IN_IMAGE} && {dockerfiles.PREPARE}" if dockerfiles.PREPARE in text else ""
    (destination / DEFINITION_NAME).write_text(
        _DEFINITION.format(bootstrap=source[0], base=source[1], prepare=prepare)
    )


def build_apptainer_image(
    target: str | os.PathLike[str],
    image: Path | None = None,
    *,
    base: str | None = None,
    no_cache: bool = False,
    allow: Collection[str] = (),
    log: Callable[[str], object] = lambda line: None,
) -> Path:
    """Build ``image`` and return its path. One whose name does not end in .sif is a folder."""
    image = (image or Path(f"{default_image(target).partition(':')[0]}.sif")).expanduser().resolve()
    if not (apptainer := shutil.which("apptainer")):
        raise ProviderError("The apptainer command is not on PATH. Install it, or load its module.")
    as_folder = image.suffix != ".sif"
    if (as_folder and image.exists()) or image.is_dir():
        raise InvalidRequest(f"{image} exists, and only a .sif file is replaced. Remove it first.")
    # Built beside its place and then moved, so that running jobs and a failed build keep the old.
    image.parent.mkdir(parents=True, exist_ok=True)
    flags = ["--sandbox"] * as_folder + ["--disable-cache"] * no_cache
    with scratch_folder() as scratch:
        export_definition(target, scratch, base=base, allow=allow, log=log)
        # Only now, since the image's place may be inside the project that was just copied.
        with scratch_folder(image.parent) as beside:
            command = [apptainer, "build", *flags, str(beside / "image"), DEFINITION_NAME]
            run_builder(command, log, cwd=scratch)
            (beside / "image").replace(image)
    return image
