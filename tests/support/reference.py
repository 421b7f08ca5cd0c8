"""OpenEnv 0.10.0 in a virtual environment of its own, to test and measure against.

It shares our import name, so it only ever runs in a subprocess. Importing it takes seconds:
do many things in each one.
"""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = ("openenv==0.10.0", "fastmcp>=3.4,<4", "mcp>=1.30,<2")
#: Stops its libraries from reporting usage and from looking for updates.
QUIET = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    # `openenv init` runs `uv lock`, which no test needs.
    "UV_OFFLINE": "1",
}

_CACHE = Path(__file__).resolve().parents[2] / ".cache"


def reference_python(*packages: str) -> Path:
    """Return its interpreter, installing it and ``packages`` first if need be."""
    home = _CACHE / f"reference-{sys.implementation.cache_tag}"
    python, receipt = home / "bin" / "python", home / "installed.txt"
    _CACHE.mkdir(exist_ok=True)
    with open(_CACHE / "reference.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        installed = set(receipt.read_text().splitlines()) if receipt.is_file() else set()
        if not (installed and python.exists()):
            installed = set()
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        wanted = installed.union(REQUIREMENTS, packages)
        if wanted != installed:
            pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, *sorted(wanted)], check=True)
            receipt.write_text("\n".join(sorted(wanted)))
    return python


def run_reference(*arguments: object, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run its interpreter with ``arguments``, and fail with its output unless that succeeds."""
    done = subprocess.run(
        [reference_python(), *map(str, arguments)],
        env={**os.environ, **QUIET},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done
