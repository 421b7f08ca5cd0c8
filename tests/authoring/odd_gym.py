"""Gymnasium environments with every kind of space, and keys that make poor field names."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Sampler(gymnasium.Env):
    """Refuses an action outside its space, and observes random members of the other."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {"object": object, "count": np.int32(1)}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = np.float32(self.np_random.random())
        return self.observation_space.sample(), reward, np.False_, False, {1: np.array(["a"])}


def register(name, observation, action):
    arguments = {"observation_space": observation, "action_space": action}
    gymnasium.register(f"{name}-v0", Sampler, max_episode_steps=6, kwargs=arguments)


def goal():
    return spaces.Dict(position=spaces.Box(-np.arange(40.0), np.inf, dtype=np.float64))


register(
    "Nested",
    spaces.Dict(
        image=spaces.Box(0, 255, (2, 3, 3), np.uint8),
        goal=goal(),
        pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Text(5, charset="a\"'\\${é")]),
    ),
    spaces.Dict(
        move=spaces.Discrete(3, start=2),
        force=spaces.Box(-1, 1, (2,)),
        buttons=spaces.MultiBinary([2, 2]),
        dials=spaces.MultiDiscrete([2, 3]),
    ),
)
register(
    "Awkward",
    spaces.Dict({"done": spaces.Discrete(2), "class": goal(), 'a "b"\n': spaces.Box(0, 1, ())}),
    spaces.Dict(metadata=spaces.Tuple([goal(), spaces.Discrete(2)])),
)
register("Graph", spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2))
