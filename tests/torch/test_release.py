"""The released names that only import beside PyTorch."""

import inspect

import pytest

pytestmark = pytest.mark.slow


def test_make_vec_env_keeps_its_parameters():
    from openenv.adapters.sb3 import make_vec_env

    signature = inspect.signature(make_vec_env)
    assert list(signature.parameters)[:3] == ["target", "n_envs", "seed"]
    signature.bind("atari_env", preset="dqn", on_crash="restart")
