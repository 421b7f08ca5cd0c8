"""The Stable-Baselines3 adapter. These need PyTorch: `make test-torch` runs them."""

import contextlib
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.adapters.compare import assert_same
from tests.adapters.zoo import PREFIX, Clock
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow


def served(*arguments, **keywords):
    from openenv.adapters.sb3 import make_vec_env

    return contextlib.closing(make_vec_env(*arguments, **keywords))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_it_equals_dummy_vec_env(name):
    from stable_baselines3.common.env_util import make_vec_env

    theirs = make_vec_env(name, 3, seed=5, env_kwargs={"max_episode_steps": 20})
    with served(f"gym:{name}", 3, seed=5, max_episode_steps=20) as ours:
        assert_same(ours.reset(), theirs.reset())
        theirs.action_space.seed(0)
        episodes = 0
        for _ in range(70):
            actions = np.array([theirs.action_space.sample() for _ in range(3)])
            results = ours.step(actions), theirs.step(actions)
            for left, right in zip(results[0][3], results[1][3], strict=True):
                if "episode" in right:
                    mine, expected = left.pop("episode"), right.pop("episode")
                    assert (mine["r"], mine["l"]) == pytest.approx(
                        (expected["r"], expected["l"]), rel=1e-5
                    )
                    episodes += 1
            assert_same(*results)
    assert episodes >= 9


def test_a_restarted_member_is_bootstrapped_from_its_last_observation():
    with served(PREFIX + "Clock-v0", 2, on_crash="restart") as envs:
        envs.reset()
        envs.step(np.array([Clock.WALK, Clock.WALK]))
        observations, _, done, infos = envs.step(np.array([Clock.WALK, Clock.CRASH]))
    assert (observations[:, 0].tolist(), done.tolist()) == ([2, 0], [False, True])
    assert infos[1]["TimeLimit.truncated"] and infos[1]["terminal_observation"][0] == 1
    assert "SIGABRT" in infos[1]["crash"]


def test_chess_offers_masks_options_and_pictures_and_trains():
    from stable_baselines3 import PPO

    with served("chess_env", 2, opponent="random", render_mode="rgb_array") as envs:
        envs.set_options([{}, {"fen": "4k3/8/8/8/8/8/8/R3K3 w - - 0 1"}])
        envs.reset()
        assert envs.has_attr("action_masks") and not envs.has_attr("board")
        assert [mask.sum() for mask in envs.env_method("action_masks")] == [20, 15]
        assert envs.render().shape == (1024, 512, 3)
        model = PPO("MultiInputPolicy", envs, n_steps=8, batch_size=16, n_epochs=1).learn(16)
    assert model.num_timesteps == 16


def example(*arguments):
    command = [sys.executable, ROOT / "examples" / "train_ppo.py", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.timeout(900)
def test_the_example_solves_cartpole():
    assert float(re.search(r"new episodes: ([\d.]+)", example("cartpole"))[1]) >= 475


def test_the_example_trains_on_pong():
    assert "Trained for 1,024 steps" in example("pong", "--steps", "1024")
