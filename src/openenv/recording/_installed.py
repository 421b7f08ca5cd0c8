"""Decides what a recording may start by itself: an installed environment, and nothing else."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.own_python import split_python
from openenv.errors import InvalidRequest
from openenv.recording._format import Header

#: An id in Gymnasium's registry. A second colon would name a module to import.
_GYM_TARGET = re.compile(r"gym:[\w/.-]+", re.ASCII)
#: What a server of such a target calls itself.
_GYM_NAME = re.compile(r"[\w/.-]+-v\d+", re.ASCII)
#: A game that comes with PettingZoo, a name in a registry, or an OpenSpiel game that opens no file.
_GAME_TARGET = re.compile(
    r"pettingzoo:(pettingzoo\.(atari|butterfly|classic|sisl)\.\w+_v\d+|\w+/\w+-v\d+)"
    r"|(textarena|reasoning-gym):[\w-]+"
    r"|openspiel:(?!.*(file|path))\w+(\([\w=,.()-]*\))?",
    re.ASCII,
)
_LOCATE = """
import importlib.util, os, sys
spec = importlib.util.find_spec(sys.argv[1])
for folder in spec and spec.submodule_search_locations or ():
    sys.stdout.buffer.write(os.fsencode(folder) + b"\\0")
"""
#: Keeps the working directory from the front of the server's import path.
SAFE_PATH = {"PYTHONSAFEPATH": "1"}


def installed_target(header: Header) -> str:
    """Return the TARGET of the installed environment that a recording names, or refuse."""
    if header.versions:
        bare, own = split_python(header.target or "TARGET")
        flags = f"--target {bare} {own.flags() if own else '--python VERSION --with PACKAGE'}"
        raise InvalidRequest(
            "This recording was made in a benchmark's own Python, whose versions its "
            "recording.json lists. Opening it installs nothing. "
            f"If you trust it, pass {flags[:1000]!a}."
        )
    names = [name for name in (header.target, header.environment) if name]
    for name in names:
        if _GYM_TARGET.fullmatch(name) or _GAME_TARGET.fullmatch(name):
            return name
        if folder := _installed_folder(name.replace("-", "_")):
            return str(folder)
    if _GYM_NAME.fullmatch(header.environment) and not (header.target or "").startswith("gym:"):
        return f"gym:{header.environment}"
    subject = repr(names[0][:200]) if names else "a server that gave no name"
    raise InvalidRequest(
        f"This recording was made with {subject}, which is not an installed environment. A "
        "recording cannot choose what to run or where to connect: name that with --target."
    )


def _installed_folder(name: str) -> Path | None:
    """Ask a fresh interpreter, since this one may have the working directory on its path."""
    if not (name.isidentifier() and len(name) < 256):
        return None
    with tempfile.TemporaryDirectory() as nowhere:
        command = [sys.executable, "-P", "-c", _LOCATE, name]
        output = subprocess.run(command, cwd=nowhere, capture_output=True, check=False).stdout
    folders = [Path(os.fsdecode(one)) for one in output.split(b"\0") if one]
    return next((one for one in folders if (one / MANIFEST_NAME).is_file()), None)
