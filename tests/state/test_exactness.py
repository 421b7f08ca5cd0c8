"""A checkpoint of anybody's environment goes on as a copy of its process does, or is refused."""

import functools
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import openenv
from openenv import saving
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import OwnPython
from openenv.errors import InvalidRequest, Unsupported
from tests.state import places
from tests.state.mixed import Six
from tests.state.playing import same, session

MIXED = "gym:tests.state.mixed:Mixed"


def play(env, chance, steps, done=False):
    results = []
    for _ in range(steps):
        results.append(env.reset() if done else env.step({"action": chance.randrange(5)}))
        done = results[-1].done
    return results


def check_recipe(url_of, recipe, native):
    chance = random.Random(recipe)
    # Another flag makes it another server, with other entropy.
    with session(url_of(MIXED)) as env, session(url_of(MIXED, "--expose", "none")) as other:
        first = env.reset(seed=chance.choice([None, recipe]), recipe=recipe, native=native)
        done = [first, *play(env, chance, chance.choice([0, 2, chance.randrange(200)]))][-1].done
        with env.fork() as copy:
            try:
                data = env.checkpoint()
            except Unsupported as error:
                return error
            future = play(copy, random.Random(0), 300, done)
        for step, pair in enumerate(zip(future, resumed(other, data), strict=True)):
            assert same(*pair), f"step {step} differs"
        assert all(map(same, future[:20], play(env, random.Random(0), 20, done))), "saving moved it"
    return None


def resumed(env, data):
    return play(env, random.Random(0), 300, env.restore(data).done)


@pytest.mark.parametrize(
    "recipe", [*range(22), *(pytest.param(one, marks=pytest.mark.slow) for one in range(22, 200))]
)
def test_state_in_pure_python_is_never_refused_and_goes_on_exactly(url_of, recipe):
    assert check_recipe(url_of, recipe, native=False) is None


@pytest.mark.parametrize("recipe", range(8))
def test_native_state_is_replayed_exactly_or_refused_by_name(url_of, recipe):
    refusal = check_recipe(url_of, recipe, native=True)
    if recipe % 2 == 0:
        assert refusal is None
    else:
        assert ".frame is a builtins.generator" in str(refusal)
        assert "openenv.saving.register" in str(refusal)


@pytest.mark.extended
def test_the_walker_runs_alone_on_python_3_8(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    python = interpreter_of(OwnPython("3.8", ("numpy==1.17.5",)))
    shutil.copytree(Path(saving.__file__).parent, tmp_path / "walker")
    (tmp_path / "tests/state").mkdir(parents=True)
    for name in ("places.py", "imported_late.py", "on_old_python.py"):
        shutil.copy(Path(places.__file__).with_name(name), tmp_path / "tests/state")
    for recipe in range(0, len(places.PLACES), 4):
        run = [python, "-m", "tests.state.on_old_python", str(recipe)]
        saved = subprocess.check_output([*run, "save"], cwd=tmp_path)
        assert subprocess.check_output([*run, "load"], cwd=tmp_path, input=saved) == b"same\n"


def rewards(envs, steps):
    return [envs.step([1] * envs.num_envs)[1].tolist() for _ in range(steps)]


def test_the_global_generator_is_saved_and_refused_where_members_share_it():
    make = functools.partial(Six, "global")
    with openenv.make_vec(make, 2, num_workers=2) as envs:
        envs.reset(seed=0)
        rewards(envs, 8)
        saved, future = envs.state_dict(), rewards(envs, 20)
    with openenv.make_vec(make, 2, num_workers=2) as envs:
        envs.load_state_dict(saved)
        assert rewards(envs, 20) == future
    with openenv.make_vec(make, 2, num_workers=1) as envs:
        with pytest.raises(InvalidRequest, match=r"global numpy\.random.*shares its process"):
            envs.load_state_dict(saved)
        envs.reset(seed=0)
        with pytest.raises(Unsupported, match=r"global numpy\.random.*process of its own"):
            envs.state_dict()


def test_a_group_shares_its_caches_and_what_its_import_drew():
    """The second load is of what a group saved after a load."""
    saved = future = None
    for _ in range(3):
        with openenv.make_vec("gym:tests.state.sharing:Sharing", 3, num_workers=1) as envs:
            if saved is None:
                envs.reset(seed=0)
            else:
                envs.load_state_dict(saved)
                assert rewards(envs, 9) == future
            rewards(envs, 8)
            saved, future = envs.state_dict(), rewards(envs, 9)


def test_a_restore_runs_no_step(tmp_path):
    counter = tmp_path / "steps"
    with openenv.make(functools.partial(Six, counter=str(counter))) as env:
        env.reset(seed=0)
        pid = env.get_wrapper_attr("pid")()
        env.step(0), env.step(0)
        env.load_state_dict(env.state_dict())
        assert counter.read_text().count("step") == 2
        assert env.get_wrapper_attr("pid")() == pid


def test_snapshots_of_plain_state_are_data_and_those_of_any_other_are_processes(url_of):
    with session(url_of(MIXED)) as env:
        env.reset(seed=0, recipe=8)
        handles = [env.snapshot() for _ in range(200)]  # More than it may have processes.
        (_, first), (_, second) = env.expand([(one, {"action": 2}) for one in handles[:2]])
        assert same(first, second)
        assert same(env.step({"action": 2}), first)
    with session(url_of("gym:tests.state.mixed:Six")) as env:
        env.reset(seed=0, kind="file")
        with pytest.raises(Unsupported, match=r"env\.log is a _io\.TextIOWrapper.*__unsaved__"):
            env.checkpoint()
        handle, result = env.snapshot(), env.step({"action": 0})
        env.restore(handle)
        assert same(env.step({"action": 0}), result)


class Pid(gymnasium.Wrapper):
    def pid(self):
        return os.getpid()


def test_sparse_rewards_are_normalised_alike_after_a_recovery():
    def make():
        lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
        return Pid(gymnasium.wrappers.NormalizeReward(lake))

    def returns(env, kill):
        for episode in range(4):
            env.reset(seed=None if episode else 0)
            if kill and episode == 2:
                os.kill(env.get_wrapper_attr("pid")(), signal.SIGKILL)
            yield sum(env.step(action)[1] for action in (1, 1, 2, 1, 2, 2))

    with openenv.make(make, client_options={"recover": True}) as env:
        np.testing.assert_equal(list(returns(env, True)), list(returns(make(), False)))
        assert env.recoveries == 1


def test_recovery_says_at_the_first_reset_that_it_has_no_checkpoint(url_of):
    with session(url_of("gym:tests.state.mixed:Six"), recover=True) as env:
        with pytest.warns(UserWarning, match=r"env\.log is a _io\.TextIOWrapper"):
            env.reset(seed=0, kind="file")
