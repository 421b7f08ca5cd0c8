"""The evaluation command."""

import csv
import json
import signal
import subprocess
import sys

import psutil
import pytest

from atari_env import AtariAction, evaluate, report
from atari_env.scores import ATARI57
from atari_env.server.atari_environment import AtariEnvironment
from openenv import cli
from tests.support.servers import alive, wait_until

pytestmark = pytest.mark.extended

COMMAND = [sys.executable, "-m", "atari_env.evaluate"]


def run(folder, *arguments):
    return subprocess.run(
        [*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )


def table(folder):
    with (folder / "atari-scores.csv").open(newline="") as file:
        return {row["game"]: row for row in csv.DictReader(file)}


def test_the_summary_of_known_scores():
    normalised = {"pong": -1, "boxing": 0, "alien": 0.5, "hero": 2.5, "qbert": 18}
    rows = [report.game_row(report.GameResult("tetris", [3.0], {}))]
    for game, value in normalised.items():
        random, human = ATARI57[game]
        score = random + value * (human - random)
        rows.append(report.game_row(report.GameResult(game, [score - 2, score + 2], {})))
    assert [row["standard_error"] for row in rows] == [None, *[pytest.approx(2)] * 5]
    summary = {row["game"]: row["human_normalised"] for row in report.summary_rows(rows)}
    assert summary == pytest.approx({"mean": 4, "median": 0.5, "interquartile_mean": 1})


def test_a_policy_gets_whole_unclipped_games(tmp_path, atari_url):
    (tmp_path / "policy.py").write_text("def fire(seen):\n    return seen.legal_actions[1]\n")
    settings = {"max_frames": 2500, "episodic_life": True, "clip_rewards": True, "frameskip": 20}
    result = run(
        tmp_path,
        *("--url", atari_url, "--policy", "policy:fire", "--episodes", "1", "--seed", "3"),
        *("--games", "SpaceInvaders,Pong"),
        *(f"--set={name}={value}" for name, value in settings.items()),
    )
    assert (result.returncode, result.stderr) == (0, "")

    env = AtariEnvironment(game_name="space_invaders", preset="dqn", **settings)
    seen, lives_lost = env.reset(seed=3), 0
    while not seen.game_over:
        lives_lost += seen.done
        seen = env.reset(continue_game=True) if seen.done else env.step(AtariAction(action_id=1))
    assert lives_lost > 0

    rows = table(tmp_path)
    assert list(rows) == ["pong", "space_invaders", "mean", "median", "interquartile_mean"]
    row = rows["space_invaders"]
    assert float(row["mean_score"]) == seen.score > 50
    assert float(row["human_normalised"]) == pytest.approx((seen.score - 148) / (1668.7 - 148))
    assert (row["preset"], row["frameskip"], row["seed"]) == ("dqn", "20", "3")
    assert "interquartile_mean" in result.stdout
    assert "DeepMind" in result.stdout


def test_openenv_run_reports_the_human_normalised_score(atari_url, capsys):
    settings = ["game_name=Breakout", "episodic_life=true", "obs_type=ram"]
    arguments = ["run", atari_url, "--seed", "1", "--json", *(f"--set={one}" for one in settings)]
    assert cli.main(arguments) == 0
    printed = json.loads(capsys.readouterr().out)
    normalised = printed["normalised_score"]
    assert normalised["mean"] == pytest.approx((printed["mean_return"] - 1.7) / (30.5 - 1.7))
    assert normalised["label"] == "human-normalised score"
    assert "DeepMind" in normalised["credit"]


def test_a_failure_keeps_the_finished_games_and_gives_no_summary(tmp_path, atari_url):
    (tmp_path / "policy.py").write_text("def act(observation):\n    return {'action_id': 5}\n")
    result = run(
        tmp_path,
        *("--url", atari_url, "--policy", "policy:act", "--set", "max_frames=60"),
        *("--workers", "1", "--episodes", "1", "--games", "pong", "breakout"),
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: breakout: action_id 5 is out of range")
    assert result.stderr.count("\n") == 1
    assert list(table(tmp_path)) == ["pong"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--games", "pnog"], "Nearest: pong"),
        (["--games", "ALE/Pong-v5"], "implies a protocol"),
        (["--set", "frame_skip=2"], "frame_skip"),
        (["--set", "game_name=pong"], "--games"),
        (["--policy", "math:pi"], "not a function"),
        (["--policy", "no_such_module:act"], "no_such_module"),
        (["--output", "missing/scores.csv"], "Cannot write"),
    ],
    ids=str,
)
def test_mistakes_are_refused_before_any_play(arguments, reason, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert evaluate.main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
    assert not list(tmp_path.iterdir())


def test_ctrl_c_leaves_no_process(tmp_path):
    (tmp_path / "policy.py").write_text(
        "import pathlib, time\n"
        "def act(observation):\n"
        "    pathlib.Path('playing').touch()\n"
        "    time.sleep(200)\n"
    )
    command = [*COMMAND, "--policy", "policy:act", "--workers", "1"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            wait_until((tmp_path / "playing").exists, 120, "the policy's first call")
            family = process.children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b""
        assert process.returncode == 130
    assert family
    wait_until(lambda: not any(alive(one.pid) for one in family), what="every process to end")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_all_57_games_by_default(tmp_path):
    result = run(tmp_path, "--episodes", "1", "--set", "max_frames=400")
    assert (result.returncode, result.stderr) == (0, "")
    assert list(table(tmp_path)) == [*sorted(ATARI57), "mean", "median", "interquartile_mean"]
