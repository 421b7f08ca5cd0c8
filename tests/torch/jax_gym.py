"""A Gymnasium environment that returns JAX arrays for everything, as its JAX tasks do."""

import gymnasium
import jax.numpy as jnp


class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = jnp.asarray(self.np_random.random(2), jnp.float32)
        return self.place, {}

    def step(self, action):
        self.place += action
        return self.place, self.place.sum(), self.place[0] > 2, False, {"place": self.place}


gymnasium.register("JaxDrift-v0", Drift)
