"""An environment that reports the values which reached it, and sends any value on request."""

import collections
import dataclasses
import datetime
import enum
import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    Observation,
    Settings,
    State,
    create_app,
)

TARGET = "tests.values.mirror:app"
Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Cell:
    row: int


class Inner(BaseModel):
    value: Any = None


class Grid:
    """An array of a library that we have never heard of."""

    def __array__(self, dtype=None, copy=None):
        return np.array([[1, 2], [3, 4]], np.int16)


MADE = {
    "grid": Grid,
    "point": lambda: Point(1, 2),
    "enum": lambda: Colour.RED,
    "cells": lambda: [Cell(1)],
    "date": lambda: datetime.date(2020, 1, 2),
    "deque": lambda: collections.deque([1]),
    "object": object,
    "infinities": lambda: [math.inf, -math.inf, math.nan],
    "set": lambda: {8, 1, 16},
    "pair": lambda: (1, 2),
}


class MirrorAction(Action):
    value: Any = None
    make: str | None = None
    colour: Colour = Colour.RED


class MirrorObservation(Observation):
    seen: str = ""
    value: Any = None
    inner: Inner = Inner()
    colour: Colour = Colour.RED


class MirrorSettings(Settings):
    goal: Any = (0, 0)
    wall: Any = None


class MirrorEnvironment(Environment):
    def describe(self):
        return Description(settings=MirrorSettings)

    def reset(self, seed=None, start=None, **settings):
        self.goal = settings["goal"]
        return MirrorObservation(seen=repr([start, settings["goal"], settings["wall"]]))

    def step(self, action):
        value = MADE[action.make]() if action.make else action.value
        nested = value if action.make in (None, "grid", "infinities") else None
        return MirrorObservation(
            seen=repr(action.value),
            value=value,
            inner=Inner(value=nested),
            metadata={"value": nested},
            reward=float(repr(value) == repr(self.goal)),
        )

    @property
    def state(self):
        return State(goal=self.goal)


app = create_app(
    MirrorEnvironment, MirrorAction, MirrorObservation, "mirror", settings={"wall": (2, 3)}
)
