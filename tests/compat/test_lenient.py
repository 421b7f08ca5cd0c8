"""`openenv validate` on an environment that is written as OpenEnv's are."""

import json

import pytest

from tests.authoring.support import openenv
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

APP = """
import os, random
from openenv.core.env_server import Action, Environment, Observation, State, create_app

class Move(Action):
    column: int

class Board(Observation):
    tried: int
    noise: float

class Game(Environment):
    def reset(self, seed=None, episode_id=None, habit=""):
        self.habit, self.tried, self.steps = habit, 0, 0
        self.id = "mine" if habit == "careless" else episode_id
        if habit == "careless":
            self.level = seed + 1
        return self.board()

    def step(self, action):
        self.tried += 1  # Before the check, so a trajectory that went on would not repeat.
        if action.column > 3 or self.habit == "broken":
            raise ValueError("no such column")
        self.steps += 1
        return self.board()

    def board(self):
        noise = random.random() if self.habit == "careless" else 0
        return Board(tried=self.tried, noise=noise, done=self.steps == 6)

    @property
    def state(self):
        if self.habit == "stateless":
            raise KeyError("state")
        return State(episode_id=self.id, step_count=self.steps)

app = create_app(Game, Move, Board)
"""


@pytest.fixture(scope="module")
def validate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("game")
    (folder / "columns.py").write_text(APP)
    with running_server("columns:app", cwd=folder) as server:
        yield lambda habit, *flags: openenv(
            "validate", server.url, "--set", f"habit={habit}", *flags
        )


def having(status, done):
    return [one["id"] for one in json.loads(done.out)["checks"] if one["status"] == status]


def test_an_action_that_was_only_guessed_fails_nothing_and_is_reported(validate):
    done = validate("sound", "--json")
    assert {"step", "determinism", "errors", "fork", "restore"} <= set(having("passed", done))
    assert done.status == 0
    assert "random actions that raised" in done.out and "no such column" in done.out


def test_what_openenv_does_not_require_says_so_and_is_waived(validate):
    strict = validate("careless")
    assert (strict.status, strict.out.count("--lenient passes it")) == (1, 3)
    lenient = validate("careless", "--lenient", "--json")
    assert (lenient.status, having("waived", lenient)) == (0, ["state", "determinism", "json_wire"])


@pytest.mark.parametrize(("habit", "check"), [("broken", "step"), ("stateless", "state")])
def test_a_call_that_never_works_is_not_waived(validate, habit, check):
    done = validate(habit, "--lenient", "--json")
    assert (done.status, having("failed", done)[0]) == (1, check)
