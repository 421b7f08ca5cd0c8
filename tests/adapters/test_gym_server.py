"""The target ``gym:ID``, without the Gymnasium adapter in front."""

import json
import random
import subprocess
import sys
import urllib.request

import numpy as np
import pytest

from openenv.bridges.gym_apps import create_gym_app
from openenv.bridges.gym_spaces import to_gym
from openenv.core import GenericEnvClient
from openenv.core.env.description import ServedDescription
from openenv.errors import InvalidRequest
from openenv.evaluation.episodes import play_episodes
from openenv.evaluation.policies import Fields, random_policy
from tests.adapters.zoo import PREFIX, every_space
from tests.support.servers import ROOT


def test_the_spaces_survive_the_json_description(served):
    with urllib.request.urlopen(served("Mirror-v0") + "/description") as reply:
        described = ServedDescription.model_validate(json.load(reply))
    assert to_gym(described.spaces.observation) == every_space()
    assert list(described.spaces.observation.spaces) == list(every_space())


def test_a_game_names_its_actions(served):
    with GenericEnvClient(served("gym:ale_py:ALE/Breakout-v5")).sync() as env:
        assert env.describe().action_names == ["NOOP", "FIRE", "RIGHT", "LEFT"]


@pytest.mark.parametrize("arrays", [True, False])
def test_random_play_works_for_every_space(served, arrays):
    with GenericEnvClient(served("Mirror-v0"), arrays=arrays).sync() as env:
        runs = [[one.total_reward for one in play_episodes(env, 5, seed=0)] for _ in range(2)]
        act = random_policy(env.describe(), random.Random(0))
    assert runs[0] == runs[1] and all(runs[0])
    assert all(act(Fields())["action"] in every_space() for _ in range(50))


def test_a_json_client_can_play_and_is_refused_bad_actions(served):
    with GenericEnvClient(served("gym:Pendulum-v1")).sync() as env:
        with pytest.raises(InvalidRequest, match="Call reset"):
            env.step({"action": [0.0]})
        env.reset(seed=0, episode_id="first")
        for action in ([1, 2], "left", None, [[1], [2, 3]], {"torque": 1}):
            with pytest.raises(InvalidRequest, match="Invalid action"):
                env.step({"action": action})
        result = env.step({"action": [0.5]})
        assert len(json.loads(json.dumps(result.observation))["observation"]) == 3
        assert env.state() == {"episode_id": "first", "step_count": 1}


def test_a_fork_continues_a_gymnasium_episode(served):
    with GenericEnvClient(served("gym:CartPole-v1"), arrays=True).sync() as env:
        env.reset()
        with env.fork() as copy:
            results = [one.step({"action": 1}).observation["observation"] for one in (env, copy)]
    np.testing.assert_array_equal(*results)


@pytest.mark.slow
def test_an_unsupported_space_is_refused_by_name_at_the_start():
    command = [sys.executable, "-m", "openenv", "serve", PREFIX + "Listy-v0", "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    assert done.returncode != 0
    assert "observation space['queue'] is a Drawn" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("CartPole-v9", "v1"),
        ("no_such_module:Thing-v0", "Cannot import no_such_module"),
        ("not an id", "Unknown Gymnasium id"),
    ],
)
def test_an_unknown_id_is_refused(name, words):
    with pytest.raises(InvalidRequest, match=words):
        create_gym_app(name)


def test_without_gymnasium_spaces_work_and_make_names_the_extra():
    script = """
import sys
sys.modules["gymnasium"] = None
import numpy, openenv
from openenv.core import spaces
from openenv.evaluation import policies
print(spaces.Box(shape=(2,)).sample(numpy.random.default_rng(0)).shape)
openenv.make("chess_env")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(2,)\n"
    assert "needs the 'gym' extra" in done.stderr.splitlines()[-1]
