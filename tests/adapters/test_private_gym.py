"""A private server, which gets its Gymnasium environment from the program that starts it."""

import enum
import functools
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import openenv
from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest, OpenEnvError, Unauthorized, Unsupported
from openenv.recording import record, replay
from tests.adapters.compare import assert_same
from tests.adapters.zoo import PREFIX, Walk
from tests.recovery.support import flows_of
from tests.support.servers import ROOT

extended = pytest.mark.extended


def test_objects_and_wrappers_reach_the_server_which_nobody_else_can_use():
    Mode = enum.Enum("Mode", "EASY HARD")
    ballast = np.arange(500_000)  # More than a pipe holds.

    def factory(mode, prize_for, log_path, table):
        env = Walk(4, log_path=log_path)
        env.prize = prize_for(mode) + table[-1]
        return env

    arguments = {"mode": Mode.HARD, "prize_for": lambda one: one.value, "log_path": "/a/b"}
    halve = functools.partial(wrappers.TransformReward, func=lambda reward: reward / 2)
    wrap = [halve, wrappers.RecordEpisodeStatistics]
    with openenv.make(factory, wrappers=wrap, table=ballast, **arguments) as env:
        env.reset()
        env.step(0)
        twin = env.fork()
        assert env.step(1)[4]["episode"]["r"] == 500_001 / 2
        assert env.get_wrapper_attr("more") == {"log_path": "/a/b"}
        with pytest.raises(Unauthorized):
            GenericEnvClient(flows_of(env).client.base_url).sync().reset()
    with twin:  # It keeps the server running.
        assert twin.step(1)[2]


@extended
@pytest.mark.parametrize("isolation", ["auto", "spawn"])
def test_an_id_that_a_script_registers_is_served(tmp_path, isolation):
    (tmp_path / "beside.py").write_text("START = 3\n")
    (tmp_path / "train.py").write_text(f"""
import gymnasium, openenv, beside

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)
    def __init__(self, more):
        self.more = more
    def reset(self, *, seed=None, options=None):
        return beside.START + self.more, {{}}

gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=5, kwargs={{"more": 1}})
options = {{"env_vars": {{"OPENENV_ISOLATION": {isolation!r}}}}}
with openenv.make("gym:Mine-v0", client_options=options) as env:
    print(env.reset()[0], env.spec.max_episode_steps)
""")
    done = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    assert done.stdout == "4 5\n", done.stderr


@extended
def test_setting_an_attribute_changes_the_simulator():
    with openenv.make("gym:Pendulum-v1") as ours, gymnasium.make("Pendulum-v1") as theirs:
        results = []
        for env in (ours, theirs):
            assert env.set_wrapper_attr("g", 1.0)
            env.reset(seed=0)
            results.append(env.step(np.float32([0])))
    assert_same(*results)


@extended
def test_a_recording_keeps_the_arguments_and_does_not_pass_off_wrappers(tmp_path):
    target = PREFIX + "Walk-v0"
    with openenv.make(target, size=3, goal=(1, 0)) as env, record(env, tmp_path / "bare"):
        env.reset()
        assert env.step(0)[2]
    report = replay(tmp_path / "bare", target)
    assert (report.difference, report.steps) == (None, 1)
    wrapped = openenv.make("gym:CartPole-v1", wrappers=[wrappers.NormalizeReward])
    with wrapped, record(wrapped, tmp_path / "wrapped"):
        wrapped.reset()
    with pytest.raises(InvalidRequest, match="--target"):
        replay(tmp_path / "wrapped")


@extended
@pytest.mark.parametrize("workers", [None, 1])
def test_a_vector_takes_a_function_and_wrappers_and_reaches_attributes(workers):
    def wrap(env):
        return wrappers.TransformReward(env, lambda reward: -reward)

    goals = [{"goal": (1, 0)}, {"goal": (0, 2)}]
    with openenv.make_vec(
        Walk, member_settings=goals, wrappers=[wrap], size=4, num_workers=workers
    ) as envs:
        envs.set_attr("prize", [2.0, 3.0])
        assert envs.get_attr("goal") == ((1, 0), (0, 2))
        envs.reset(seed=0)
        assert envs.action_masks().tolist() == [[True, False], [False, True]]
        assert envs.step([0, 1])[1].tolist() == [-2, 0]
        assert envs.call("distance", np.array([1, 0]), scale=10) == (0, 20)


@extended
@pytest.mark.parametrize(
    ("target", "arguments", "error", "words"),
    [
        ("gym:Pendulum-v1", {"gg": 1}, InvalidRequest, "Did you mean 'g'"),
        (Walk, {}, InvalidRequest, "needs the argument 'size'"),
        (dict, {}, InvalidRequest, "returned dict, not a gymnasium.Env"),
        ("gym:LunarLander-v3", {}, OpenEnvError, r"pip install .*box2d"),
        ("gym:CartPol-v1", {}, OpenEnvError, "Did you mean: `CartPole`"),
    ],
)
def test_a_mistake_gets_its_fix_and_no_traceback(target, arguments, error, words):
    with pytest.raises(error, match=words) as caught:
        openenv.make(target, **arguments)
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    ("target", "arguments", "error", "words"),
    [
        (Walk, {"size": threading.Lock()}, InvalidRequest, "cannot be sent to the server"),
        (Walk(2), {}, InvalidRequest, "pass a function that makes it"),
        (Walk, {"wrappers": wrappers.Autoreset}, InvalidRequest, "must be a list"),
        ("chess_env", {"wrappers": [wrappers.Autoreset]}, Unsupported, "Wrap what make returns"),
    ],
)
def test_what_cannot_be_served_is_refused_before_a_server_starts(target, arguments, error, words):
    with pytest.raises(error, match=words):
        openenv.make(target, **arguments)


@extended
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gym:minigrid:MiniGrid-Empty-5x5-v0"], "Run pip install minigrid"),
        (["gym:highway-v0"], "Write gym:highway_env:highway-v0"),
        (["gym:HalfCheetah-v5"], "pip install"),
        (["gym:Pendulum-v1", "--set", "gg=1"], "Did you mean 'g'"),
        (["gym:<stdin>"], "openenv.make starts"),
    ],
)
def test_the_command_says_what_to_do_in_one_line(words, message):
    command = [sys.executable, "-m", "openenv", "serve", *words, "--port", "0"]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT, timeout=120
    )
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) == 1 and message in done.stderr, done.stderr


class Wordy(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({"place": gymnasium.spaces.Discrete(3)})
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"place": 0, "mission": "go"}, {}

    def step(self, action):
        return {"place": 1, "mission": "stop"}, 0.0, False, False, {}


def test_what_a_native_space_leaves_out_is_kept_in_info():
    with openenv.make(Wordy) as env:
        assert env.reset(seed=0) == env.reset() == ({"place": 0}, {"undeclared": {"mission": "go"}})
        assert env.step(0)[4] == {"undeclared": {"mission": "stop"}}
    with openenv.make_vec(Wordy, 2, num_workers=1) as envs:
        envs.reset()
        assert list(envs.step(np.array([0, 1]))[4]["undeclared"]["mission"]) == ["stop"] * 2
