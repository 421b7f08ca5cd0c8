"""Atari with `fire_reset`, lives and clipping, against Stable-Baselines3's `AtariWrapper`."""

import contextlib

import ale_py
import gymnasium
import numpy as np
import pytest

import openenv
from openenv.recording import record, replay
from tests.support.servers import running_server

pytestmark = pytest.mark.slow

RECIPE = {"noop_max": 30, "fire_reset": True, "episodic_life": True, "clip_rewards": True}


@pytest.fixture(scope="module")
def url():
    with running_server("atari_env") as server:
        yield server.url


def wrapped(game, max_frames, monkeypatch):
    from stable_baselines3.common import atari_wrappers
    from stable_baselines3.common.monitor import Monitor

    # It only changes pixels, and needs OpenCV. The RAM is compared instead.
    monkeypatch.setattr(atari_wrappers, "WarpFrame", lambda env, **size: env)
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"{game}NoFrameskip-v4", max_num_frames_per_episode=max_frames)
    return atari_wrappers.AtariWrapper(Monitor(env))


# Qbert shows no lives for a while before it ends. Skiing has no FIRE, and scores at every frame.
@pytest.mark.parametrize(
    ("game", "max_frames"),
    [("Breakout", 108_000), ("SpaceInvaders", 108_000), ("Qbert", 108_000), ("Skiing", 601)],
)
def test_two_whole_games_equal_atari_wrapper(url, game, max_frames, monkeypatch):
    theirs = wrapped(game, max_frames, monkeypatch)
    ale, random, games = theirs.unwrapped.ale, np.random.default_rng(0), []
    with openenv.make(url, game_name=game, obs_type="ram", max_frames=max_frames, **RECIPE) as ours:
        theirs.reset(seed=3)
        assert np.array_equal(ours.reset(seed=3)[0], ale.getRAM())
        while len(games) < 2:
            action = int(random.integers(ours.action_space.n))
            ram, *outcome, info = ours.step(action)
            _, *expected, their_info = theirs.step(action)
            assert outcome == expected and np.array_equal(ram, ale.getRAM())
            assert ("episode" in info) == ("episode" in their_info)
            if "episode" in info:
                assert info["episode"] == {key: their_info["episode"][key] for key in "rl"}
                games.append(info["episode"]["r"])
            if outcome[1] or outcome[2]:
                theirs.reset()
                assert np.array_equal(ours.reset()[0], ale.getRAM())
    assert any(games)


def test_sb3s_vector_logs_the_same_game_while_it_is_recorded(url, tmp_path, monkeypatch):
    from openenv.adapters.sb3 import make_vec_env

    theirs, random, info = wrapped("Breakout", 108_000, monkeypatch), np.random.default_rng(1), {}
    ours = make_vec_env(url, 1, seed=3, game_name="breakout", obs_type="ram", **RECIPE)
    with contextlib.closing(ours), record(ours, tmp_path / "run"):
        ours.reset()
        theirs.reset(seed=3)
        while "episode" not in info:
            action = int(random.integers(4))
            _, rewards, dones, (our_info,) = ours.step(np.array([action]))
            _, reward, terminated, _, info = theirs.step(action)
            assert (rewards[0], dones[0]) == (reward, terminated)
            assert ("episode" in our_info) == ("episode" in info)
            if terminated:
                theirs.reset()
    assert [our_info["episode"][key] for key in "rl"] == [info["episode"][key] for key in "rl"]
    report = replay(tmp_path / "run", url)
    assert report.matches and report.episodes == 6
