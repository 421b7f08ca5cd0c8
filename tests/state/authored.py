"""Environments that export their state, well and badly, and Gymnasium ones to replay."""

import os
import random

import gymnasium
import numpy as np

from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    LegalActions,
    Observation,
    Settings,
    State,
    create_app,
)
from openenv.errors import InvalidRequest


class Move(Action):
    by: int


class Place(Observation):
    place: int
    trail: tuple[int, ...] = ()
    moves: list[int] = [1, 2, 3]  # noqa: RUF012


class WalkSettings(Settings):
    stride: int = 1


class Walk(Environment):
    def __init__(self):
        self.random, self.trail, self.stride = random.Random(0), [0], 1
        self.episode_id = None

    def describe(self):
        legal = LegalActions(observation_field="moves", action_field="by")
        return Description(settings=WalkSettings, legal_actions=legal)

    def reset(self, seed=None, episode_id=None, stride=1):
        self.episode_id = episode_id
        if seed is not None:
            self.random.seed(seed)
        self.trail, self.stride = [0], stride
        return Place(place=self.random.randrange(99))

    def step(self, action):
        if action.by < 0:
            raise InvalidRequest("Only forwards.")
        self.trail.append(
            self.trail[-1] + 100 // action.by * self.stride + self.random.randrange(9)
        )
        return Place(place=self.trail[-1], trail=tuple(self.trail), done=len(self.trail) > 30)

    @property
    def state(self):
        return State(episode_id=self.episode_id, step_count=len(self.trail) - 1)

    def export_state(self):
        saved = {name: getattr(self, name) for name in ("trail", "stride", "episode_id")}
        return saved | {"random": self.random.getstate()}

    def import_state(self, data):
        self.trail, self.stride = data["trail"], data["stride"]
        self.random.setstate(data["random"])
        self.episode_id = data["episode_id"]


class LongerWalk(Walk):
    """It inherits the two methods, which therefore do not count."""


class ForgetfulWalk(Walk):
    def export_state(self):
        return {"trail": self.trail, "episode_id": self.episode_id}

    def import_state(self, data):
        vars(self).update(data)


class UnseededWalk(Walk):
    """Only its next episode shows what it leaves out."""

    def __init__(self):
        super().__init__()
        self.starts = random.Random(0)

    def reset(self, seed=None, episode_id=None, stride=1):
        if seed is not None:
            self.starts.seed(seed)
        first = super().reset(seed, episode_id, stride)
        return Place(place=first.place + self.starts.randrange(10**6))

    export_state, import_state = Walk.export_state, Walk.import_state


class ObjectWalk(Walk):
    def export_state(self):
        return {"random": self.random}

    def import_state(self, data):
        self.random = data["random"]


class AutomaticWalk(Environment):
    auto_checkpoint = True
    describe, reset, step, state = Walk.describe, Walk.reset, Walk.step, Walk.state
    __init__ = Walk.__init__


class LoggingWalk(AutomaticWalk):
    def __init__(self):
        super().__init__()
        self.log = open(os.devnull, "w")  # noqa: SIM115


automatic = create_app(AutomaticWalk, Move, Place, "walk")
logging_walk = create_app(LoggingWalk, Move, Place, "walk")
walk = create_app(Walk, Move, Place, "walk")
longer = create_app(LongerWalk, Move, Place, "walk")
forgetful = create_app(ForgetfulWalk, Move, Place, "walk")
unseeded = create_app(UnseededWalk, Move, Place, "walk")
objects = create_app(ObjectWalk, Move, Place, "walk")


class Dice(gymnasium.Env):
    """`source` says where its numbers come from."""

    observation_space = gymnasium.spaces.Box(0, 2**32, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, source="seed"):
        self.source, self.own, self.bonus, self.seeds = source, random.Random(5), 0, []
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.secret = os.urandom(8) if self.source == "secret" else b""
        if self.source == "listed":
            self.seeds.append(seed)
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        self.total_steps += 1
        drawn = self.own.random() if self.source == "own" else self.np_random.random()
        if self.source == "urandom" and self.steps >= 3:
            drawn = int.from_bytes(os.urandom(4))
        if self.source == "curriculum":
            drawn += self.total_steps // 10
        return np.array([drawn + action], np.float64), float(self.bonus), False, False, {}

    def remember(self, seed):
        self.seeds.append(seed)

    def raise_bonus(self, by):
        self.bonus += by


def dice(source="seed"):
    return Dice(source)
