"""Finds a PettingZoo environment by its module or its id, and reads its arguments."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from openenv._hints import unknown_name
from openenv.bridges.pettingzoo_import import pettingzoo
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest, Unsupported

_FAMILIES = ("atari", "butterfly", "classic", "sisl")


class Makers(NamedTuple):
    """The functions that make a game in each of PettingZoo's forms. One may be missing."""

    aec: Callable[..., Any] | None
    parallel: Callable[..., Any] | None


def find_game(name: str) -> Makers:
    """Import a module that has ``env`` or ``parallel_env``, or an id in PettingZoo's registry.

    Raises:
        InvalidRequest: There is no such game.
        Unsupported: The game needs a library that is missing.
    """
    with warnings.catch_warnings():
        # PettingZoo 1.28 deprecates the modules, by which everyone still names its games.
        warnings.simplefilter("ignore", DeprecationWarning)
        return _registered(name) if "/" in name or "-" in name else _in_module(name)


def _registered(name: str) -> Makers:
    registries = [getattr(pettingzoo, f"{form}_registry", {}) for form in Makers._fields]
    specs = [registry.get(name) for registry in registries]
    if not any(specs):
        raise InvalidRequest(unknown_name("PettingZoo id", name, set().union(*registries)))
    for spec in filter(None, specs):
        if isinstance(spec.entry_point, str):
            _import(spec.entry_point.partition(":")[0])  # Once, for every session.
    return Makers(
        *(
            spec and functools.partial(pettingzoo.make, form, spec)
            for form, spec in zip(Makers._fields, specs, strict=True)
        )
    )


def _in_module(name: str) -> Makers:
    if not all(part.isidentifier() for part in name.split(".")):
        raise _unknown(name)
    module = _import(name)
    makers = Makers(getattr(module, "env", None), getattr(module, "parallel_env", None))
    if not any(map(callable, makers)):
        raise InvalidRequest(
            f"The module {name} has no function env or parallel_env. Name one that has, such as "
            "pettingzoo.classic.connect_four_v3."
        )
    return makers


def _import(name: str) -> Any:
    try:
        import_object(f"{name}:__name__")
    except InvalidRequest as error:
        cause = error.__cause__
        if not isinstance(cause, ModuleNotFoundError) or not cause.name:
            raise
        if f"{name}.".startswith(f"{cause.name}."):
            raise _unknown(name) from None
        raise missing_library(name, cause) from None
    return importlib.import_module(name)


def missing_library(name: str, error: ImportError) -> Unsupported:
    """Return the error for a game whose import, or whose constructor's, has failed."""
    family = family_of(name)
    fix = f"Run pip install 'pettingzoo[{family}]'." if family else "Install it."
    return Unsupported(f"{name} lacks a library: {str(error).rstrip('.')}. {fix}")


def family_of(name: str) -> str | None:
    """Return the extra of PettingZoo that one of its own games needs, by its module or id."""
    first = name.removeprefix("pettingzoo.").replace("/", ".").partition(".")[0]
    return first if first in _FAMILIES and name.startswith(("pettingzoo.", f"{first}/")) else None


def _unknown(name: str) -> InvalidRequest:
    modules = {
        found.name: f"pettingzoo.{family}.{found.name}"
        for family in _FAMILIES
        for found in pkgutil.iter_modules([f"{pettingzoo.__path__[0]}/{family}"])
        if "_v" in found.name and not found.ispkg
    }
    last = name.rpartition(".")[2]
    if same := [path for one, path in modules.items() if one.startswith(last.partition("_v")[0])]:
        return InvalidRequest(f"There is no module {name[:80]!r}. Did you mean {same[0]!r}?")
    hint = unknown_name("PettingZoo module", name, modules.values())
    return InvalidRequest(f"{hint} If it is another package's, install that.")
