"""An environment that declares no spaces, and shows the action that it was given."""

import enum
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from openenv.core.env_server import Action, Environment, NDArray, Observation, State, create_app


class Gear(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Controls(BaseModel):
    turn: Literal["left", "right", "none"] = "none"
    gear: Gear = Gear.LOW
    horn: bool = False
    lane: int = Field(default=1, gt=0, le=3)
    throttle: float = Field(default=0, ge=0, le=1)
    aim: Annotated[list[float], Field(min_length=2, max_length=2)] = [0, 0]
    dials: list[Annotated[int, Field(ge=1, le=4)]] = Field([1, 1], min_length=2, max_length=2)
    lights: list[bool] = Field([False] * 3, min_length=3, max_length=3)
    both: tuple[bool, float] = (False, 0)
    sign: str = Field(default="", max_length=5)


class Drive(Controls, Action):
    pass


class Dashboard(Observation):
    controls: Controls
    camera: NDArray
    odometer: int


class Car(Environment):
    state = State()

    def reset(self, seed=None):
        return self.step(Drive())

    def step(self, action):
        controls = Controls(**action.model_dump(exclude={"metadata"}))
        return Dashboard(controls=controls, camera=np.ones((2, 3), np.uint8), odometer=7)


app = create_app(Car, Drive, Dashboard)
