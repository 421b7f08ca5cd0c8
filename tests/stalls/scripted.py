"""An environment whose action is Python code, run in its worker."""

import os
import time
from pathlib import Path
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State, create_app

TARGET = "tests.stalls.scripted:app"

if (slow := os.environ.get("SLOW_IF_EXISTS")) and Path(slow).exists():
    time.sleep(float(Path(slow).read_text()))


class Script(Action):
    code: str = ""


class Outcome(Observation):
    value: Any = None


class ScriptedEnvironment(Environment):
    copy_seconds = 0

    def reset(self):
        return Outcome(value=os.getpid())

    def step(self, action):
        names = {"self": self, "os": os, "time": time, "value": None}
        exec(action.code, names)
        return Outcome(value=names["value"])

    def before_fork(self):
        time.sleep(self.copy_seconds)

    @property
    def state(self):
        return State()


def run(env, code):
    """Run ``code`` in a client's worker, and return what it assigned to ``value``."""
    return env.step({"code": code}).observation["value"]


app = create_app(ScriptedEnvironment, Script, Outcome, "scripted")
