"""What release 0.1.0 saved of `gym:` and `pettingzoo:` environments loads and goes on."""

import base64
import json

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.bridges.gym_server import GymAction
from openenv.core.protocol import checkpoint
from openenv.saving.errors import Diverged
from tests.state.playing import DICE, FIXTURES, same, session
from tests.state.test_bridges import gym_env


def state_dict(name):
    text = (FIXTURES / f"{name}-v1.state_dict.json").read_text()
    return json.loads(
        text, object_hook=lambda one: base64.b64decode(one["base64"]) if "base64" in one else one
    )


def test_a_vector_goes_on_through_its_autoresets():
    theirs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make("CartPole-v1", 7)] * 2)
    theirs.reset(seed=0)
    for step in range(19):
        theirs.step([step % 2, 1])
    with openenv.make_vec("gym:CartPole-v1", 2) as envs:
        envs.load_state_dict(state_dict("cartpoles"))
        for step in range(20):
            if step == 10:
                envs.load_state_dict(envs.state_dict())
            np.testing.assert_equal(envs.step([0, 1])[:4], theirs.step([0, 1])[:4])


def test_wrappers_statistics_and_an_attribute_that_was_set_come_back():
    wrappers = [gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward]
    theirs, action = wrappers[1](wrappers[0](gymnasium.make("Pendulum-v1", 9))), np.float32([0.5])
    theirs.reset(seed=0)
    theirs.set_wrapper_attr("g", 3.0)
    for _ in range(22):
        if theirs.step(action)[3]:
            theirs.reset()
    with openenv.make("gym:Pendulum-v1", wrappers=wrappers) as env:
        env.load_state_dict(state_dict("pendulum"))
        for _ in range(5):
            np.testing.assert_equal(env.step(action)[:4], theirs.step(action)[:4])
        np.testing.assert_equal(env.reset()[0], theirs.reset()[0])


def test_a_curriculum_comes_back(url_of):
    with session(url_of(DICE)) as env, session(url_of(DICE)) as played:
        env.restore((FIXTURES / "dice-v1.checkpoint").read_bytes())
        played.reset(seed=5, source="curriculum")
        for _ in range(2):
            for action in [1, 0] * 3:
                played.step({"action": action})
            played.reset()
        played.step({"action": 1})
        assert same(env.step({"action": 0}), played.step({"action": 0}))


def test_a_pettingzoo_game_comes_back(url_of):
    url = url_of("pettingzoo:pettingzoo.classic.connect_four_v3")
    with session(url) as env, session(url) as played:
        restored = env.restore((FIXTURES / "connect-four-v1.checkpoint").read_bytes())
        played.reset(seed=1)
        result = played.reset()
        for column in (3, 3, 4):
            result = played.step({"actions": {result.observation["to_act"][0]: column}})
        assert same(restored, result)
        action = {"actions": {result.observation["to_act"][0]: 4}}
        assert same(env.step(action), played.step(action))


def test_settings_come_back_and_a_replay_that_differs_changes_nothing():
    saved = checkpoint.read((FIXTURES / "frozen-lake-v1.checkpoint").read_bytes(), 2**20).state
    env, played = gym_env("FrozenLake-v1"), gym_env("FrozenLake-v1")
    played.reset(seed=1, map_name="8x8")
    played.reset(map_name="8x8")
    for action in (2, 2, 1):
        played.step(GymAction(action=action))
    assert env.import_state(saved) == []
    saved["episode"]["checksums"] = saved["episode"]["checksums"][:-4] + bytes(4)
    with pytest.raises(Diverged, match="step 3 gave another result"):
        env.import_state(saved)
    for _ in range(3):
        assert env.step(GymAction(action=3)) == played.step(GymAction(action=3))
