"""Reads the manual's code blocks, and runs them as a reader would.

A Python or shell block runs unless the comment above it says otherwise:

    <!-- saved as NAME -->       it is a file that the page's other blocks use
    <!-- tests/PATH ... -->      that test runs it
    <!-- not run: REASON -->
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import ROOT, running_command

README = ROOT / "README.md"
_OUTSIDE = [README, ROOT / "CONTRIBUTING.md", ROOT / "examples/node_server/README.md"]
PAGES = [*_OUTSIDE, *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_SERVER = re.compile(r"openenv serve |python -m \S+\.server\.app\b|uvicorn |node ")
_USUAL_URL = "http://127.0.0.1:8000"
_STRICT_CURL = 'curl() { command curl --fail --silent --show-error --noproxy "*" "$@"; }'
_VARIABLES = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


class Block(NamedTuple):
    note: str
    language: str
    code: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall(page.read_text())]


def code(page, language, runner=None):
    """Join the blocks that have no comment, or else those whose comment names that test file."""
    named = str(Path(runner).relative_to(ROOT)) if runner else ""
    return "\n".join(
        one.code
        for one in blocks(page)
        if one.language == language and one.note.partition(" ")[0] == named
    )


def save_files(page, folder):
    for block in blocks(page):
        if block.note.startswith("saved as "):
            (folder / block.note.removeprefix("saved as ")).write_text(block.code)


def _run(command, folder):
    variables = {**os.environ, **_VARIABLES}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


def run_python(script, folder):
    (folder / "page.py").write_text(script)
    _run([sys.executable, "page.py"], folder)


def run_shell(script, folder):
    """Run each line. A server gets a free port, and serves the lines up to the next server."""
    (folder / "examples").symlink_to(ROOT / "examples")
    url = None
    with contextlib.ExitStack() as serving:
        for line in filter(None, script.splitlines()):
            if _SERVER.match(line):
                serving.close()
                words = [word for word in shlex.split(line, comments=True) if word != "&"]
                words = [*words[:-1], "0"] if words[-1] == "8000" else [*words, "--port", "0"]
                url = serving.enter_context(running_command(words, _VARIABLES, folder)).url
                continue
            if _USUAL_URL in line:
                assert url, f"The page has started no server for: {line}"
                line = line.replace(_USUAL_URL, url)
            _run(["bash", "-c", f"{_STRICT_CURL}\n{line}"], folder)
