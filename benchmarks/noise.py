"""An environment whose observation is incompressible noise of a chosen size."""

from __future__ import annotations

import os

import numpy as np

from openenv.core.env_server import Action, Environment, NDArray, Observation, create_app


class Noise(Observation):
    data: NDArray
    pid: int


class NoiseEnvironment(Environment):
    def reset(self, size: int = 1) -> Noise:
        self._data = np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)
        return self.step(Action())

    def step(self, action: Action) -> Noise:
        return Noise(data=self._data, pid=os.getpid())


app = create_app(NoiseEnvironment, Action, Noise)
