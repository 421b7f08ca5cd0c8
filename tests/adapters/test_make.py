"""``openenv.make`` on real servers."""

import subprocess
import sys

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env

import openenv
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, SessionLost, Unsupported
from tests.adapters.compare import assert_same
from tests.adapters.zoo import Clock
from tests.support.servers import ROOT, alive, running_server, wait_until

CLASSIC = ["gym:CartPole-v1", "gym:Pendulum-v1", "Mirror-v0"]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|unconventional shape)")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        *((target, {}) for target in CLASSIC),
        ("atari_env", {}),
        pytest.param("atari_env", {"preset": "dqn"}, marks=pytest.mark.slow),
        pytest.param("atari_env", {"preset": "v5", "obs_type": "ram"}, marks=pytest.mark.slow),
        ("chess_env", {"opponent": "random"}),
    ],
)
@pytest.mark.extended
def test_gymnasiums_checker_passes(served, closing, target, settings):
    check_env(closing(openenv.make(served(target), **settings)))


@pytest.mark.parametrize("target", CLASSIC)
def test_it_equals_the_environment_in_process(served, closing, target):
    ours = closing(openenv.make(served(target)))
    theirs = gymnasium.make(target.removeprefix("gym:"), disable_env_checker=True)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_same(ours.reset(seed=3), theirs.reset(seed=3))
    theirs.action_space.seed(0)
    for _ in range(220):
        action = theirs.action_space.sample()
        expected = theirs.step(action)
        assert_same(ours.step(action), expected)
        if expected[2] or expected[3]:
            assert_same(ours.reset(), theirs.reset())


def test_nan_and_infinities_survive_both_ways(served, closing):
    env = closing(openenv.make(served("Mirror-v0")))
    env.reset(seed=0)
    action = env.action_space.sample() | {"open": np.array([[np.nan, np.inf], [-np.inf, 5e-324]])}
    assert_same(env.step(action)[0], action)


def test_a_float64_action_is_not_rounded_to_the_spaces_dtype(served, closing):
    ours, theirs = closing(openenv.make(served("gym:Pendulum-v1"))), gymnasium.make("Pendulum-v1")
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    assert ours.step(np.array([0.1]))[1] == theirs.step(np.array([0.1]))[1]


def test_settings_options_and_pictures_are_gymnasiums(served, closing):
    arguments = {"g": 1.6, "max_episode_steps": 1, "render_mode": "rgb_array"}
    ours = closing(openenv.make(served("gym:Pendulum-v1"), **arguments))
    theirs = closing(gymnasium.make("Pendulum-v1", **arguments))
    options = {"x_init": 0.5}
    assert_same(ours.reset(seed=0, options=options), theirs.reset(seed=0, options=options))
    assert_same(ours.step(np.float32([1])), theirs.step(np.float32([1])))
    assert_same(ours.render(), theirs.render())
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]


def test_a_step_can_both_terminate_and_truncate(served, closing):
    env = closing(openenv.make(served("Clock-v0"), max_episode_steps=1))
    env.reset()
    assert env.step(Clock.STOP)[2:4] == (True, True)


@pytest.mark.parametrize("never", [None, -1])
def test_the_limit_can_be_lifted(served, closing, never):
    env = closing(openenv.make(served("Clock-v0"), max_episode_steps=never))
    env.reset()
    assert not any(env.step(Clock.WALK)[3] for _ in range(6))


def test_standard_wrappers_work_on_top(served, closing):
    def wrap(env):
        env = wrappers.ClipAction(wrappers.RescaleAction(env, np.float32(-1), np.float32(1)))
        env = wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 5))
        env = wrappers.NormalizeReward(wrappers.NormalizeObservation(env))
        env = wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3))
        return wrappers.Autoreset(wrappers.OrderEnforcing(env))

    ours = closing(wrap(openenv.make(served("gym:Pendulum-v1"))))
    theirs = wrap(gymnasium.make("Pendulum-v1"))
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for action in np.linspace(-2, 2, 12, dtype=np.float32):
        assert_same(ours.step(action[None])[:4], theirs.step(action[None])[:4])
    assert list(ours.get_wrapper_attr("return_queue")) == list(
        theirs.get_wrapper_attr("return_queue")
    )
    assert ours.spec.id == "openenv/Pendulum-v1"


def test_image_wrappers_work_on_atari(served, closing):
    env = wrappers.RenderCollection(openenv.make(served("atari_env"), render_mode="rgb_array"))
    env = wrappers.GrayscaleObservation(wrappers.MaxAndSkipObservation(env, 2))
    env = closing(wrappers.FrameStackObservation(wrappers.ResizeObservation(env, (84, 84)), 4))
    env.reset(seed=0)
    observation, *_, info = env.step(0)
    assert observation.shape == (4, 84, 84) and observation.any()
    assert info["episode_frame_number"] == 8
    assert [frame.shape for frame in env.render()] == [(210, 160, 3)] * 3


