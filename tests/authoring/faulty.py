"""A sound environment, until its setting ``fault`` names a way to break it."""

import os
import random
import time
from pathlib import Path

import numpy as np

from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    LegalActions,
    NDArray,
    Observation,
    Settings,
    State,
    create_app,
)
from openenv.errors import InvalidRequest


class Move(Action):
    move: int


class View(Observation):
    noise: NDArray
    moves: list[int]


class Choices(Settings):
    fault: str = ""
    #: A file, through which sessions can affect each other.
    shared: str = ""


class Faulty(Environment):
    def __init__(self):
        self.fault, self.random, self.steps, self.episodes = "", random.Random(0), 0, 0
        self.count, self.episode_id = 0, None

    def describe(self):
        field = "legal" if self.fault == "wrong field" else "moves"
        legal = LegalActions(observation_field=field, action_field="move")
        return Description(
            settings=Choices,
            legal_actions=None if self.fault == "hides its moves" else legal,
            render_fps=1 if "picture" in self.fault else None,
        )

    def render(self):
        return np.zeros((2, 2, 3)) if self.fault == "float picture" else None

    def reset(self, seed=None, episode_id=None, fault="", shared=""):
        self.fault, self.shared, self.steps = fault, shared, 0
        self.episodes += 1
        if fault == "reset raises" or (fault == "needs a seed" and seed is None):
            raise KeyError("level")
        if fault == "unseeded" or (fault == "ignores zero" and not seed):
            self.random = random.Random()
        elif fault != "seeded once":
            self.random = random.Random(seed)
        self.count = self.count if fault == "keeps its count" else 0
        self.episode_id = "own" if fault == "own id" else episode_id
        if shared:
            Path(shared).write_text(str(seed or 0))
        return self.view(done=fault == "born done")

    def step(self, action):
        if action.move not in (100, 101) or self.fault == "refuses legal moves":
            self.refuse()
        if self.fault == "step raises":
            raise ZeroDivisionError("oops")
        if self.fault == "step exits":
            os._exit(3)
        if self.fault == "hangs":
            time.sleep(60)
        self.steps += 1
        self.count += self.fault != "never counts"
        return self.view(reward=np.nan if self.fault == "nan reward" else 1, done=self.steps == 3)

    def refuse(self):
        self.count += self.fault == "refusal counts"
        if self.fault == "refusal draws":
            self.random.random()
        raise (IndexError if self.fault == "illegal move raises" else InvalidRequest)("no")

    def view(self, **outcome):
        noise = self.random.random() + self.episodes * (self.fault == "remembers")
        noise += float(Path(self.shared).read_text()) if self.shared else 0
        moves = [] if self.fault == "no moves" else [100, 101]
        view = View(noise=[noise], moves=moves, metadata={"clock": time.time()}, **outcome)
        if self.fault == f"wrong type at {self.steps}":
            view.moves.append("three")
        return view

    @property
    def state(self):
        return State(episode_id=self.episode_id, step_count=self.count)

    def after_fork(self):
        if self.fault == "reseeds at a fork":
            self.random = random.Random()


app = create_app(Faulty, Move, View)
