import contextlib
import io
import os
import subprocess
import sys
from types import SimpleNamespace

from openenv.cli import main


def openenv(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(one) for one in arguments])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def python(*arguments, cwd, **variables):
    """Run a fresh interpreter, which must succeed, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(one) for name, one in variables.items()}},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_ruff_is_content(*folders, cwd):
    python("-m", "ruff", "check", "--no-cache", *folders, cwd=cwd)
    python("-m", "ruff", "format", "--no-cache", "--diff", *folders, cwd=cwd)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
