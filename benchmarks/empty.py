"""An environment that does nothing. The same file runs on OpenEnv's core and on ours."""

from __future__ import annotations

from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class EmptyAction(Action):
    value: int = 0


class EmptyObservation(Observation):
    value: int = 0


class EmptyEnvironment(Environment):
    def reset(self, seed: int | None = None, **options: Any) -> EmptyObservation:
        return EmptyObservation()

    def step(self, action: EmptyAction) -> EmptyObservation:
        return EmptyObservation(value=action.value, reward=0.0)

    @property
    def state(self) -> State:
        return State()


app = create_app(EmptyEnvironment, EmptyAction, EmptyObservation, env_name="empty")
