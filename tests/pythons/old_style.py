"""Environments in older interfaces, which need only NumPy. They run in either Python."""

import collections
import os
import signal
import sys

import numpy as np

BoxSpace = collections.namedtuple("BoxSpace", "low high shape dtype")
DiscreteSpace = collections.namedtuple("DiscreteSpace", "n")
RAISES, CRASHES = 2, 3


class Walk:
    """It has four values to a step, and writes each observation over the last."""

    observation_space = BoxSpace(-np.inf, np.inf, (2,), np.float64)
    action_space = DiscreteSpace(4)
    metadata = {"render.modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, length=20, stride=1):
        self.length, self.stride, self.steps = length, stride, 0
        self.place, self.generator = np.zeros(2), np.random.RandomState()

    def seed(self, seed=None):
        self.generator.seed(seed)

    def reset(self):
        self.place[:], self.steps = (0, self.generator.rand()), 0
        return self.place

    def step(self, action):
        print("noise")
        os.write(1, b"\0\xff")
        if action == RAISES:
            raise ZeroDivisionError("no such move")
        if action == CRASHES:
            os.kill(os.getpid(), signal.SIGSEGV)
        self.steps += 1
        self.place[:] = self.place[0] + action * self.stride, self.generator.rand()
        done = self.steps >= self.length
        return self.place, 1.0, done, {"TimeLimit.truncated": bool(done and not action)}

    def render(self, mode="human"):
        return np.full((8, 8, 3), self.steps, np.uint8) if mode == "rgb_array" else None

    def process(self):
        return os.getpid(), sys.version_info[1], sys.stdin.read()


class Calm(Walk):
    action_space = DiscreteSpace(2)


class Unseeded(Calm):
    seed = None


class Careless(Calm):
    """As in gym-sokoban, `seed` leaves out the generator that lays out the level."""

    def reset(self):
        return super().reset() + np.random.rand()


class Wordy(Calm):
    """As in gym-minigrid, its observation has more than its space lists."""

    observation_space = {"seen": {"place": Walk.observation_space}}  # noqa: RUF012

    def reset(self):
        return {"seen": {"place": super().reset(), "facing": 2}, "mission": "go"}

    def step(self, action):
        place, *rest = super().step(action)
        return ({"seen": {"place": place}, "mission": "stop"}, *rest)


class Listing(Calm):
    """As in RWARE, its ending is a list."""

    ending = None

    def step(self, action):
        return (*super().step(action)[:2], self.ending, {})


def named(name=None):
    with open(os.environ["BUILT_WITH"], "a") as log:
        print(name, file=log)
    return Calm(length=len(name))
