"""Real benchmarks go on from their third episode as a copy of their process does."""

import contextlib
import random
import signal

import numpy as np
import psutil
import pytest

import openenv
from openenv.core.env.arrays import equal
from tests.state.playing import same, session

pytestmark = pytest.mark.filterwarnings("ignore")

#: Each target, and settings that keep its episodes short.
BENCHMARKS = {
    "CartPole-v1": {},
    "Taxi-v4": {"is_rainy": True},
    "Blackjack-v1": {},
    "minigrid:MiniGrid-Fetch-5x5-N2-v0": {},
    "HalfCheetah-v5": {},
    "Ant-v5": {},  # It reads a position that MuJoCo's own state leaves out.
    "highway_env:highway-fast-v0": {"config": {"vehicles_count": 3, "duration": 8}},
    "shimmy:dm_control/cartpole-balance-v0": {},
    "minatar.gym:BaseEnv": {"game": "asterix"},
    "ale_py:ALE/Pong-v5": {},
    "LunarLander-v3": {},
    "BipedalWalker-v3": {},
}
GAMES = [
    "mpe2.simple_spread_v4",
    "pettingzoo.classic.connect_four_v3",
    "pettingzoo.classic.rps_v2",
    "pettingzoo.butterfly.knights_archers_zombies_v11",
]


def play(env, actions):
    results = []
    for action in actions:
        results.append(env.step(action)[:4])
        if any(results[-1][2:]):
            results.append(env.reset()[0])
    return results


def kill_workers(server):
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # A closed session's is on its way out.
            if process.ppid() != server.process.pid:
                process.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_resumes_from_a_state_dict_and_in_a_recovery(name, server_of):
    settings = {"max_episode_steps": 40, **BENCHMARKS[name]}
    server = server_of(f"gym:{name}")
    with openenv.make(server.url, client_options={"recover": True}, **settings) as env:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(30 if "highway" in name else 300)]
        for seed in (0, None, None):
            env.reset(seed=seed)
            play(env, actions[:7])
        with env.fork() as copy:
            future = play(copy, actions)
        with openenv.make(server.url, **settings) as other:
            other.load_state_dict(env.state_dict())
            assert equal(play(other, actions), future)
        kill_workers(server)
        assert equal(play(env, actions), future)
        assert env.recoveries == 1


def play_game(env, result, steps):
    chance, spaces, results = random.Random(0), env.describe().agents.spaces, [result]
    for _ in range(steps):
        seen, actions = results[-1].observation, {}
        for agent in seen["to_act"]:
            mask = seen["agents"][agent].get("action_mask")
            legal = range(spaces[agent].action.n) if mask is None else np.flatnonzero(mask)
            actions[agent] = int(chance.choice(legal))
        results.append(env.reset() if results[-1].done else env.step({"actions": actions}))
    return results


@pytest.mark.parametrize("name", GAMES)
def test_a_game_resumes_from_a_checkpoint_and_in_a_recovery(name, server_of):
    server = server_of(f"pettingzoo:{name}")
    with session(server.url, recover=True) as env:
        for seed in (0, None, None):
            result = play_game(env, env.reset(seed=seed), 5)[-1]
        with env.fork() as copy:
            future = play_game(copy, result, 300)
        with session(server.url) as other:
            assert all(map(same, play_game(other, other.restore(env.checkpoint()), 300), future))
        kill_workers(server)
        assert all(map(same, play_game(env, result, 300), future))
        assert env.recoveries == 1


def test_crafter_is_refused_unless_its_order_is_said_not_to_matter(monkeypatch):
    """It keeps its creatures in sets, in the order of their addresses, so no two runs agree."""
    import crafter

    from openenv.saving import SavedEnv
    from openenv.saving.errors import Unsaved
    from openenv.saving.replay import first_difference

    env, other = (SavedEnv(lambda _: crafter.Env(area=(24, 24), seed=0)) for _ in range(2))
    env.configure({})
    for _ in range(3):
        env.reset()
        for action in range(9):
            env.step(action)
    with pytest.raises(Unsaved, match=r"env\._world\._chunks.* is a set.*__unordered__"):
        env.export_state()
    names = ("_chunks", "_mat_names", "_objects")
    monkeypatch.setattr(crafter.engine.World, "__unordered__", names, raising=False)
    other.import_state(env.export_state())
    ours, theirs = (one.export_state()["state"]["nodes"] for one in (env, other))
    assert first_difference(ours, theirs) is None
    assert len(ours) > 100
    np.testing.assert_equal(other.render(), env.render())
