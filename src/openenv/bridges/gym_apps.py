"""The apps behind ``gym:`` and ``dm_env:``, and behind the private server of ``openenv.make``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from openenv.bridges.gym_foreign import ForeignSource
from openenv.bridges.gym_handoff import unpack
from openenv.bridges.gym_hosted import HostedGymEnvironment
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_registry import find_source
from openenv.bridges.gym_server import GymAction, GymEnvironment, GymObservation
from openenv.core.env.bridge import EVERYTHING
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.core.loading.own_python import OwnPython

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_gym_app(env_id: str, own: OwnPython | None = None) -> FastAPI:
    """Return an app that serves ``ID``, ``module:ID`` or ``module:function``."""
    recipe = Recipe(ForeignSource(env_id, own) if own else find_source(env_id))
    # A server with defaults tries a session as it starts, which refuses a bad space early.
    defaults = {"options": None} if own else {"max_episode_steps": recipe.max_episode_steps}
    return _create_app(recipe, defaults)


def create_private_app(piped: bytes) -> FastAPI:
    """Return an app that serves what its parent process sent, to that process alone."""
    recipe, token = unpack(piped)
    app = _create_app(recipe, None)
    runtime = app.state.openenv
    runtime.authored = {**runtime.authored, "token": token, "expose": [EVERYTHING]}
    return app


def _create_app(recipe: Recipe, defaults: Mapping[str, Any] | None) -> FastAPI:
    factory: Callable[[], GymEnvironment]
    if isinstance(recipe.source, ForeignSource) and recipe.source.own:
        factory = functools.partial(HostedGymEnvironment, recipe)
    else:
        factory = functools.partial(GymEnvironment, recipe, recipe.settings_model())
    return create_web_interface_app(
        factory, GymAction, GymObservation, env_name=recipe.name, settings=defaults
    )
