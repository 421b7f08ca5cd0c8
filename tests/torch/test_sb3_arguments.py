"""`make_vec_env` with Stable-Baselines3's own arguments, against its own function."""

import contextlib

import ale_py
import gymnasium
import numpy as np
import pytest

from openenv.errors import InvalidRequest, Unsupported
from tests.adapters.compare import assert_same
from tests.adapters.zoo import Walk

pytestmark = pytest.mark.slow


def served(*arguments, **keywords):
    from openenv.adapters.sb3 import make_vec_env

    return contextlib.closing(make_vec_env(*arguments, **keywords))


def test_arguments_wrappers_and_logs_are_as_in_process(tmp_path):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.monitor import load_results
    from stable_baselines3.common.vec_env import SubprocVecEnv

    arguments = {
        "env_id": "Pendulum-v1",
        "n_envs": 2,
        "seed": 1,
        "start_index": 3,
        "env_kwargs": {"g": 1.6, "max_episode_steps": 5},
        "wrapper_class": gymnasium.wrappers.ClipReward,
        "wrapper_kwargs": {"min_reward": -0.1},
    }
    theirs = make_vec_env(**arguments, monitor_dir=tmp_path / "theirs")
    with served(**arguments, monitor_dir=tmp_path / "ours", vec_env_cls=SubprocVecEnv) as ours:
        assert_same(ours.reset(), theirs.reset())
        for _ in range(11):
            actions = np.ones((2, 1), np.float32)
            left, right = ours.step(actions), theirs.step(actions)
            assert_same(left[:3], right[:3])
            assert [one.keys() for one in left[3]] == [one.keys() for one in right[3]]
        assert ours.env_is_wrapped(gymnasium.wrappers.ClipReward) == [True, True]
        ours.set_attr("g", 2.0, indices=1)
        assert ours.get_attr("g") == [1.6, 2.0]
    theirs.close()
    names = sorted(one.name for one in (tmp_path / "ours").iterdir())
    assert names == ["3.monitor.csv", "4.monitor.csv"]
    logged = [sorted(load_results(tmp_path / one)["r"]) for one in ("ours", "theirs")]
    assert len(logged[0]) == 4 and logged[0] == pytest.approx(logged[1]) and logged[0][0] < -1


@pytest.mark.parametrize("fire_reset", [False, True])
def test_an_atari_game_is_logged_whole_and_unclipped(fire_reset):
    recipe = {"episodic_life": True, "clip_rewards": True, "fire_reset": fire_reset}
    with served("atari_env", 1, 0, game_name="space_invaders", obs_type="ram", **recipe) as envs:
        envs.reset()
        random, lives, clipped, info = np.random.default_rng(0), 0, 0, {}
        while "episode" not in info:
            _, rewards, dones, (info,) = envs.step(random.integers(6, size=1))
            lives, clipped = lives + dones[0], clipped + rewards[0]
    assert lives == 3 and info["game_over"]
    assert info["episode"]["r"] == info["score"] >= 5 * clipped > 0


def test_its_own_atari_wrapper_logs_the_same_games_on_the_server():
    from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
    from stable_baselines3.common.env_util import make_vec_env

    gymnasium.register_envs(ale_py)
    arguments = {
        "seed": 0,
        "env_kwargs": {"obs_type": "ram"},
        "wrapper_class": lambda env: ClipRewardEnv(EpisodicLifeEnv(env)),
    }

    def first_game(envs):
        envs.reset()
        random, info = np.random.default_rng(0), {}
        while "episode" not in info:
            (info,) = envs.step(random.integers(6, size=1))[3]
        return info["episode"]["r"], info["episode"]["l"]

    name = "ALE/SpaceInvaders-v5"
    with served(name, **arguments) as ours:
        assert first_game(ours) == first_game(make_vec_env(name, **arguments))


def test_her_trains_with_the_real_compute_reward():
    from stable_baselines3 import DQN, HerReplayBuffer
    from stable_baselines3.common.envs import BitFlippingEnv

    with served(BitFlippingEnv, 2, env_kwargs={"n_bits": 4, "max_steps": 4}) as envs:
        model = DQN(
            "MultiInputPolicy",
            envs,
            replay_buffer_class=HerReplayBuffer,
            buffer_size=100,
            learning_starts=16,
        ).learn(40)
        rewards = model.replay_buffer.sample(64).rewards
    assert set(rewards.flatten().tolist()) == {0, -1}


def test_an_environments_own_masks_are_found_and_bad_arguments_are_refused():
    from stable_baselines3.common.vec_env import VecNormalize

    with served(Walk, 2, env_kwargs={"size": 3, "goal": (1, 0)}) as envs:
        envs.reset()
        assert envs.has_attr("action_masks") and not envs.has_attr("nothing")
        assert np.stack(envs.env_method("action_masks")).tolist() == [[True, False]] * 2
        with pytest.raises(Unsupported, match="fixed"):
            envs.set_attr("render_mode", "human")
    for arguments in ({"vec_env_cls": VecNormalize}, {"monitor_kwargs": {"reset_keywords": ()}}):
        with pytest.raises(InvalidRequest):
            served(Walk, **arguments)
