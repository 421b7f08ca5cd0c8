"""The project's requirements, and uv to resolve or install them."""

import subprocess
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support.servers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
#: TorchRL brings PyTorch, and RLlib pins Gymnasium. Their own suites run them at their bounds.
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"dev", "rllib", "torchrl"})


def run(*command, cwd=ROOT, **keywords):
    words = [str(part) for part in command]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments, **keywords):
    return run(find_uv_bin(), "--system-certs", *arguments, **keywords)


def pins_in(text):
    """Read lines of ``name==version``."""
    pairs = (line.split("==") for line in text.splitlines() if "==" in line)
    return {canonicalize_name(name): version for name, version in pairs}


def requirements(*extras):
    """What the base install and these extras ask for, other than each other."""
    lines = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    found = map(Requirement, [*PROJECT["dependencies"], *lines])
    return [one for one in found if one.name != PROJECT["name"]]
