"""Fills in the templates and writes them, never over an existing file."""

from __future__ import annotations

import contextlib
import os
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import openenv
from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.errors import InvalidRequest
from openenv.scaffold.names import Names
from openenv.scaffold.source import LINE_LENGTH

_TEMPLATES = Path(openenv.__file__).parent / "cli" / "templates"
_SUFFIX = ".tmpl"
_GAME_EXAMPLE = """\
from {package} import {prefix}Action, {prefix}Env

with {prefix}Env.local().sync() as env:
    result = env.reset(seed=1)
    while not result.done:
        guess = result.observation.legal_guesses[0]
        result = env.step({prefix}Action(guess=guess))
    print(result.reward)"""
_CODE_EXAMPLE = """\
from {package} import {prefix}Action, {prefix}Env

with {prefix}Env.local().sync() as env:
    print(env.reset(task="add").observation.output)
    solution = "def add(a, b): return a + b"
    env.step({prefix}Action(tool="write", content=solution))
    print(env.step({prefix}Action(tool="submit")).reward)"""


@dataclass(frozen=True)
class Starter:
    """What one kind of scaffold adds to the templates in ``common``."""

    folder: str
    summary: str
    #: The README's example of the client.
    example: str
    dependencies: tuple[str, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict)
    dockerfile: str = field(default_factory=dockerfiles.standard)


def guessing_game(names: Names) -> Starter:
    """Return the default starter, a number-guessing game."""
    return Starter(
        folder="game",
        summary="Guess a number from hints. Replace this game with your own environment.",
        example=_GAME_EXAMPLE.format(package=names.package, prefix=names.prefix),
    )


def coding_benchmark(names: Names) -> Starter:
    """Return the starter in which a model writes code, and hidden tests score it."""
    return Starter(
        folder="code",
        summary=(
            "A coding benchmark. The model writes and runs code in a sandbox, which needs Linux.\n"
            "Put your own tasks and hidden tests in `server/tasks.py`."
        ),
        example=_CODE_EXAMPLE.format(package=names.package, prefix=names.prefix),
    )


def render(names: Names, starter: Starter) -> dict[str, str]:
    """Return the text of each file, by its path in the new folder."""
    values = {
        "package": names.package,
        "prefix": names.prefix,
        "distribution": names.distribution,
        "summary": starter.summary,
        "example": starter.example,
        "dependencies": "\n".join(f'    "{one}",' for one in (*starter.dependencies, "pydantic")),
        **starter.values,
    }
    files = {"Dockerfile": starter.dockerfile}
    for root in (_TEMPLATES / "common", _TEMPLATES / starter.folder):
        for template in sorted(root.rglob(f"*{_SUFFIX}")):
            path = template.relative_to(root).as_posix().removesuffix(_SUFFIX)
            text = string.Template(template.read_text(encoding="utf-8")).substitute(values)
            if path.endswith((".py", ".md")):
                text = "\n".join(map(_wrap, text.split("\n")))
            files[path.replace("NAME", names.package)] = text
    return files


def _wrap(line: str) -> str:
    """Break an import or a class's header that a long name overfilled, as ruff would."""
    if len(line) <= LINE_LENGTH:
        return line
    if found := re.fullmatch(r"(from \S+ import) (.+)", line):
        return f"{found[1]} (\n{_one_per_line(found[2], '    ')})"
    if found := re.fullmatch(r"(class \w+)\((\w+)\[(.+)\]\):", line):
        head, base, arguments = found.groups()
        for inner in (
            f"    {base}[{arguments}]",
            f"    {base}[\n        {arguments}\n    ]",
            f"    {base}[\n{_one_per_line(arguments, '        ')}    ]",
        ):
            if max(map(len, inner.splitlines())) <= LINE_LENGTH:
                return f"{head}(\n{inner}\n):"
    return line


def _one_per_line(items: str, indent: str) -> str:
    return "".join(f"{indent}{item},\n" for item in items.split(", "))


def write(files: Mapping[str, str], folder: Path) -> None:
    """Write all of the files or none. The folder may exist, and hold other files."""
    if clashes := [name for name in sorted(files) if os.path.lexists(folder / name)]:
        more = f" and {len(clashes) - 1} more of the scaffold's files" if clashes[1:] else ""
        raise InvalidRequest(
            f"{folder} already has {clashes[0]}{more}, so nothing was written. "
            "Choose another name or --output-dir."
        )
    made: list[Path] = []
    try:
        for name, text in files.items():
            path = folder / name
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    made.append(parent)
            with path.open("x", encoding="utf-8", newline="\n") as file:
                made.append(path)
                file.write(text)
    except BaseException as error:
        for path in reversed(made):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        if isinstance(error, OSError):
            problem = f"{error.filename or folder}: {error.strerror}"
            raise InvalidRequest(f"Cannot create {problem}. Nothing was written.") from error
        raise
