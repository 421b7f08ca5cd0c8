"""Tells which of a project's files its ignore files, and so its author, keep to themselves."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from posixpath import normpath
from typing import TYPE_CHECKING

from openenv.core._util.text_files import read_text

if TYPE_CHECKING:
    from gitmatch import Pattern

_GITIGNORE = ".gitignore"


@dataclass(frozen=True)
class _Rule:
    """One line of an ignore file, which speaks of the paths below ``base``."""

    base: Path
    pattern: Pattern[str]

    @property
    def ignores(self) -> bool:
        return not self.pattern.negative

    def matches(self, path: Path) -> bool:
        return self.pattern.match(path.relative_to(self.base).as_posix(), _is_folder(path))


class DockerIgnored:
    """Says whether the ``.dockerignore`` in ``folder`` leaves a path out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        lines = [line for line in _lines(folder / ".dockerignore") if not line.startswith("#")]
        self._rules = _rules([_as_git_writes_it(line) for line in lines if line.strip()], folder)

    def __call__(self, path: Path) -> bool:
        with_parents = [one for one in (path, *path.parents) if self._folder in one.parents]
        for rule in reversed(self._rules):
            if any(map(rule.matches, with_parents)):
                return rule.ignores
            if not rule.ignores and _is_folder(path):
                return False  # That line may bring back a part of it.
        return False


class GitIgnored:
    """Says whether git leaves out a path below ``folder``, given that it keeps its parent."""

    def __init__(self, folder: Path) -> None:
        self._rules = {folder: _outer_rules(folder) + _git_rules(folder / _GITIGNORE, folder)}

    def __call__(self, path: Path) -> bool:
        return _last_says(self._rules_in(path.parent), path)

    def _rules_in(self, folder: Path) -> list[_Rule]:
        if folder not in self._rules:
            own = _git_rules(folder / _GITIGNORE, folder)
            self._rules[folder] = self._rules_in(folder.parent) + own
        return self._rules[folder]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _last_says(rules: list[_Rule], path: Path) -> bool:
    applying = (rule for rule in reversed(rules) if rule.base in path.parents)
    return next((rule.ignores for rule in applying if rule.matches(path)), False)


def _lines(file: Path) -> list[str]:
    return read_text(file).split("\n") if file.is_file() else []


def _rules(lines: list[str], base: Path) -> list[_Rule]:
    if not lines:
        return []
    import gitmatch  # pathspec lacks classes such as [:digit:], and docker-py ignores case.

    # It takes a leading /**/ for an absolute path. To git, that is the same as **/.
    compiled = gitmatch.compile(re.sub(r"^(!?)/(?=\*\*/.)", r"\1", line) for line in lines)
    return [_Rule(base, pattern) for pattern in compiled.patterns]


def _as_git_writes_it(line: str) -> str:
    """Docker starts at the top, takes ``[!`` literally, and reads ``**.log`` as a suffix."""
    line = line.strip()
    pattern = normpath(line.removeprefix("!").strip()).strip("/").replace("[!", r"[\!")
    pattern = re.sub(r"^\*\*(?=[^/*])", "**/*", pattern)
    return f"{'!' * line.startswith('!')}/{pattern}"


def _git_rules(file: Path, base: Path) -> list[_Rule]:
    # Git would take an indent for a part of the name, and publish what its author meant to keep.
    return _rules([line.lstrip() for line in _lines(file)], base)


def _outer_rules(folder: Path) -> list[_Rule]:
    """Return the rules of the user, and of the repository that ``folder`` is in."""
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    rules = _git_rules(_users_file(folder), top) + _git_rules(top / ".git/info/exclude", top)
    for parent in reversed(folder.parents):
        rules += _git_rules(parent / _GITIGNORE, parent) if parent.is_relative_to(top) else []
    # The folder was asked for by name, so a rule that drops it whole, as a venv's does, is void.
    return [
        rule
        for rule in rules
        if not any(_last_says([rule], one) for one in (folder, *folder.parents))
    ]


def _users_file(folder: Path) -> Path:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    if not (git := shutil.which("git")):
        return default
    ask = [git, "config", "--path", "core.excludesFile"]
    named = subprocess.run(ask, cwd=folder, capture_output=True).stdout.strip()
    return Path(os.fsdecode(named) or default)
