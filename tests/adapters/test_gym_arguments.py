"""Constructor arguments and attributes, on a server at a URL."""

import copy
import os
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import openenv
from openenv.bridges.gym_apps import create_gym_app
from openenv.bridges.gym_recipe import Recipe
from openenv.errors import EnvError, InvalidRequest, SessionLost, Unsupported
from tests.adapters.compare import assert_same
from tests.adapters.zoo import PREFIX, Walk
from tests.support.servers import running_server

EXPOSED = "prize,more,distance,action_masks,np_random,step,nothing,map_file,pid"


@pytest.fixture(scope="module")
def url():
    flags = ("--expose", EXPOSED, "--set", "log_dir=/owners/own")
    with running_server(PREFIX + "Walk-v0", *flags) as server:
        yield server.url


@pytest.fixture
def env(url):
    with openenv.make(url, size=4) as env:
        yield env


def test_required_arguments_and_kwargs_arrive_as_they_were_given(url):
    more = {"pair": (1, 2), "mode": "hard", "map_file": "maps/a.txt"}
    with openenv.make(url, size=7, goal=(0, 1), **more) as env:
        assert env.observation_space.high.tolist() == [7, 7]
        assert env.get_wrapper_attr("more") == {"log_dir": "/owners/own", **more}
        env.reset()
        assert env.step(1)[1:3] == (1.0, True)


def test_a_missing_argument_is_named(url):
    with pytest.raises(InvalidRequest, match="Walk-v0 needs the argument 'size'"):
        openenv.make(url)


@pytest.mark.parametrize(
    "argument",
    [
        {"xml_file": "a"},
        {"log_dir": "/elsewhere"},
        {"level": "/etc/hosts"},
        {"level": "secret.txt"},
        {"level": b"~"},
        {"levels": ("a", "..")},
        {"config": {"inner": {"path": "a"}}},
        {"_private": 1},
    ],
)
def test_a_client_cannot_name_a_path(url, argument):
    with pytest.raises(InvalidRequest, match="--expose"):
        openenv.make(url, size=4, **argument)


def test_an_environment_that_needs_a_library_only_to_draw_plays_without_it():
    class Painted(Walk):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

        def __init__(self, render_mode=None):
            if render_mode:
                raise gymnasium.error.DependencyNotInstalled("pygame is not installed")
            super().__init__(2)

    assert Recipe(Painted).build({}).render_mode is None


def test_a_client_cannot_send_code(url):
    with pytest.raises(Unsupported, match="Only a server that is started here"):
        openenv.make(url, size=4, wrappers=[gymnasium.wrappers.FlattenObservation])
    with pytest.raises(InvalidRequest, match="is a client"):
        create_gym_app("openenv/Served-v0")


def test_what_is_set_before_the_first_reset_reaches_the_simulator(env):
    wrapped = gymnasium.wrappers.TimeLimit(env, 5)
    assert wrapped.set_wrapper_attr("prize", 3.5)
    wrapped.reset()
    assert [wrapped.step(action)[1] for action in (0, 1)] == [0, 3.5]


def test_what_was_set_outlives_a_lost_session(env):
    env.set_wrapper_attr("prize", 3.5)
    env.reset()
    os.kill(env.get_wrapper_attr("pid"), signal.SIGKILL)
    with pytest.raises(SessionLost):
        env.step(0)
    env.reset()
    assert [env.step(action)[1] for action in (0, 1)] == [0, 3.5]


def test_a_fork_before_the_first_reset_has_the_arguments(env):
    with env.fork() as twin:
        assert twin.reset()[0] in twin.observation_space


def test_methods_and_masks_are_the_real_environments(env):
    env.reset()
    env.step(0)
    assert_same(env.action_masks(), np.array([False, True]))
    distance = env.get_wrapper_attr("distance")
    assert_same(distance(np.array([[1, 0], [3, 3]]), scale=2), np.array([0, 10]))
    assert type(distance(np.array([3, 3]))) is np.int64
    with pytest.raises(EnvError, match="TypeError"):
        distance()
    assert env.step(1)[2]


def test_a_name_that_is_not_exposed_is_neither_read_nor_set(env):
    wrapped = gymnasium.wrappers.TimeLimit(env, 5)
    assert wrapped.has_wrapper_attr("prize") and not wrapped.has_wrapper_attr("goal")
    with pytest.raises(AttributeError, match="--expose goal"):
        env.get_wrapper_attr("goal")
    with pytest.raises(Unsupported, match="--expose goal"):
        wrapped.set_wrapper_attr("goal", (2, 2))


def test_what_cannot_work_is_refused(env):
    env.reset()
    assert not env.set_wrapper_attr("nothing", 1, force=False)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        env.get_wrapper_attr("nothing")
    with pytest.raises(InvalidRequest, match="Generator is not data"):
        env.set_wrapper_attr("np_random", np.random.default_rng(0))
    with pytest.raises(Unsupported, match="Generator, which is not data"):
        env._ask("get", "np_random")
    with pytest.raises(InvalidRequest, match="own step"):
        env._ask("call", "step", 0)


def test_a_deep_copy_is_independent_with_its_wrappers(env):
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(env)
    wrapped.reset(seed=0)
    wrapped.step(0)
    with copy.deepcopy(wrapped) as twin, env.fork() as bare:
        twin.set_wrapper_attr("prize", 9.0)
        assert twin.step(1)[4]["episode"]["r"] == 9
        assert bare.step(0)[0].tolist() == [2, 0]
        assert twin.action_space is not env.action_space
    assert wrapped.step(1)[4]["episode"]["r"] == 1


def test_the_spec_keeps_the_limits_and_survives_json(url, env):
    spec = EnvSpec.from_json(env.spec.to_json())
    assert (spec.max_episode_steps, spec.reward_threshold) == (9, 1.0)
    by_id = gymnasium.make("openenv:openenv/Served-v0", target=url, size=4)
    with gymnasium.make(spec) as again, by_id:
        assert again.unwrapped.spec == by_id.spec == env.spec
        assert_same(again.reset(seed=0), by_id.reset(seed=0))


def test_the_id_gives_gymnasiums_make_vec_one_vector(url):
    with gymnasium.make_vec("openenv:openenv/Served-v0", 3, target=url, size=4) as envs:
        assert type(envs).__name__ == "ServedVectorEnv" and len(envs.reset(seed=0)[0]) == 3


def passes_its_keywords_on(**keywords):
    return gymnasium.make("CartPole-v1", **keywords)


@pytest.mark.parametrize("target", ["gym:CartPole-v1", passes_its_keywords_on])
def test_the_id_refuses_frameskip_in_the_words_that_torchrl_retries_on(target):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gymnasium.make("openenv:openenv/Served-v0", target=target, frameskip=1)


def test_the_id_is_registered_whichever_is_imported_first():
    script = """
import sys, openenv
assert "gymnasium" not in sys.modules
import gymnasium
gymnasium.spec("openenv/Served-v0")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    script = "import gymnasium, openenv; gymnasium.spec('openenv/Served-v0')"
    subprocess.run([sys.executable, "-c", script], check=True)
