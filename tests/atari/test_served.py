"""Atari through a real server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from websockets.sync.client import connect

from atari_env import AtariAction, AtariEnv
from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest
from tests.atari.reference import Remote, compare, gymnasium_dqn, play
from tests.support.servers import running_server

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def client(atari_url):
    with AtariEnv(base_url=atari_url).sync() as env:
        yield env


@pytest.mark.parametrize("example", ["atari_async.py", "atari_sync.py"])
@pytest.mark.parametrize("own_server", [False, True])
@pytest.mark.extended
def test_the_examples(atari_url, example, own_server):
    command = [sys.executable, EXAMPLES / example, *([] if own_server else [atari_url])]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "screen_shape: [210, 160, 3]\nframes: 40\nreward: 0.0 done: False\n"


def test_a_session_equals_gymnasium(client):
    compare(Remote(client), gymnasium_dqn("pong"), steps=70, preset="dqn")
    theirs = gymnasium.make("ALE/Pong-v5", max_num_frames_per_episode=200)
    seen = compare(Remote(client), theirs, steps=70, game_name="ALE/Pong-v5", max_frames=200)
    assert any(observation.truncated for observation in seen)


def test_snapshots_and_forks_cover_the_held_action_and_the_picture(client):
    env = Remote(client)
    env.reset(seed=1, game_name="breakout", preset="dqn", repeat_action_probability=0.75)
    for moment in range(4):
        now = play(env, 9, seed=moment)[-1]
        picture, state, handle = client.render(), client.state(), client.snapshot()
        with client.fork() as twin:
            future = [*play(env, 20), env.reset(), *play(env, 5)]
            assert np.array_equal(twin.render(), picture)
            other = Remote(twin)
            assert [*play(other, 20), other.reset(), *play(other, 5)] == future
        assert client.restore(handle).observation == now
        assert np.array_equal(client.render(), picture)
        assert client.state() == state
        assert play(env, 20) == future[:20]
        client.restore(handle)
        client.release(handle)


def test_settings_stay_and_survive_a_refused_reset(client):
    with pytest.raises(InvalidRequest, match="reset first"):
        client.step(AtariAction(action_id=0))
    client.reset(preset="dqn", frame_stack=2, mode=1, seed=np.int64(4))
    client.step(AtariAction(action_id=np.int64(2)))
    before = client.state()
    assert (before.preset, before.frame_stack, before.noop_max, before.seed) == ("dqn", 2, 30, 4)
    for options, reason in [
        ({"game_name": "joust"}, "two players"),
        ({"game_name": "pnog"}, "Nearest: pong"),
        ({"preset": "v5", "mode": 99}, "no mode 99"),
        ({"frame_skip": 2}, "frameskip"),
    ]:
        with pytest.raises(InvalidRequest, match=reason):
            client.reset(**options)
        assert client.state() == before
    assert client.reset(game_name="Space Invaders").observation.screen.shape == (2, 84, 84)
    assert client.state().mode is None
    assert client.describe().score.reference == 1668.7


def test_json_clients_get_a_flat_screen(atari_url, client):
    client.reset(seed=1)
    screen = client.step(AtariAction(action_id=2)).observation.screen.ravel().tolist()
    with GenericEnvClient(base_url=atari_url).sync() as generic:
        generic.reset(seed=1)
        assert generic.step({"action_id": 2}).observation["screen"] == screen

    action = {"action_id": 2, "game_name": "pong", "obs_type": "rgb", "full_action_space": False}
    with connect(atari_url.replace("http", "ws") + "/ws", proxy=None) as socket:
        for kind, data in [("reset", {"seed": 1}), ("step", action)]:
            socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(socket.recv())
    assert reply["data"]["observation"]["screen"] == screen


def test_variables_set_defaults_that_a_reset_can_override():
    variables = {"ATARI_GAME": "Breakout", "ATARI_OBS_TYPE": "ram", "ATARI_MODE": "4"}
    with (
        running_server("atari_env", "--set", "frameskip=2", env=variables) as server,
        AtariEnv(base_url=server.url).sync() as env,
    ):
        assert env.state().game_name == "breakout"
        assert env.reset().observation.screen.shape == (128,)
        assert (env.state().mode, env.state().frameskip) == (4, 2)
        assert env.reset(game_name="pong").observation.screen.shape == (128,)
        assert env.reset(preset="v5").observation.screen.shape == (210, 160, 3)
        assert (env.state().game_name, env.state().mode) == ("pong", None)


def test_a_bad_variable_stops_the_server_with_one_line():
    result = subprocess.run(
        [sys.executable, "-m", "atari_env.server.app"],
        env=os.environ | {"ATARI_GAME": "pnog"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("ATARI_GAME='pnog': Unknown game 'pnog'. Nearest: pong")
    assert result.stderr.count("\n") == 1
