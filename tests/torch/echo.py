"""An environment that shows its last action, in spaces that TorchRL lacks."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    action_space = spaces.Dict(
        pick=spaces.Discrete(3, start=-1),
        many=spaces.MultiDiscrete([2, 5], start=[4, 0]),
        pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1, 1, ())]),
    )
    observation_space = spaces.Dict(
        last=action_space, depth=spaces.Box(0, 60000, (2,), np.uint16), word=spaces.Text(9)
    )

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.step(self.action_space.sample())[0], {"name": "echo"}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        seen = {"last": action, "depth": np.full(2, 50000, np.uint16), "word": f"w{self.steps}"}
        return seen, 0.0, action["pick"] == 1 and self.steps > 2, False, {"steps": self.steps}
