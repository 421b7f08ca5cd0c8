"""Virtual environments of their own for the peers, and for a base install of this project."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.servers import ROOT

_FOLDER = ROOT / ".cache" / "bench"
OPENENV = "openenv==0.10.0"


def peer_python(name: str, *requirements: str, fresh: bool = False) -> Path:
    folder, uv = _FOLDER / name, find_uv_bin()
    compiled = [] if fresh else ["--compile-bytecode"]
    python, stamp = folder / "bin" / "python", folder / "requirements"
    if fresh or not stamp.exists() or stamp.read_text() != repr(requirements):
        print(f"Installing {name}...", file=sys.stderr)
        subprocess.run(
            [uv, "venv", "-q", "--clear", "--python", sys.executable, folder], check=True
        )
        install = [
            uv,
            "pip",
            "install",
            "-q",
            "--native-tls",
            *compiled,
            "--python",
            python,
            *requirements,
        ]
        subprocess.run(install, check=True)
        stamp.write_text(repr(requirements))
    return python


def openenv_python() -> Path:
    return peer_python("openenv", OPENENV, "ale-py==0.12.1")


def envpool_python() -> Path:
    return peer_python("envpool", "envpool")


def footprint(name: str, requirement: str) -> tuple[int, float]:
    """Install afresh, and return the number of packages and their megabytes, without bytecode."""
    (packages,) = peer_python(name, requirement, fresh=True).parents[1].glob("lib/*/site-packages")
    size = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file())
    return len(list(packages.glob("*.dist-info"))), size / 1e6
