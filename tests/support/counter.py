"""An environment that counts its steps, and misbehaves on request."""

import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from openenv.core import EnvClient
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
    serve,
)
from openenv.errors import InvalidRequest

TARGET = "tests.support.counter:app"


class CounterAction(Action):
    add: int = 1
    sleep: float = 0
    stunt: str | None = None
    echo: Any = None
    array: NDArray | None = None


class CounterObservation(Observation):
    total: int
    steps: int
    pid: int
    allowed: list[int] = [1, 2]  # noqa: RUF012
    echo: Any = None
    array: NDArray | None = None


class CounterState(State):
    total: int = 0
    scale: int = 1


class CounterSettings(Settings):
    scale: int = 1
    limit: int | None = None


class CounterEnvironment(Environment[CounterAction, CounterObservation, CounterState]):
    def __init__(self):
        self.total = self.steps = 0
        self.scale, self.limit, self.episode_id = 1, None, None
        self.held = self.farewell = None

    def describe(self):
        legal = LegalActions(observation_field="allowed", action_field="add")
        return Description(settings=CounterSettings, legal_actions=legal)

    def reset(self, seed=None, episode_id=None, start: int = 0, stunt=None, **settings):
        if start < 0:
            raise InvalidRequest("start must not be negative")
        self.perform(stunt, None)
        self.total, self.steps, self.episode_id = start, 0, episode_id
        self.scale, self.limit = settings["scale"], settings["limit"]
        return CounterObservation(total=start, steps=0, pid=os.getpid())

    def step(self, action):
        if action.sleep:
            time.sleep(action.sleep)
        outcome = self.perform(action.stunt, action.echo)
        self.total += action.add * self.scale
        self.steps += 1
        if action.stunt == "wrong_type":
            return "not an observation"
        over = self.steps == self.limit
        return CounterObservation(
            total=self.total,
            steps=self.steps,
            pid=os.getpid(),
            echo=outcome,
            array=action.array,
            reward=action.add,
            done=over,
            truncated=over,
            metadata=action.metadata,
        )

    def perform(self, stunt, argument):
        match stunt:
            case "raise":
                raise ZeroDivisionError("no dividing today")
            case "refuse":
                raise InvalidRequest("not that one")
            case "abort":
                os.abort()
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                sys.exit(3)
            case "killed":  # All that a process sees of the kernel's out-of-memory killer.
                os.kill(os.getpid(), signal.SIGKILL)
            case "hold_gil":
                ctypes.PyDLL(None).sleep(argument)
            case "draw":
                return [random.random(), np.random.random()]
            case "thread":
                threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
            case "socket":
                self.held = socket.socketpair()
            case "child":
                self.held = subprocess.Popen(["sleep", "600"])
                return self.held.pid
            case "detached_child":
                return subprocess.Popen(["sleep", "600"], start_new_session=True).pid
            case "odd_details":
                raise InvalidRequest("odd one", details={"why": ValueError()})
            case "open":
                self.held = open(argument, "rb", buffering=0)  # noqa: SIM115
            case "read":
                return self.held.read(1).decode()
            case "farewell":
                self.farewell = Path(argument)
            case "announce":
                Path(argument[0]).touch()
                time.sleep(argument[1])
                return os.urandom(argument[2]) if len(argument) > 2 else None
            case "slow":
                time.sleep(8)
            case "unsendable":
                return object()
        return argument

    @property
    def state(self):
        return CounterState(
            episode_id=self.episode_id, step_count=self.steps, total=self.total, scale=self.scale
        )

    def close(self):
        if self.farewell:
            self.farewell.write_text("closed")


class CounterEnv(EnvClient[CounterAction, CounterObservation, CounterState]):
    pass


app = create_app(
    lambda: CounterEnvironment(),
    CounterAction,
    CounterObservation,
    "counter",
    state_cls=CounterState,
)

if __name__ == "__main__":
    serve(app)
