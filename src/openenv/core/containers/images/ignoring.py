"""Tells which of a project's files its ignore files, and so its author, keep to themselves."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import normpath

from openenv.core._util.text_files import read_text
from openenv.errors import InvalidRequest

_GITIGNORE = ".gitignore"


@dataclass(frozen=True)
class _Rule:
    """One line. pathspec is not used, as it keeps some files of folders that git ignores."""

    base: Path
    parts: tuple[str, ...]
    ignores: bool
    only_folders: bool = False

    def matches(self, path: Path) -> bool:
        names = path.relative_to(self.base).parts
        ends = {0}  # How many names the parts so far can stand for.
        for place, part in enumerate(self.parts, 1):
            if part != "**":
                ends = {n + 1 for n in ends if n < len(names) and fnmatchcase(names[n], part)}
            elif ends:  # At the end, it stands for at least one.
                ends = set(range(min(ends) + (place == len(self.parts)), len(names) + 1))
        return len(names) in ends and (not self.only_folders or _is_folder(path))


class DockerIgnored:
    """Says whether the ``.dockerignore`` in ``folder`` leaves a path out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules = [
            _Rule(folder, tuple(normpath(pattern.strip()).strip("/").split("/")), ignores)
            for pattern, ignores in _patterns(folder / ".dockerignore")
        ]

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


def _patterns(file: Path) -> list[tuple[str, bool]]:
    """Return each line as ``fnmatch`` writes it, and whether it ignores or brings back."""
    found = []
    for line in map(str.strip, read_text(file).splitlines() if file.is_file() else []):
        if line and not line.startswith("#"):
            if "[:" in line:
                raise InvalidRequest(f"In {file}, write the class in {line!r} as a range: [0-9].")
            pattern = line.removeprefix("!").replace("[^", "[!")
            pattern = re.sub(r"\\(.?)", lambda escaped: glob.escape(escaped[1] or " "), pattern)
            found.append((pattern, not line.startswith("!")))
    return found


def _git_rules(file: Path, base: Path) -> list[_Rule]:
    rules = []
    for pattern, ignores in _patterns(file):
        anywhere = () if "/" in pattern.rstrip("/") else ("**",)
        parts = (*anywhere, *pattern.strip("/").split("/"))
        rules.append(_Rule(base, parts, ignores, only_folders=pattern.endswith("/")))
    return rules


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
