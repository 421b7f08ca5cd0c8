"""How a target names the Python that its benchmark runs in.

It is part of the text, as in ``gym:crafter:Env?python=3.10&with=crafter``, so that it reaches a
server by any route that a target takes.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar
from urllib.parse import parse_qsl, quote, urlencode

from openenv.core._util.text_files import read_text
from openenv.errors import InvalidRequest

Python: TypeAlias = str | os.PathLike[str] | None
Requires: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
T = TypeVar("T")

#: The kinds of target whose library can run in another Python.
HOSTED = ("gym", "dm_env", "pettingzoo", "textarena", "reasoning-gym")
VERSION = re.compile(r"(\d+)\.(\d+)(\.\d+)?")
OLDEST = (3, 8)
_QUERY = re.compile(r"\?(?=(?:python|with)=)")
#: A line of a requirements file that names something on this machine, after its option.
_LOCAL = re.compile(r"(?:(-[rcef]|--requirement|--constraint|--editable|--find-links)[ =]*)?(.+)")
_EXTRAS = re.compile(r"(.*?)(\[[\w,. -]*\])?")


class OwnPython(NamedTuple):
    """A version or a path, and the lines of a requirements file."""

    python: str | None
    requires: tuple[str, ...]

    def flags(self) -> str:
        """Return the same as a command's flags."""
        words = ["--python", self.python] if self.python else []
        return shlex.join([*words, *(word for one in self.requires for word in ("--with", one))])


def split_python(target: str) -> tuple[str, OwnPython | None]:
    """Return a target without its Python, and that Python if it names one."""
    bare, *query = _QUERY.split(target, maxsplit=1)
    if not query or bare.partition(":")[0] not in HOSTED:
        return target, None
    pairs = parse_qsl(query[0])
    return bare, OwnPython(dict(pairs).get("python"), tuple(v for k, v in pairs if k == "with"))


def with_python(target: T, python: Python = None, requires: Requires = None) -> T | str:
    """Return the target that runs ``target`` in that Python, or with those packages.

    Raises:
        InvalidRequest: They are malformed, or this kind of target cannot have them.
    """
    if python is None and not requires:
        return target
    name = target if isinstance(target, str) else ""
    if name.partition(":")[0] not in HOSTED or split_python(name)[1]:
        kinds = ", ".join(f"{one}:" for one in HOSTED)
        raise InvalidRequest(
            f"python and requires (--python, --with) go with one target of these kinds: {kinds}. "
            "Name a function as gym:MODULE:FUNCTION. A project gets its own packages from "
            "UVProvider, and a running server already has its own."
        )
    items = [requires] if isinstance(requires, str | os.PathLike) else list(requires or ())
    if not all(isinstance(one, str | os.PathLike) for one in items):
        raise InvalidRequest("requires must be a list of packages, or a requirements file's path.")
    lines = [line for one in items for line in _lines(os.fspath(one), Path.cwd(), ())]
    checked = None if python is None else _checked(python, bool(lines))
    return join_python(name, OwnPython(checked, tuple(lines or ([] if checked else ["numpy"]))))


def join_python(bare: str, own: OwnPython) -> str:
    """Undo ``split_python``."""
    pairs = [("python", own.python)] if own.python else []
    pairs += [("with", line) for line in own.requires]
    return f"{bare}?{urlencode(pairs, safe='=<>!~,[]@', quote_via=quote)}"


def _checked(python: object, installs: bool) -> str:
    if not isinstance(python, str | os.PathLike):  # As a number, 3.10 would be 3.1.
        raise InvalidRequest(f'python must be text, such as "3.10", or a path, not {python!r}.')
    text = str(os.fspath(python)).strip()
    if found := VERSION.fullmatch(text.removeprefix("python")):
        if (int(found[1]), int(found[2])) < OLDEST:
            raise InvalidRequest(f"A benchmark needs Python 3.8 or later, not {found[0]}.")
        return found[0]
    if not text or not (installs or "/" in text or os.path.exists(text)):
        raise InvalidRequest(
            f'python must be a version, such as "3.10", or the path of an interpreter or of an '
            f"environment's folder, not {text!r}."
        )
    if installs:
        raise InvalidRequest(
            f"{text} is used as it is, so nothing is installed there. With requires (--with), "
            'give python as a version, such as "3.10".'
        )
    return os.path.abspath(os.path.expanduser(text))  # Resolving a link would leave the venv.


def _lines(item: str, folder: Path, within: tuple[Path, ...]) -> list[str]:
    """Return an item as lines that mean the same in any folder, with its files read."""
    item = re.sub(r"(^|\s)#.*", "", item).strip()
    if not (found := _LOCAL.fullmatch(item)):
        return [line for one in item.splitlines() for line in _lines(one, folder, within)]
    option, name = found[1] or "", found[2]
    named, extras = _EXTRAS.fullmatch(name).groups("")  # type: ignore[union-attr]
    path = Path(os.path.abspath(folder / os.path.expanduser(named)))
    if "://" in name or name.startswith("-") or "@" in name.partition("/")[0]:
        return [item]
    is_archive = named.endswith((".whl", ".zip", ".tar.gz"))
    is_list = option in ("-r", "--requirement") or named.endswith((".txt", ".in"))
    if not (option or is_list or is_archive or "/" in named or named.startswith(".")):
        return [item]
    if not os.path.exists(path):
        raise InvalidRequest(f"The requirement {name!r} names {path}, which does not exist.")
    if option in ("-c", "--constraint", "-f", "--find-links"):
        return [f"{option} {path}"]
    if path.is_dir():  # Editable, since a cached copy would hide each later change.
        return [f"-e {path.as_uri()}{extras}"]
    if is_archive:
        return [f"{path}{extras}"]
    if path in within:
        raise InvalidRequest(f"{path} includes itself.")
    text = read_text(path).replace("\\\n", " ")
    return [line for one in text.split("\n") for line in _lines(one, path.parent, (*within, path))]


def version_warnings(saved: object, now: Mapping[str, str]) -> list[str]:
    """Return a warning if a checkpoint or a recording was made with other versions than these."""
    then = saved if isinstance(saved, Mapping) else {}
    changed = [
        f"{name} {str(then[name])[:40]} (now {now[name]})"
        for name in now
        if then.get(name, now[name]) != now[name]
    ]
    return [f"This was saved with other versions: {', '.join(changed)}."] if changed else []
