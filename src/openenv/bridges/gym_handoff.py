"""A recipe on its way from a program to the private server that the program starts.

It is a pickle, so it travels only on the standard input that the server inherits, and is never
read from a socket or a file.
"""

from __future__ import annotations

import dataclasses
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from openenv.bridges.gym_foreign import ForeignSource
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_registry import creator_of, find_source, missing_library, registered_spec
from openenv.core.loading.own_python import OwnPython
from openenv.errors import InvalidRequest


def pack(
    source: str | Callable[..., Any],
    arguments: Mapping[str, Any],
    wrappers: Sequence[Callable[..., Any]],
    token: str,
    own: OwnPython | None = None,
) -> bytes:
    """Return what a private server needs to build an id's or a function's environment.

    Raises:
        InvalidRequest: Something in it cannot be sent to another process.
    """
    try:
        found = source
        if isinstance(source, str):
            found = ForeignSource(source, own) if own else _as_registered_here(source)
        recipe = cloudpickle.dumps((found, dict(arguments), tuple(wrappers)))
    except Exception as error:
        raise InvalidRequest(
            f"The environment, an argument or a wrapper cannot be sent to the server: {error}. "
            "Create that object inside a function, and pass the function as the target."
        ) from error
    return pickle.dumps((sys.path, token, recipe))


def unpack(piped: bytes) -> tuple[Recipe, str]:
    """Return the recipe that ``pack`` was given, and the token.

    Raises:
        InvalidRequest: The id is unknown.
        Unsupported: A module that the recipe needs cannot be imported.
    """
    path, token, recipe = pickle.loads(piped)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    try:
        source, arguments, wrappers = pickle.loads(recipe)
        if isinstance(source, gymnasium.envs.registration.EnvSpec):
            creator_of(source)
    except (ImportError, gymnasium.error.Error) as error:
        raise missing_library("the environment", error) from None
    source = find_source(source) if isinstance(source, str) else source
    return Recipe(source, arguments, wrappers), token


def _as_registered_here(env_id: str) -> Any:
    """Return this program's own spec for an id, or else the id, for the server to look up."""
    try:
        spec = registered_spec(env_id)
    except gymnasium.error.Error:
        return env_id
    entry_point = spec.entry_point
    # A script's or a notebook's own class cannot be imported by its name anywhere else.
    if isinstance(entry_point, str) and entry_point.partition(":")[0] in sys.modules:
        return dataclasses.replace(spec, entry_point=creator_of(spec))
    return spec
