"""Environments that are random by their seed, and that tell a test whom to kill."""

import os
from pathlib import Path

from openenv.core import spaces
from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    Observation,
    Settings,
    Spaces,
    State,
    create_app,
)
from openenv.errors import InvalidRequest

REFUSE, RAISE, ABORT, ABORT_ONCE, ENTROPY = range(2, 7)
SPACES = Spaces(
    observation=spaces.Discrete(n=2**31),
    observation_field="value",
    action=spaces.Discrete(n=8),
    action_field="move",
)


class Move(Action):
    move: int = 0
    padding: bytes = b""


class Drawn(Observation):
    value: int


class Whereabouts(State):
    pid: int
    #: The steps that this instance has run, replays included.
    ran: int


class DiceSettings(Settings):
    salt: int = 0
    length: int | None = None
    #: A file whose absence lets ABORT_ONCE strike.
    marker: str = ""


class Dice(Environment):
    """Each value depends on the seed, the settings, and every move and episode since."""

    def __init__(self):
        self.value, self.steps, self.ran, self.chosen = int.from_bytes(os.urandom(3)), 0, 0, {}

    def describe(self):
        return Description(spaces=SPACES, settings=DiceSettings)

    def reset(self, seed=None, **settings):
        self.chosen, self.steps = settings, 0
        self.value = self.value if seed is None else seed
        return self.draw(0)

    def step(self, action):
        self.ran += 1
        if action.move == REFUSE:
            raise InvalidRequest("not that one")
        marker = Path(self.chosen["marker"])
        if action.move == ABORT or (action.move == ABORT_ONCE and not marker.exists()):
            if action.move == ABORT_ONCE:
                marker.touch()
            os.abort()
        self.steps += 1
        drawn = self.draw(int.from_bytes(os.urandom(3)) if action.move == ENTROPY else action.move)
        if action.move == RAISE:
            raise ZeroDivisionError("after the state has changed")
        return drawn

    def draw(self, extra):
        self.value = (self.value * 48271 + extra + self.chosen["salt"] + 1) % (2**31 - 1)
        return Drawn(value=self.value, reward=extra, done=self.steps == self.chosen["length"])

    @property
    def state(self):
        return Whereabouts(pid=os.getpid(), ran=self.ran, step_count=self.steps)


class ExportedDice(Dice):
    def export_state(self):
        return {"value": self.value, "steps": self.steps, "chosen": self.chosen}

    def import_state(self, data):
        vars(self).update(data)


replayed = create_app(Dice, Move, Drawn, "dice", state_cls=Whereabouts)
exported = create_app(ExportedDice, Move, Drawn, "dice", state_cls=Whereabouts)
