"""A server's `--set seed=5` is played and stored, so the recording replays on any other."""

import numpy as np
import pytest

import openenv
from openenv.core import GenericEnvClient
from openenv.recording import record, replay
from tests.recording.support import command, rows_of
from tests.support.servers import running_server

TARGET = "gym:CartPole-v1"


@pytest.fixture(scope="module")
def url():
    with running_server(TARGET, "--set", "seed=5") as server:
        yield server.url


def seeds_in(folder):
    return [row["seed"] for row in rows_of(folder) if row["op"] == "reset"]


def test_a_client(url, tmp_path):
    with GenericEnvClient(url).sync() as env, record(env, tmp_path / "run"):
        for options in ({}, {"seed": 7}, {}, {"seed": None}):
            env.reset(**options)
    assert seeds_in(tmp_path / "run") == [5, 7, 5, 5]
    assert replay(tmp_path / "run", TARGET).matches


def test_a_vector_and_its_autoresets(url, tmp_path):
    with openenv.make_vec(url, 1, max_episode_steps=2) as envs, record(envs, tmp_path / "run"):
        envs.reset()
        for _ in range(4):
            envs.step(np.array([0]))
    assert seeds_in(tmp_path / "run/member_0") == [5, 5]
    assert replay(tmp_path / "run", TARGET).matches


def test_the_run_command(url, tmp_path, capsys):
    assert command(capsys, "run", url, "--record", tmp_path / "run")[0] == 0
    assert seeds_in(tmp_path / "run") == [5]


def test_the_next_life_does_not_get_it(tmp_path, capsys):
    settings = ("seed=5", "game_name=breakout", "episodic_life=true")
    with running_server("atari_env", *(f"--set={one}" for one in settings)) as server:
        status, _, errors = command(capsys, "run", server.url, "--record", tmp_path / "run")
        assert status == 0, errors
        rows = [row for row in rows_of(tmp_path / "run") if row["op"] == "reset"]
        assert [row.get("seed") for row in rows] == [5, None, None, None, None]
        assert replay(tmp_path / "run", server.url).matches
