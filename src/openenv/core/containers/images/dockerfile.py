"""Tells what kind of Dockerfile a project has, and adapts one that was written for OpenEnv."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import openenv
from openenv.core.containers.images.project import ENV_IN_IMAGE, STAGING_FOLDER

INSTALLATION_IN_IMAGE = PurePosixPath("/opt/openenv")
PREPARE = f"python -m openenv.core.containers.images.prepare {ENV_IN_IMAGE}"
SLIM_BASE = "python:3.11-slim"
#: It has the compilers and the system libraries, such as GLib, that old benchmarks expect.
FULL_BASE = "python:3.11"

# What the Dockerfile of OpenEnv's scaffold does: get git and uv, sync the project, run uvicorn.
_ROUTINE_COMMAND = re.compile(
    r"""
    | sh | fi | !\ command\ -v\ uv\b.* | \[\ -f\ uv\.lock\ \]
    | apt-get\ (update|install)(\ (-\S+|git|curl))* | rm\ -rf\ /var/lib/apt/\S*
    | curl\ .*/uv/install\.sh | (mv|ln)\ .*/(uvx?|\.venv)
    | uv\ sync(\ --(frozen|no-install-project|no-editable))*
    """,
    re.VERBOSE,
)
_ROUTINE_ARGUMENT = {
    "COPY": r"(--from=\S+ \S+|\.) \S+",
    "ENV": r"(PYTHON)?PATH=\S+",
    "CMD": r".*\buvicorn server\.app:app --host \S+ --port \d+\W*",
    **dict.fromkeys(["ARG", "EXPOSE", "FROM", "HEALTHCHECK", "WORKDIR"], ".*"),
}


def standard() -> str:
    """Return the Dockerfile of a project that has none."""
    return (Path(openenv.__file__).parent / "cli/templates/Dockerfile").read_text(encoding="utf-8")


def preparing(own_python: bool) -> str:
    """Return the standard Dockerfile, with a step that loads the app and builds its own Python."""
    step = f"# Loading the app builds the benchmark's own Python, if it has one.\nRUN {PREPARE}\n"
    text = standard().replace("USER 1000\n", f"{step}USER 1000\n")
    return text.replace(SLIM_BASE, FULL_BASE) if own_python else text


def instructions(text: str) -> list[tuple[str, str]]:
    """Return each instruction's keyword and its argument on one line."""
    text = re.sub(r"(?m)^\s*(#.*)?\n", "", text + "\n")
    lines = [line.split() for line in re.sub(r"\\[ \t]*\n", " ", text).splitlines()]
    return [(words[0].upper(), " ".join(words[1:])) for words in lines if words]


def declared_arguments(text: str) -> set[str]:
    """Return the names of a Dockerfile's ``ARG`` instructions."""
    return {rest.partition("=")[0] for keyword, rest in instructions(text) if keyword == "ARG"}


def with_defaults(text: str, defaults: Mapping[str, str]) -> str:
    """Set the defaults of those arguments that it declares."""

    def declare(found: re.Match[str]) -> str:
        return f'ARG {found[1]}="{defaults[found[1]]}"'

    return re.sub(rf"(?m)^ARG ({'|'.join(defaults)})\b.*", declare, text)


def installs_runtime(text: str) -> bool:
    """Whether it was written for ``openenv build``, and takes the runtime from the context."""
    copied = [rest.split() for keyword, rest in instructions(text) if keyword in ("COPY", "ADD")]
    staged = any(word.strip('[",').startswith(STAGING_FOLDER) for one in copied for word in one)
    return staged or "RUNTIME_DIR" in declared_arguments(text)


def is_openenv_scaffold(text: str) -> bool:
    """Whether it starts from OpenEnv's base image and does nothing particular to its project."""
    steps = instructions(text)
    on_their_base = any("openenv-base" in rest for word, rest in steps if word in ("ARG", "FROM"))
    return on_their_base and all(_is_routine(*step) for step in steps)


def _is_routine(keyword: str, argument: str) -> bool:
    if keyword != "RUN":
        return bool(re.fullmatch(_ROUTINE_ARGUMENT.get(keyword, "(?!)"), argument))
    commands = re.split(r"&&|[;|]", re.sub(r"^--mount=type=cache\S* ", "", argument))
    bare = [re.sub(r"^(if|then|else) ", "", command.strip()) for command in commands]
    return all(map(_ROUTINE_COMMAND.fullmatch, bare))


def with_runtime(text: str) -> str:
    """Add the steps that put this runtime into the final image, in place of any other."""
    user = None
    for keyword, argument in instructions(text):
        if keyword in ("FROM", "USER"):
            user = argument if keyword == "USER" else None
    steps = [
        f"COPY {STAGING_FOLDER} {INSTALLATION_IN_IMAGE}",
        f'RUN "$(command -v python || command -v python3)" {INSTALLATION_IN_IMAGE}/reclaim.py',
        # At start, `uv run` would bring back what the lock file lists.
        "ENV UV_NO_SYNC=1 OPENENV_HOST=0.0.0.0",
    ]
    if user:
        steps = ["USER root", *steps, f"USER {user}"]
    return "\n".join([text, *steps, ""])
