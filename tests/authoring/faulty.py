"""A sound environment, until its setting ``fault`` names a way to break it."""

import os
import random
import sqlite3
import tempfile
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
    #: Where to keep files, in place of the temporary folder.
    folder: str = ""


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
        if self.fault == "picture crashes":
            os.abort()
        return np.zeros((2, 2, 3)) if self.fault == "float picture" else None

    def reset(self, seed=None, episode_id=None, fault="", shared="", folder=""):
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
        if "notes" in fault:
            self.notes = Path(tempfile.mkdtemp(dir=folder or None), "notes")
            self.notes.touch()
        if fault == "database":
            self.database = sqlite3.connect(Path(tempfile.mkdtemp(dir=folder), "moves.db"))
            self.database.execute("create table moves (move)")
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
        if self.fault == "notes":
            self.notes.write_text(f"{self.notes.read_text()}{action.move}")
        if self.fault == "notes one move" and self.steps == 1:
            marker = self.notes.with_name(str(action.move))
            marker.touch()
        if self.fault == "database":
            with self.database:
                self.database.execute("insert into moves values (?)", [action.move])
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
        if "notes" in self.fault:
            noise += sum(1 + one.stat().st_size for one in self.notes.parent.iterdir())
        moves = [] if self.fault == "no moves" else [100, 101]
        view = View(noise=[noise], moves=moves, metadata={"clock": time.time()}, **outcome)
        if self.fault == "path in metadata" and self.steps == 2:
            view.metadata["log"] = Path("log.txt")
        if self.fault == f"wrong type at {self.steps}":
            view.moves.append("three")
        return view

    @property
    def state(self):
        return State(episode_id=self.episode_id, step_count=self.count)

    def close(self):
        if self.fault == "notes, removed at close":
            self.notes.unlink()

    def after_fork(self):
        if self.fault == "reseeds at a fork":
            self.random = random.Random()


app = create_app(Faulty, Move, View)
