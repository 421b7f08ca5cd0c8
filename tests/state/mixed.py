"""Gymnasium environments that keep their state in awkward places."""

import logging
import os
from pathlib import Path

import gymnasium
import numpy as np

from tests.state.places import Mix


class Mixed(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(12), gymnasium.spaces.Discrete(5)

    def __init__(self, recipe=0, native=False):
        self.mix, self.logger = Mix(recipe, native), logging.getLogger("mixed")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(3, 12))
        return self.left, {}

    def step(self, action):
        self.left -= 1
        return self.left, self.mix.play(int(action), not self.left), not self.left, False, {}


class Six(gymnasium.Env):
    """Six steps an episode, whose rewards come from `kind`."""

    observation_space, action_space = gymnasium.spaces.Discrete(7), gymnasium.spaces.Discrete(2)

    def __init__(self, kind="plain", counter=None):
        self.kind, self.counter, self.action_space = kind, counter, gymnasium.spaces.Discrete(2)
        self.log = open(os.devnull, "w") if kind == "file" else None  # noqa: SIM115

    def pid(self):
        return os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        if seed is not None:
            self.action_space.seed(seed)
            if self.kind == "global":
                np.random.seed(seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.counter:
            with Path(self.counter).open("a") as file:
                file.write("step\n")
        drawn = np.random.rand() if self.kind == "global" and self.steps == 6 else 0
        return self.steps, drawn + float(self.action_space.sample()), self.steps == 6, False, {}
