"""Gymnasium environments for the adapters' tests. Serve one as gym:tests.adapters.zoo:ID."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

PREFIX = "gym:tests.adapters.zoo:"


def every_space():
    return spaces.Dict(
        [
            ("text", spaces.Text(6, min_length=0, charset='zé"a')),
            ("open", spaces.Box(-np.inf, np.inf, (2, 2), np.float64)),
            ("half", spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, 0.1]))),
            ("small", spaces.Box(-1, 1, (), np.float16)),
            ("pixels", spaces.Box(0, 255, (4, 4, 3), np.uint8)),
            ("flags", spaces.Box(0, 1, (3,), np.bool_)),
            ("counts", spaces.Box(-np.inf, np.inf, (2,), np.int32)),
            ("discrete", spaces.Discrete(3, start=-1)),
            ("multi", spaces.MultiDiscrete([[2, 3], [4, 5]], np.int16, start=[[0, -1], [2, 0]])),
            ("binary", spaces.MultiBinary((2, 3))),
            ("pair", spaces.Tuple([spaces.Discrete(2), spaces.Dict(bits=spaces.MultiBinary(4))])),
        ]
    )


class Mirror(gymnasium.Env):
    """Shows each action as the next observation, and ends at random."""

    def __init__(self):
        self.observation_space, self.action_space = every_space(), every_space()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {"options": options or {}}

    def step(self, action):
        draw = self.np_random.random()
        info = {"draw": np.float32(draw), "nested": {"pixels": action["pixels"], "name": "x"}}
        if draw < 0.5:
            info["sometimes"] = 7
        return action, draw, bool(draw < 0.15), False, info


class Clock(gymnasium.Env):
    """Counts its steps from a seeded start. Actions above 1 make it misbehave."""

    WALK, STOP, CRASH, RAISE, WAIT, MEET, SPOIL, MISSHAPE = range(8)

    def __init__(self, stride=1, width=2, gate=None, party=0, log_path=None):
        self.observation_space = spaces.Box(0, 1e9, (width,), np.float64)
        self.action_space = spaces.Discrete(8)
        self.stride, self.width, self.gate, self.party = stride, width, gate, party
        self.spoiled = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.spoiled or (self.gate and Path(self.gate, "broken").exists()):
            os.abort()
        self.now = np.zeros(self.width)
        self.now[-1] = self.np_random.integers(10**6)
        return self.now.copy(), {}

    def step(self, action):
        if action == self.CRASH:
            os.abort()
        if action == self.RAISE:
            raise ZeroDivisionError("no dividing today")
        if action == self.WAIT:
            Path(self.gate, "waiting").touch()
            wait_for(Path(self.gate, "open").exists)
        if action == self.MEET:
            Path(self.gate, f"here-{os.getpid()}").touch()
            wait_for(lambda: len(list(Path(self.gate).glob("here-*"))) == self.party)
        self.spoiled = action == self.SPOIL
        self.now[0] += self.stride
        shown = np.zeros(9) if action == self.MISSHAPE else self.now.copy()
        return shown, 1.0, action in (self.STOP, self.SPOIL), False, {}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Drawn(gymnasium.Space):
    """A space of a class that only the server has."""

    def __init__(self, *members):
        super().__init__()
        self.members = members

    def sample(self):
        return self.members[self.np_random.integers(len(self.members))]

    def contains(self, x):
        return x in self.members


def rare_spaces():
    box, pair = spaces.Box(0, 1, (2,)), spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)])
    return spaces.Dict(
        graph=spaces.Graph(box, spaces.Discrete(3)),
        bare_graph=spaces.Graph(spaces.Discrete(4), None),
        queue=spaces.Sequence(spaces.Dict(at=box)),
        stacked=spaces.Sequence(spaces.Dict(at=box, pair=pair), stack=True),
        either=spaces.OneOf([spaces.Discrete(2), box]),
        numbered=spaces.Dict({3: box, -1: spaces.Discrete(2)}),
    )


class RareMirror(Mirror):
    def __init__(self):
        self.observation_space, self.action_space = rare_spaces(), rare_spaces()

    def step(self, action):
        assert action in self.action_space
        return action, 0.0, False, False, {}


class Walk(gymnasium.Env):
    """Walks to a goal. It has a required argument, more through **kwargs, and methods."""

    def __init__(self, size, goal=(1, 1), **more):
        self.observation_space = spaces.Box(0, size, (2,), np.int64)
        self.action_space = spaces.Discrete(2)
        self.size, self.goal, self.more, self.prize = size, goal, more, 1.0
        self.pid = os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = (0, 0)
        return np.array(self.position), {}

    def step(self, action):
        self.position = (self.position[0] + 1 - action, self.position[1] + action)
        there = self.position == self.goal
        return np.array(self.position), self.prize * there, there, False, {}

    def action_masks(self):
        return np.array(self.position) < self.goal

    def distance(self, points, scale=1):
        return scale * np.abs(points - self.position).sum(axis=-1)


def listy():
    env = Clock()
    env.observation_space = spaces.Dict(queue=Drawn(object()))
    return env


gymnasium.register("Mirror-v0", Mirror, max_episode_steps=6)
gymnasium.register("Clock-v0", Clock, max_episode_steps=4)
gymnasium.register("RareMirror-v0", RareMirror, max_episode_steps=6)
gymnasium.register("Walk-v0", Walk, max_episode_steps=9, reward_threshold=1.0)
gymnasium.register("Listy-v0", listy)
