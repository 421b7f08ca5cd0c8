"""Turns a name as someone types it into a package's name and a prefix for its classes."""

from __future__ import annotations

import importlib.util
import keyword
import os
import re
import sys
from dataclasses import dataclass

from openenv.core.loading.targets import installed_folder
from openenv.errors import InvalidRequest

_LONGEST = 64
#: The scaffold's own modules, and words that YAML would not read as text.
_TAKEN = {"client", "models", "server", "tests", "yes", "no", "on", "off", "true", "false", "null"}


@dataclass(frozen=True)
class Names:
    """The names that follow from a new environment's package name."""

    package: str

    @property
    def prefix(self) -> str:
        """``grid_world_env`` has the classes ``GridWorldEnv``, ``GridWorldAction`` and so on."""
        return "".join(word.capitalize() for word in self.package.removesuffix("_env").split("_"))

    @property
    def distribution(self) -> str:
        """The name that pip knows it by."""
        return self.package.replace("_", "-")


def choose_names(typed: str) -> Names:
    """Accept ``my-env``, ``MyEnv`` and ``My Env`` as ``my_env``, or say what to type instead."""
    text = typed.strip().rstrip("/\\")
    if "/" in text or "\\" in text:
        raise InvalidRequest(f"{typed!r} is a path. Give a name, and the folder with --output-dir.")
    if not re.fullmatch(r"[\w .-]*[A-Za-z0-9][\w .-]*", text[: _LONGEST + 1], re.ASCII):
        raise InvalidRequest(
            f"{typed[:_LONGEST]!r} cannot name a package and an image. "
            "Use the letters a to z, digits and underscores, as in my_env."
        )
    if len(text) > _LONGEST:
        raise InvalidRequest(f"The name is too long. Use at most {_LONGEST} characters.")
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", text)
    package = "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))
    if package[0].isdigit():
        raise InvalidRequest(f"A package's name cannot start with a digit. Try game_{package}.")
    if keyword.iskeyword(package) or package in _TAKEN:
        raise InvalidRequest(f"{package!r} is a reserved word. Try {package}_env.")
    if _is_another_module(package):
        raise InvalidRequest(
            f"A package named {package!r} would hide the module of that name. Try {package}_env."
        )
    return Names(package)


def _is_another_module(name: str) -> bool:
    if name in sys.stdlib_module_names or os.path.isfile(f"{name}.py"):
        return True
    spec = importlib.util.find_spec(name)
    # A plain folder on the path has no origin, and another environment may be hidden on purpose.
    return spec is not None and spec.origin is not None and installed_folder(name) is None
