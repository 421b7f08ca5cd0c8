"""An environment whose instances share a cache, and values that its import drew."""

import random

import gymnasium

__caches__ = ("SQUARES",)
SQUARES = {}
SALT, PRIZES = random.random(), [[random.random()] for _ in range(9)]


class Sharing(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.draw()
        return 0, {}

    def draw(self):
        self.number = int(self.np_random.integers(10**6))
        SQUARES[self.number] = self.number**2

    def step(self, action):
        reward = SQUARES[self.number] % 7 + SALT + PRIZES[self.number % 9][0]
        self.draw()
        return 0, reward, self.number % 5 == 0, False, {}
