"""Checkpoints of real benchmarks, in an episode that no seed started."""

import pytest

from openenv.bridges.gym_server import GymAction
from openenv.bridges.pettingzoo_server import PettingZooEnvironment
from tests.state.test_bridges import any_legal, check, gym_env

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "env_id",
    [
        "HalfCheetah-v5",
        "minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0",
        "shimmy:dm_control/cartpole-balance-v0",
    ],
)
def test_a_benchmark_continues_exactly(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log where it runs.
    env = gym_env(env_id)
    env.reset()
    space = env._env.action_space
    space.seed(0)
    check(env, gym_env(env_id), lambda _: GymAction(action=space.sample()), first_seed=None)


def test_a_game_that_carries_a_counter_into_its_next_episode_continues_exactly():
    name = "pettingzoo.butterfly.knights_archers_zombies_v11"
    env = PettingZooEnvironment(name)
    check(env, PettingZooEnvironment(name), any_legal(env), steps=25)
