"""A user's own module, in old gym's interface. It needs only NumPy."""

from collections import namedtuple

import numpy as np

# As Crafter has them.
BoxSpace = namedtuple("BoxSpace", "low high shape dtype")
DiscreteSpace = namedtuple("DiscreteSpace", "n")


class Corridor:
    observation_space = BoxSpace(low=0, high=99, shape=(2,), dtype=np.int64)
    action_space = DiscreteSpace(n=2)

    def __init__(self, stride=1):
        self.stride, self.place = stride, 0

    def reset(self):
        self.place = 0
        return self._observe()

    def step(self, action):
        self.place += self.stride * int(action)
        return self._observe(), float(action), self.place >= 9, {}

    def _observe(self):
        return np.array([self.place, int(np.__version__.partition(".")[0])])
