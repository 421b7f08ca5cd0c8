"""The project as users get it: installed outside the checkout."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.servers import ROOT

pytestmark = pytest.mark.extended


def run(*command, cwd):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement):
    """Install into the folder's virtual environment, and return its `openenv` command."""
    uv, python = find_uv_bin(), folder / "venv/bin/python"
    if not python.exists():
        run(uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    pins = ROOT / "constraints.txt"
    run(uv, "pip", "install", "--native-tls", "-p", python, "-c", pins, requirement, cwd=folder)
    return python.with_name("openenv")


def test_a_wheel_plays_once_its_extras_are_there(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    openenv = install(tmp_path, wheel)
    refused = subprocess.run(
        [openenv, "run", "atari_env"], capture_output=True, text=True, cwd=tmp_path
    )
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 1
    assert "atari" in line
    assert "extra" in line

    install(tmp_path, f"{wheel}[atari,chess]")
    assert "terminated" in run(openenv, "run", "atari_env", "--seed", "0", cwd=tmp_path)
    assert "mean return" in run(
        openenv, "run", "chess_env", "--set", "opponent=random", cwd=tmp_path
    )
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert len(list(packages.glob("*env/py.typed"))) == 3

    (packages / "openenv_core-0.2.0.dist-info").mkdir()
    with pytest.raises(AssertionError, match="OpenEnv's openenv-core is installed"):
        run(openenv.with_name("python"), "-W", "error", "-c", "import openenv", cwd=tmp_path)


def test_a_git_url_installs_and_plays(tmp_path):
    openenv = install(tmp_path, f"openenv-runtime[atari,chess] @ git+{ROOT.as_uri()}")
    assert "terminated" in run(openenv, "run", "atari_env", "--seed", "0", cwd=tmp_path)