def test_ataris_spaces_follow_its_settings(served, closing):
    env = closing(openenv.make(served("atari_env"), game_name="breakout", preset="dqn"))
    assert env.observation_space == gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    assert env.action_space == gymnasium.spaces.Discrete(4)
    env.reset(options={"clip_rewards": True})
    with pytest.raises(OpenEnvError, match=r"action space Discrete\(6\), not Discrete\(4\)"):
        env.reset(options={"game_name": "pong"})
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    observation, info = env.reset()
    assert (observation.shape, info["game_name"]) == ((4, 84, 84), "breakout")


def test_only_a_bare_reset_after_a_lost_life_continues_the_game(served, closing):
    env = closing(openenv.make(served("atari_env"), game_name="breakout", episodic_life=True))

    def lose_a_life():
        while not env.step(1)[2]:
            pass

    assert env.reset(seed=0)[1]["lives"] == 5
    lose_a_life()
    assert env.reset()[1]["lives"] == 4
    assert env.reset()[1]["lives"] == 5
    lose_a_life()
    assert env.reset(seed=0)[1]["lives"] == 5


def test_chess_is_played_through_its_mask(served, closing):
    fen = "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
    env = closing(openenv.make(served("chess_env"), opponent="random", fen=fen))
    for _ in range(2):  # An option for one episode, given to make, holds for each.
        observation, info = env.reset()
        assert info["fen"] == fen
        np.testing.assert_array_equal(env.action_masks(), observation["action_mask"])
        assert env.step(6 * 64)[1:4] == (1, True, False)
    env.reset(options={"fen": "R5k1/5ppp/8/8/8/8/8/4K3 b - - 1 1"})
    with pytest.raises(InvalidRequest, match="over as soon as it was reset"):
        env.step(0)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (Clock.CRASH, SessionLost, "SIGABRT"),
        (Clock.RAISE, EnvError, "no dividing today"),
        (Clock.MISSHAPE, OpenEnvError, r"expected the shape \(2,\), not \(9,\)"),
    ],
)
def test_a_failed_step_needs_a_reset_which_keeps_the_settings(
    served, closing, action, error, words
):
    env = closing(openenv.make(served("Clock-v0"), stride=5))
    env.reset()
    with pytest.raises(error, match=words):
        env.step(action)
    with pytest.raises(InvalidRequest, match="cannot be trusted"):
        env.step(Clock.WALK)
    env.reset()
    assert env.step(Clock.WALK)[0][0] == 5


def test_refused_calls_change_nothing(served, closing):
    env = closing(openenv.make(served("Clock-v0")))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset(seed=np.int64(1))
    for action in (8, -1, 0.5, "0", None, [0, 0]):
        with pytest.raises(InvalidRequest, match="Invalid action: expected"):
            env.step(action)
    with pytest.raises(InvalidRequest, match="seed"):
        env.reset(seed=-1)
    assert env.step(Clock.STOP)[0][0] == 1
    with pytest.raises(gymnasium.error.ResetNeeded, match="has ended"):
        env.step(0)
    env.close()
    with pytest.raises(InvalidRequest, match="closed"):
        env.reset()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"strides": 2}, InvalidRequest, "Did you mean 'stride'"),
        ({"log_path": "x"}, InvalidRequest, "Unknown reset option 'log_path'"),
        ({"width": "wide"}, InvalidRequest, "Clock-v0 refused"),
        ({"max_episode_steps": 0}, InvalidRequest, "max_episode_steps"),
        ({"seed": 1}, InvalidRequest, "Pass the seed to reset"),
        ({"render_mode": "rgb_array"}, Unsupported, "draws nothing"),
    ],
)
def test_bad_arguments_are_refused_by_make(served, arguments, error, words):
    with pytest.raises(error, match=words):
        openenv.make(served("Clock-v0"), **arguments)


@pytest.mark.slow
def test_closing_stops_the_server_that_make_started():
    before = {child.pid for child in psutil.Process().children(recursive=True)}
    with openenv.make("gym:CartPole") as env:
        env.reset()
        started = {child.pid for child in psutil.Process().children(recursive=True)} - before
    assert started
    wait_until(lambda: not any(map(alive, started)))


def test_one_slot_a_token_and_the_servers_defaults_are_enough(closing):
    flags = ("--max-sessions", "1", "--token", "sesame", "--set", "width=3")
    with running_server("gym:tests.adapters.zoo:Clock-v0", *flags) as server:
        with openenv.make(server.url, client_options={"token": "sesame"}) as env:
            assert env.reset()[0].shape == env.observation_space.shape == (3,)
            assert "sesame" not in repr(env.spec)
        with openenv.make(
            server.url, client_options={"token": "sesame", "transport": "http"}
        ) as env:
            env.reset()
            assert env.step(0)[0][0] == 1


def test_the_training_process_needs_no_simulator(served):
    script = f"""
import sys
for name in ("ale_py", "chess", "moonfish", "fastapi", "torch"):
    sys.modules[name] = None
import openenv
from chess_env.pettingzoo_env import ChessAECEnv
for env in (openenv.make({served("atari_env")!r}), ChessAECEnv({served("chess_env")!r})):
    env.reset()
    env.step(1)
    env.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
