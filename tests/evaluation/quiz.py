"""Guess the number that the observation shows. Some answers make the environment misbehave."""

import os
import random
import secrets
import threading
import time

import numpy as np
from pydantic import Field

from openenv.core.env_server import Action, Description, Environment, Observation, State, create_app
from openenv.errors import InvalidRequest

TARGET = "tests.evaluation.quiz:app"


class Answer(Action):
    """Give an answer."""

    answer: str = Field(description="The number")


class Question(Observation):
    number: int
    note: str | None = None


class Quiz(Environment):
    bounds = (None, None)

    def describe(self):
        return Description(lowest_return=self.bounds[0], highest_return=self.bounds[1])

    def reset(
        self,
        seed: int | None = None,
        number: int | None = None,
        note: str | None = None,
        tries: int = 1,
        unseeded: bool = False,
        threaded: bool = False,
        bounds: tuple[float | None, float | None] = (None, None),
        cost: float = 0,
    ):
        self.bounds, self.cost = bounds, cost
        if threaded:  # Which no fork can copy.
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        drawn = secrets.randbits(40) if unseeded else random.Random(seed).randrange(10**6)
        self.number, self.tries = drawn if number is None else number, tries
        return Question(number=self.number, note=note)

    def step(self, action):
        match action.answer:
            case "hang":
                time.sleep(600)
            case "crash":
                os._exit(3)
            case "raise":
                raise ZeroDivisionError("the grader broke")
            case "refuse":
                raise InvalidRequest("not that one")
        self.tries -= 1
        right = action.answer == str(self.number)
        reward = 1.0 if right else 0.0 - self.cost
        return Question(number=self.number, reward=reward, done=right or not self.tries)

    def render(self):
        return np.full((4, 6, 3), self.tries, np.uint8)

    @property
    def state(self):
        return State()

    def list_splits(self):
        return ["train", {"name": "test", "type": "test"}]

    def list_tasks(self, split):
        return [{"number": number} for number in {"train": (1, 2), "test": (7, 8, 9)}[split]]


app = create_app(Quiz, Answer, Question, "quiz")


def right(observation):
    return str(observation.number)


def as_noted(observation):
    return observation.note or str(observation.number)
