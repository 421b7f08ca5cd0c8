"""Real benchmarks, served as `gym:ID`, against the same environment in process."""

import copy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.recording import record, replay
from tests.adapters.compare import assert_same

#: Each id, how many steps to compare, and its constructor's arguments.
BENCHMARKS = {
    "CartPole-v1": (200, {}),
    "Taxi-v4": (250, {"is_rainy": True}),
    "Blackjack-v1": (100, {}),
    "minigrid:MiniGrid-Fetch-5x5-N2-v0": (150, {"agent_view_size": 5}),
    "HalfCheetah-v5": (1010, {"ctrl_cost_weight": 0.2}),
    "highway_env:highway-fast-v0": (20, {"config": {"vehicles_count": 5, "duration": 8}}),
    "shimmy:dm_control/cartpole-balance-v0": (1010, {}),
}
#: highway-env puts an unseeded sample of its action space in a reset's info.
UNSEEDED = {"action"}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """MuJoCo writes a log where it runs."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", params=BENCHMARKS)
def env_id(request):
    return request.param


@pytest.fixture(scope="module")
def url(env_id, server_of):
    return server_of(f"gym:{env_id}").url


def play(env, actions):
    """Return every result, with a reset after each episode's end."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if any(results[-1][2:4]):
            results.append(env.reset())
    return results


def some_actions(env, count):
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(count)]


def test_it_equals_the_environment_in_process_step_for_step(env_id):
    steps, arguments = BENCHMARKS[env_id]
    with (
        gymnasium.make(env_id, **arguments) as theirs,
        openenv.make(f"gym:{env_id}", **arguments) as ours,
    ):
        assert ours.action_space == theirs.action_space
        assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
        actions = some_actions(theirs, steps)
        served, expected = ([one.reset(seed=0), *play(one, actions)] for one in (ours, theirs))
    assert len(expected) > steps + 1, "no episode ended"
    for left, right in zip(served, expected, strict=True):
        assert left[0] in ours.observation_space
        assert_same(left[0], right[0])
        assert left[1:-1] == right[1:-1]
        assert left[-1].keys() == right[-1].keys()
        for key in right[-1].keys() - (UNSEEDED if len(right) == 2 else set()):
            np.testing.assert_equal(left[-1][key], right[-1][key])


def test_it_validates(url):
    command = [sys.executable, "-m", "openenv", "validate", url, "--max-steps", "5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    for line in done.stdout.splitlines():
        assert not line.startswith("skip") or "With no screen, set MUJOCO_GL" in line


def test_a_fork_goes_on_as_its_parent_does(env_id, url):
    with openenv.make(url, **BENCHMARKS[env_id][1]) as env:
        actions = some_actions(env, 8)
        env.reset(seed=1)
        play(env, actions[:2])
        with copy.deepcopy(env) as twin:
            for ours, theirs in zip(play(twin, actions[2:]), play(env, actions[2:]), strict=True):
                assert_same(ours[:-1], theirs[:-1])


def test_it_records_and_replays(env_id, url, tmp_path):
    with openenv.make(url, **BENCHMARKS[env_id][1]) as env, record(env, tmp_path / "run"):
        env.reset(seed=2)
        play(env, some_actions(env, 10))
    report = replay(tmp_path / "run", url, ignore=[f"metadata.{key}" for key in UNSEEDED])
    assert (report.difference, report.steps) == (None, 10)


def test_minari_collects_from_a_served_environment_and_makes_it_again(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with minari.DataCollector(openenv.make("gym:CartPole-v1", max_episode_steps=7)) as env:
        first, _ = env.reset(seed=3)
        play(env, [0, 1] * 7)
        env.create_dataset("served/cartpole-v0")
    dataset = minari.load_dataset("served/cartpole-v0")
    assert dataset.total_steps == 14
    with dataset.recover_environment() as again:
        assert_same(again.reset(seed=3)[0], first)
        assert (again.spec.max_episode_steps, again.spec.reward_threshold) == (7, 475)


def test_a_librarys_own_wrappers_and_ids_work_from_a_script():
    from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

    name, wrappers = "MiniGrid-Empty-5x5-v0", [FullyObsWrapper, ImgObsWrapper]
    theirs = ImgObsWrapper(FullyObsWrapper(gymnasium.make(name)))
    with openenv.make(f"gym:{name}", wrappers=wrappers) as ours:
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        assert_same(ours.step(2)[0], theirs.step(2)[0])
        assert ours.get_wrapper_attr("agent_pos") == theirs.get_wrapper_attr("agent_pos")
