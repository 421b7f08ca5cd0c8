"""Environments for the tests of a vector's groups."""

import dataclasses
import functools
import os
import time

import gymnasium
import numpy as np

from openenv.core import spaces
from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    NDArray,
    Observation,
    Spaces,
    State,
    create_app,
)
from openenv.sandbox import workspace
from tests.adapters.zoo import Clock

ADD, END, NAP, HANG = range(4)
SPACES = Spaces(
    observation=spaces.Box(shape=(1,), dtype="int64"),
    observation_field="total",
    action=spaces.Discrete(n=4),
    action_field="move",
)


class TallyAction(Action):
    move: int


class TallyObservation(Observation):
    total: NDArray


class Tally(Environment):
    """Counts its steps, and says which of its methods was called."""

    state = State()

    def describe(self):
        return Description(spaces=SPACES)

    def reset(self, seed=None):
        self.total = 0
        info = {"pid": os.getpid(), "workspace": str(workspace()), "by": "reset"}
        seeded = {} if seed is None else {"seed": seed}
        return TallyObservation(total=np.array([0]), metadata=info | seeded)

    def step(self, action):
        self.total += 1
        return TallyObservation(total=np.array([self.total]), metadata={"by": "step"})

    def step_into(self, action, out):
        time.sleep({NAP: 1, HANG: 60}.get(action, 0))
        out[0] = self.total = self.total + 1
        return 1.0, action == END, False, {"by": "step_into"}

    def reset_into(self, out):
        out[0] = self.total = 0
        return {"by": "reset_into"}


class SeededTally(Tally):
    def reset_into(self, out, seed=None):
        return super().reset_into(out) | {"seed": seed}


class Ragged(gymnasium.Env):
    """Its info has other keys from step to step, and from member to member."""

    observation_space = gymnasium.spaces.Dict(
        place=gymnasium.spaces.Box(-9, 9, (2,), np.float32), room=gymnasium.spaces.Discrete(3)
    )
    action_space = gymnasium.spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"place": self.place, "room": 0}, {"count": 0, "fresh": True}

    def step(self, action):
        draw = self.np_random.random()
        self.place = self.place + np.float32(action) / 10
        info = {"count": int(draw * 100), "small": np.float16(draw), "byte": np.uint8(draw * 9)}
        if draw < 0.3:
            info |= {"note": "low", "flag": np.bool_(True), "pair": (1, 2), "at": self.place}
        if draw > 0.8:
            info = {"rare": draw, "nested": {"deep": np.int32(3)}} if draw > 0.9 else {}
        return {"place": self.place, "room": action[1]}, np.float32(draw), draw < 0.1, False, info


class Maze(gymnasium.Env):
    """Like MiniGrid, it shows a picture, a heading that NumPy drew, and its mission as text."""

    observation_space = gymnasium.spaces.Dict(
        image=gymnasium.spaces.Box(0, 255, (3, 3), np.uint8),
        heading=gymnasium.spaces.Discrete(4),
        floor=gymnasium.spaces.Discrete(2),
        mission=gymnasium.spaces.Text(9),
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        heading, image = self.np_random.integers(4), self.np_random.integers(9, size=(3, 3))
        seen = {"image": image.astype(np.uint8), "heading": heading, "floor": int(action)}
        return seen | {"mission": f"key{heading}"}, 0.5, False, False, {}


@dataclasses.dataclass
class Place:
    room: int


class Rooms(gymnasium.Env):
    """Its observation is no dict until it has travelled."""

    observation_space = gymnasium.spaces.Dict(room=gymnasium.spaces.Discrete(3))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return Place(0), {}

    def step(self, action):
        return Place(action), 0.0, False, False, {}


def sync_batch(source, mode, /, num_envs=1):
    make = source if callable(source) else functools.partial(gymnasium.make, source)
    return gymnasium.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


gymnasium.register("Maze-v0", Maze, max_episode_steps=50)
gymnasium.register("Ragged-v0", Ragged, max_episode_steps=7)
for mode in gymnasium.vector.AutoresetMode:
    batch = functools.partial(sync_batch, "Ragged-v0", mode)
    gymnasium.register(f"Ragged{mode.value}-v0", vector_entry_point=batch)
gymnasium.register("Clocks-v0", vector_entry_point=functools.partial(sync_batch, Clock, "NextStep"))
app = create_app(Tally, TallyAction, TallyObservation)
seeded_app = create_app(SeededTally, TallyAction, TallyObservation)
