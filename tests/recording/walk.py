"""A seeded random walk that echoes what it is sent, draws odd-sized pictures and can misbehave."""

import os
import random
import time
from typing import Any

import numpy as np

from openenv.core import EnvClient
from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    LegalActions,
    NDArray,
    Observation,
    Settings,
    State,
    create_app,
)
from openenv.errors import InvalidRequest

TARGET = "tests.recording.walk:app"


class WalkAction(Action):
    push: float
    echo: Any = None
    stunt: str | None = None


class WalkObservation(Observation):
    position: float
    trail: NDArray
    pushes: list[int] = [-1, 1]  # noqa: RUF012
    echo: Any = None


class WalkSettings(Settings):
    length: int | None = 5
    scale: float = 1.0


class Walk(Environment[WalkAction, WalkObservation, State]):
    def describe(self):
        legal = LegalActions(observation_field="pushes", action_field="push")
        return Description(settings=WalkSettings, legal_actions=legal, render_fps=25)

    def reset(self, seed=None, start: float = 0.0, **settings):
        self.random, self.settings = random.Random(seed), WalkSettings(**settings)
        self.position, self.steps = start, 0
        return self.observe()

    def step(self, action):
        if action.stunt == "refuse":
            raise InvalidRequest("not that way")
        self.position += action.push * self.settings.scale + self.random.random()
        self.steps += 1
        if action.stunt == "raise":
            raise ZeroDivisionError("after it moved")
        if action.stunt == "crash":
            os._exit(3)
        while action.stunt == "wait" and not os.path.exists(action.echo):
            time.sleep(0.01)
        metadata = {"time": time.time_ns()} if action.stunt == "clock" else {}
        return self.observe(reward=action.push, echo=action.echo, metadata=metadata)

    def observe(self, **fields):
        trail = np.full((2, 3), self.position, np.float32)
        done = self.steps == self.settings.length
        return WalkObservation(position=self.position, trail=trail, done=done, **fields)

    def render(self):
        picture = np.zeros((33, 45, 3), np.uint8)
        picture[:, : 5 * self.steps] = (250, 120, 10)
        return picture

    @property
    def state(self):
        return State(step_count=self.steps)


class WalkEnv(EnvClient[WalkAction, WalkObservation, State]):
    pass


app = create_app(Walk, WalkAction, WalkObservation, "walk")
