"""Stable-Baselines3 trains on a benchmark whose Python and NumPy are older than its own."""

import pytest

from tests.pythons.benchmarks import PROCGEN

pytestmark = pytest.mark.slow


def test_ppo_trains_on_procgen():
    from stable_baselines3 import PPO

    from openenv.adapters.sb3 import make_vec_env

    envs = make_vec_env(PROCGEN.target, 4, seed=0, max_episode_steps=20, **PROCGEN.keywords)
    try:
        model = PPO("CnnPolicy", envs, n_steps=32, n_epochs=1, seed=0, device="cpu")
        before = model.policy.parameters_to_vector()
        model.learn(256)
    finally:
        envs.close()
    assert (model.policy.parameters_to_vector() != before).any()
    assert len(model.ep_info_buffer) >= 12
    assert max(one["l"] for one in model.ep_info_buffer) == 20
