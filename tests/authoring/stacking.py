"""A stack of three rows, whose `step_into` can be wrong in one way at a time."""

import numpy as np
from pydantic import Field

from openenv.core import spaces
from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    NDArray,
    Observation,
    Settings,
    Spaces,
    State,
    create_app,
)


class Push(Action):
    amount: int = Field(ge=0, le=1)


class Rows(Observation):
    rows: NDArray


class Faults(Settings):
    fault: str = "sound"


class Stacking(Environment[Push, Rows, State]):
    state = State()
    fault = "sound"

    def describe(self):
        declared = Spaces(
            observation=spaces.Box(low=0, high=99, shape=(3, 2), dtype="int64"),
            observation_field="rows",
            action=spaces.Discrete(n=2),
            action_field="amount",
        )
        return Description(settings=Faults, spaces=None if self.fault == "derived" else declared)

    def reset(self, seed=None, episode_id=None, fault="sound"):
        self.state, self.fault = State(episode_id=episode_id), fault
        self.rows = np.zeros((3, 2), "int64")
        return Rows(rows=self.rows)

    def step(self, action):
        self.state.step_count += 1
        self.rows = np.concatenate([self.rows[1:], self.rows[-1:] + 1 + action.amount])
        if self.fault == "refills" and self.state.step_count == 4:
            self.rows = np.full((3, 2), 50)
        return Rows(rows=self.rows, reward=1.0, done=self.state.step_count == 8)

    def stacks_frames(self):
        return True

    def step_into(self, action, out):
        seen = self.step(Push(amount=action))
        whole = self.fault == "always whole" or (out.ndim == 2 and self.fault != "always newest")
        out[...] = seen.rows if whole else seen.rows[-1]
        return 2.0 if self.fault == "reward" else 1.0, seen.done, False, {}


app = create_app(Stacking, Push, Rows)
