"""A PettingZoo game whose agents each see a ``Discrete`` in another type."""

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

SEEN = {"plain": 1, "scalar": np.int64(1), "array": np.array(1)}


class parallel_env(ParallelEnv):
    def __init__(self):
        self.metadata, self.possible_agents, self.space = {"name": "n"}, list(SEEN), Discrete(2)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = list(SEEN)
        return dict(SEEN), {agent: {} for agent in SEEN}
