"""Atari, chess and Gymnasium, on their real engines."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import openenv
from atari_env import AtariAction, AtariEnv
from openenv.core import GenericEnvClient
from openenv.recording import Recording, record, replay
from tests.recording.support import command, rows_of, save_rows
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def atari():
    with running_server("atari_env") as server:
        yield server.url


@pytest.fixture(scope="module")
def chess():
    with running_server("chess_env") as server:
        yield server.url


def play(capsys, url, folder, *flags, **settings):
    sets = [f"--set={name}={value}" for name, value in settings.items()]
    status, _, errors = command(capsys, "run", url, "--record", folder, *flags, *sets)
    assert status == 0, errors
    return rows_of(folder)


def test_sticky_actions_replay_exactly(atari, folder, capsys):
    rows = play(capsys, atari, folder, "--episodes", 2, "--max-steps", 200, preset="v5")
    report = replay(folder, atari)
    assert (report.difference, report.steps, report.cut_off) == (None, 400, False)
    # With another seed only the stickiness changes, and it must show.
    rows[0]["seed"] += 1
    save_rows(folder, rows)
    assert replay(folder, atari).difference.field == "observation.screen"


def test_each_life_continues_without_a_seed(atari, folder, capsys):
    settings = {"preset": "dqn", "episodic_life": True, "repeat_action_probability": 0.25}
    rows = play(capsys, atari, folder, "--seed", 0, game_name="breakout", **settings)
    resets = [(row.get("seed"), row["options"]) for row in rows if row["op"] == "reset"]
    assert resets == [(0, {})] + [(None, {"continue_game": True})] * 4
    report = replay(folder, atari)
    assert (report.difference, report.episodes, report.steps) == (None, 5, len(rows) - 5)


def test_a_reset_that_refuses_a_seed_is_made_without_one(atari, folder):
    with AtariEnv(atari) as env, record(env, folder):
        env.reset()
        env.reset(continue_game=True)
        env.step(AtariAction(action_id=2))
    assert "seed" not in rows_of(folder)[1]
    assert replay(folder, atari).matches


def test_a_flat_json_screen_has_the_arrays_digest(atari, folder):
    with GenericEnvClient(atari) as env, record(env, folder):
        assert len(env.reset().observation["screen"]) == 210 * 160 * 3
    assert replay(folder, atari).matches


@pytest.mark.parametrize(
    ("opponent", "moves"), [("random", 60), ("none", 60), ("stockfish", 30), ("moonfish", 4)]
)
def test_chess_replays_against_each_opponent(chess, folder, capsys, opponent, moves):
    rows = play(capsys, chess, folder, opponent=opponent, agent_color="random", max_moves=moves)
    assert rows[-1]["done"]
    report = replay(folder, chess)
    assert (report.difference, report.steps) == (None, len(rows) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "choice"),
    [("chess", {"opponent": name}) for name in ("random", "none", "stockfish", "moonfish")]
    + [("atari", {"game_name": name, "preset": "v5"}) for name in ("pong", "breakout")],
    ids=str,
)
def test_whole_games_replay_on_a_new_server(request, folder, capsys, server, choice):
    rows = play(capsys, request.getfixturevalue(server), folder, "--episodes", 2, **choice)
    report = replay(folder)
    assert (report.difference, report.steps) == (None, len(rows) - 2)


def test_a_gymnasium_loop_with_float32_actions_replays_by_its_id(folder):
    with openenv.make("gym:Pendulum-v1", g=9.81) as env, record(env, folder):
        env.reset()
        for _ in range(20):
            env.step(env.action_space.sample())
    report = replay(folder)
    assert (report.target, report.difference, report.steps) == ("gym:Pendulum-v1", None, 20)


def test_a_stopped_game_is_not_compared_with_humans(atari, capsys):
    _, output, _ = command(capsys, "run", atari, "--max-steps", 2)
    assert "2 steps, stopped" in output
    assert "normalised" not in output


def test_format_1_still_opens_and_replays(atari, chess):
    """The fixtures stand for users' files. Never record them again to make this pass."""
    pong = list(Recording(FIXTURES / "pong"))
    screen = pong[-1]["observation"]["screen"]
    assert (pong[0]["seed"], screen.dtype, screen.shape) == (2**64 - 1, np.uint8, (210, 160, 3))
    for name, url, steps in (("pong", atari, 24), ("chess", chess, 7)):
        report = replay(FIXTURES / name, url)
        assert (report.difference, report.steps) == (None, steps)
        assert (report.cut_off, report.edited_line, report.unchecked_calls) == (False, None, 0)


def test_a_replay_of_pong_films_its_screens(atari, tmp_path):
    replay(FIXTURES / "pong", atari, video=tmp_path / "pong.gif")
    with Image.open(tmp_path / "pong.gif") as gif:
        gif.seek(gif.n_frames - 1)
        last = np.asarray(gif.convert("RGB"))
    assert np.array_equal(last, list(Recording(FIXTURES / "pong"))[-1]["observation"]["screen"])


def test_chess_is_filmed_into_its_recordings_folder(chess, folder, capsys):
    play(capsys, chess, folder, "--max-steps", 3, "--video", folder / "a.mp4", opponent="random")
    with av.open(folder / "a.mp4") as video:
        assert (len(list(video.decode())), video.duration / av.time_base) == (4, 2)
