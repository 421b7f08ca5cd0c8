"""Virtual environments of their own for the peers, and for a base install of this project."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.servers import ROOT

_FOLDER = ROOT / ".cache" / "bench"
OPENENV = "openenv==0.10.0"
#: It needs Python 3.12.
ENVPOOL = "envpool==1.2.7"


def peer_python(name: str, *requirements: str, fresh: bool = False, version: str = "") -> Path:
    folder, uv = _FOLDER / name, find_uv_bin()
    compiled = [] if fresh else ["--compile-bytecode"]
    python, stamp = folder / "bin" / "python", folder / "requirements"
    if fresh or not stamp.exists() or stamp.read_text() != repr(requirements):
        print(f"Installing {name}...", file=sys.stderr)
        # pyenv's shims run only the version that is chosen.
        variables = os.environ | ({"PYENV_VERSION": version} if version else {})
        create = [uv, "venv", "-q", "--clear", "--python", version or sys.executable, folder]
        subprocess.run(create, check=True, env=variables)
        install = [uv, "pip", "install", "-q", "--system-certs", *compiled, "--python", python]
        subprocess.run([*install, *requirements], check=True)
        stamp.write_text(repr(requirements))
    return python


def _project_python(folder: str) -> Path:
    """Return the interpreter of one of the Makefile's environments, which is built if need be."""
    if not (ROOT / folder / ".ready").exists():
        subprocess.run(["make", f"{folder}/.ready"], check=True, cwd=ROOT, stdout=sys.stderr)
    return ROOT / folder / "bin" / "python"


def libraries_python() -> Path:
    return _project_python(".venv-libraries")


def torch_python() -> Path:
    return _project_python(".venv-torch")


def openenv_python() -> Path:
    return peer_python("openenv", OPENENV, "ale-py==0.12.1")


def envpool_python() -> Path:
    return peer_python("envpool", ENVPOOL, version="3.12")


def footprint(name: str, requirement: str) -> tuple[int, float]:
    """Install afresh, and return the number of packages and their megabytes, without bytecode."""
    (packages,) = peer_python(name, requirement, fresh=True).parents[1].glob("lib/*/site-packages")
    size = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file())
    return len(list(packages.glob("*.dist-info"))), size / 1e6
