"""Lets a package export names without importing the modules behind them."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from openenv._openenv_paths import no_such_name


def lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``, which import each name on first use.

    Assign them in the ``else`` of ``if TYPE_CHECKING``, which imports the same names. A type
    checker that sees a module's ``__getattr__`` accepts every misspelt name.

    Args:
        package: The package's ``__name__``.
        modules: For each name, the module that defines it.
    """

    def load(name: str) -> Any:
        if name not in modules:
            raise no_such_name(package, name)
        value = getattr(importlib.import_module(modules[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    def names() -> list[str]:
        return sorted({*vars(sys.modules[package]), *modules})

    return load, names
