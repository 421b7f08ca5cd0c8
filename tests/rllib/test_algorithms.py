"""Whole algorithms, whose runners are Ray's actors."""

import secrets

import pytest
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig

from openenv.adapters.rllib import configure
from tests.rllib.comparing import assert_same, contents
from tests.support import manual
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow
#: Ray reads it once in a process.
TOKEN = secrets.token_hex(32)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    ray.init(num_cpus=6, include_dashboard=False, object_store_memory=200 << 20)
    yield
    ray.shutdown()


def samples(algorithm):
    each = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: runner.sample(num_timesteps=100), local_env_runner=False
    )
    return [contents(one) for one in each]


def test_a_checkpoint_holds_each_remote_runners_episodes(cluster, tmp_path):
    config = configure(PPOConfig(), "gym:CartPole-v1", 2).env_runners(num_env_runners=2)
    config.training(train_batch_size_per_learner=128, num_epochs=1)
    first = config.evaluation(evaluation_interval=1, evaluation_duration=1).build_algo()
    first.train()
    first.save_to_path(tmp_path)
    expected = samples(first)
    first.stop()
    second = Algorithm.from_checkpoint(tmp_path)
    assert_same(samples(second), expected)
    assert any(one["place"][0] for one in expected[0])
    assert second.train()["training_iteration"] == 2
    second.stop()


def test_ppo_learns_as_it_does_in_process(cluster):
    curves = []
    for config in (
        configure(PPOConfig(), "gym:CartPole-v1"),
        PPOConfig().environment("CartPole-v1"),
    ):
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=8).debugging(seed=0)
        algorithm = config.training(
            train_batch_size_per_learner=2000, num_epochs=5, lr=3e-4
        ).build_algo()
        curves.append([algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(6)])
        algorithm.stop()
    print(curves)
    assert curves[0] == curves[1] and curves[0][-1] > 2 * curves[0][0]


def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    manual.run_python(
        manual.code(ROOT / "docs/guides/torchrl-and-rllib.md", "python", __file__), tmp_path
    )
    assert (tmp_path / "checkpoint/env_runner").is_dir()
