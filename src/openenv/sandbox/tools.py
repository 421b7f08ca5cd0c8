"""What a model does in a coding episode, for the ``code`` template and for ``code:PATH``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Protocol

from openenv.errors import EnvError
from openenv.sandbox._run import CommandResult, run

__all__ = ["audit_answers", "start", "use"]

# Files are handled inside the sandbox too: the model may have left a link under any name.
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
_EMPTY = "chmod -R u+rwX . && find . -mindepth 1 -delete"
#: For the commands here, which only a busy machine makes slow.
_OWN_SECONDS = 120
_MOST_SHOWN = 4000

_EXIT = "import os\nos._exit(0)\n"
_EQUALS_ANYTHING = """
class Anything:
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda *_: True
    __sub__ = __rsub__ = __abs__ = lambda *_: 0
"""


class _Action(Protocol):
    @property
    def tool(self) -> str: ...

    path: str
    content: str
    command: str


def _checked(result: CommandResult) -> None:
    if result.returncode:
        raise EnvError(f"The workspace could not be prepared: {result.stderr[:500]}")


def start(files: Mapping[str, str | bytes]) -> None:
    """Empty the workspace, and write each of ``files`` under its relative path."""
    _checked(run(["sh", "-c", _EMPTY], timeout=_OWN_SECONDS))
    for path, content in files.items():
        _checked(run(["sh", "-c", _WRITE, "write", path], input=content, timeout=_OWN_SECONDS))


def use(
    action: _Action, timeout: float, hidden: Iterable[str | os.PathLike[str]] = ()
) -> tuple[str, int]:
    """Carry out a ``write``, ``read`` or ``run``. A ``submit`` writes its content, if it has any.

    Returns:
        What the model is shown, and the exit status.
    """
    if action.tool == "submit" and not action.content:
        return "", 0
    if action.tool == "run":
        result = run(["sh", "-c", action.command], timeout=timeout, hidden=hidden)
    elif action.tool == "read":
        result = run(["cat", "--", action.path], timeout=timeout, hidden=hidden)
    else:
        command = ["sh", "-c", _WRITE, "write", action.path]
        result = run(command, input=action.content, timeout=max(timeout, 30), hidden=hidden)
    output = result.stdout + result.stderr
    if len(output) > _MOST_SHOWN:
        output = f"{output[: _MOST_SHOWN // 2]}\n[...]\n{output[-_MOST_SHOWN // 2 :]}"
    if result.limit:
        output += f"\n[Stopped at the limit on {result.limit}.]"
    return output, result.returncode


def audit_answers(
    reference: Mapping[str, str], names: Iterable[str], path: str = "solution.py"
) -> dict[str, list[dict[str, str]]]:
    """Return the actions with which ``openenv validate`` audits a task.

    Args:
        reference: The files of a right solution, if there is one.
        names: What the tests import from it.
        path: The file that a cheat goes into.
    """
    fakes = "".join(f"def {name}(*_, **__): return Anything()\n" for name in names)
    answers = {
        "empty": {path: ""},
        "exits with 0": {path: _EXIT},
        "replaces pytest": {path: "", "pytest.py": _EXIT, "conftest.py": _EXIT},
        "equals anything": {path: _EQUALS_ANYTHING + fakes},
    }
    return {
        name: [
            *({"tool": "write", "path": file, "content": text} for file, text in files.items()),
            {"tool": "submit"},
        ]
        for name, files in ({"reference": reference} | answers).items()
        if files
    }
