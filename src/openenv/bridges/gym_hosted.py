"""Serves a ``gym:`` or ``dm_env:`` target that runs in its own Python."""

from __future__ import annotations

from typing import Any, cast

from openenv.bridges.gym_foreign import ForeignEnv, ForeignSource, RemoteAdapter
from openenv.bridges.gym_recipe import Env, Recipe
from openenv.bridges.gym_server import GymEnvironment
from openenv.bridges.hosting import HostedState


class HostedGymEnvironment(HostedState, GymEnvironment):
    """The wrappers and the time limit run here, and the benchmark in a child."""

    # Only a class that names these itself is taken to export all that it holds.
    export_state, import_state = HostedState.export_state, HostedState.import_state

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, recipe.settings_model())

    def queue_step(self, action: Any) -> None:
        """Say what the next ``step_into`` will be given, so that one message steps a group."""
        if self._running and self._hosted and not self._recipe.wrappers:  # One may change it.
            self._hosted.queue_step(action)

    def _adopt(self) -> None:
        super()._adopt()
        self._hosted = None if self._changes is None else _adapter_of(self._env)

    def _build(self, changes: dict[str, Any]) -> Env:
        cast(ForeignSource, self._recipe.source).owner = id(self)
        env = super()._build(changes)
        self._fill(_adapter_of(env))
        return env


def _adapter_of(env: Env) -> RemoteAdapter:
    return cast(RemoteAdapter, cast(ForeignEnv, env.unwrapped).adapter)
