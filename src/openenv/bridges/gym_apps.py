"""The apps behind ``gym:`` and ``dm_env:``, and behind the private server of ``openenv.make``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from openenv.bridges.gym_foreign import ForeignSource
from openenv.bridges.gym_handoff import unpack
from openenv.bridges.gym_hosted import HostedGymEnvironment
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_registry import find_source
from openenv.bridges.gym_server import GymAction, GymEnvironment, GymObservation
from openenv.core.env.bridge import EVERYTHING
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import OwnPython, Python, Requires, split_python, with_python
from openenv.errors import InvalidRequest

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_gym_app(env_id: str, own: OwnPython | None = None) -> FastAPI:
    """Return an app that serves ``ID``, ``module:ID`` or ``module:function``."""
    recipe = Recipe(ForeignSource(env_id, own) if own else find_source(env_id))
    # A server with defaults tries a session as it starts, which refuses a bad space early.
    defaults = {"options": None} if own else {"max_episode_steps": recipe.max_episode_steps}
    return _create_app(recipe, defaults)


def gym_environment(
    target: str,
    *,
    python: Python = None,
    requires: Requires = None,
    wrappers: Sequence[Callable[[Any], Any]] = (),
    arguments: Mapping[str, Any] | None = None,
) -> Callable[[], GymEnvironment]:
    """Return a factory for ``create_app``, whose environments play a benchmark.

    Args:
        target: One that begins with ``gym:`` or ``dm_env:``.
        python: As for ``openenv.make``.
        requires: As for ``openenv.make``.
        wrappers: As for ``openenv.make``.
        arguments: For the benchmark's constructor, in place of its own defaults.

    Raises:
        InvalidRequest: There is no such benchmark, or its packages cannot be installed.
    """
    bare, own = split_python(with_python(target, python, requires))
    prefix, _, env_id = bare.partition(":")
    if prefix not in ("gym", "dm_env"):
        raise InvalidRequest(f"The target must begin with gym: or dm_env:, unlike {target!r}.")
    if own:
        interpreter_of(own)  # Now, so that no session has to wait for the build.
    source = ForeignSource(env_id, own) if own else find_source(env_id)
    return _factory(Recipe(source, arguments or {}, wrappers))


def create_private_app(piped: bytes) -> FastAPI:
    """Return an app that serves what its parent process sent, to that process alone."""
    recipe, token = unpack(piped)
    app = _create_app(recipe, None)
    runtime = app.state.openenv
    runtime.authored = {**runtime.authored, "token": token, "expose": [EVERYTHING]}
    return app


def _create_app(recipe: Recipe, defaults: Mapping[str, Any] | None) -> FastAPI:
    return create_web_interface_app(
        _factory(recipe), GymAction, GymObservation, env_name=recipe.name, settings=defaults
    )


def _factory(recipe: Recipe) -> Callable[[], GymEnvironment]:
    if isinstance(recipe.source, ForeignSource) and recipe.source.own:
        return functools.partial(HostedGymEnvironment, recipe)
    return functools.partial(GymEnvironment, recipe, recipe.settings_model())
