"""Follows the manual's pages for authors, as a reader would."""

import contextlib
import json
import re

import pytest

from tests.authoring import tutorial
from tests.authoring.support import openenv, python, write
from tests.authoring.tutorial import COMMANDS, FILES, PAGE
from tests.support.servers import ROOT

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    assert len(FILES) == PAGE.count("```python")
    with contextlib.chdir(folder := tmp_path_factory.mktemp("walkthrough")):
        assert openenv(*COMMANDS["init"]).status == 0
        yield write(folder, FILES)


def test_the_wrapper_validates():
    done = openenv(*COMMANDS["validate"])
    assert (done.status, done.out.splitlines()[-1]) == (0, "14 passed"), done.out


@pytest.mark.slow
@pytest.mark.parametrize("game", ["catch", "cliff_walking"])
def test_each_other_game_validates(game):
    done = openenv(*COMMANDS["validate"], "--set", f"game={game}")
    assert done.status == 0, done.out


def test_catch_is_won_or_lost_in_nine_steps():
    episodes = json.loads(openenv(*COMMANDS["run"], "--json").out)["episodes"]
    assert [(one["steps"], abs(one["total_reward"])) for one in episodes] == [(9, 1)] * 3


def test_the_build_context_asks_for_the_benchmark(folder, tmp_path):
    tutorial.list_the_benchmark(folder)
    assert openenv(*COMMANDS["build"], "--export", tmp_path / "context").status == 0
    assert "\nopen-spiel\n" in (tmp_path / "context/.openenv/requirements.txt").read_text()


def test_the_client_plays_2048(folder):
    *tiles, label, score = python("play.py", cwd=folder).split()
    # It starts with two tiles and each move adds one, a 2 or a 4. Merging keeps their sum.
    assert len(tiles) == 16 and 2 * 12 <= sum(map(int, tiles)) <= 4 * 12
    assert label == "score" and float(score) > 0


def test_the_player_learns_as_the_tutorial_shows(folder):
    printed = python(*tutorial.TRAIN_HERE, cwd=folder)
    assert printed == tutorial.LESSONS
    scores = [float(line.split()[-1]) for line in printed.splitlines()]
    assert scores == sorted(scores) and scores[0] < 0 and scores[-1] == 1


@pytest.mark.slow
def test_the_references_examples_validate(folder):
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/reference/environments.md").read_text()
    )
    write(folder, {"walk.py": "".join(blocks) + "hooked = create_app(WithEngine, Move, View)"})
    for app in ("app", "hooked"):
        assert openenv("validate", f"walk:{app}").out.endswith("14 passed\n")
