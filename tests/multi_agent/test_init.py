"""`openenv init --from-pettingzoo` and `--from-openspiel`."""

import pytest

from tests.authoring.support import assert_ruff_is_content, openenv, python

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("flag", "game", "setting", "needs"),
    [
        ("--from-pettingzoo", "pettingzoo.classic.rps_v2", "max_cycles=3", "pettingzoo[classic]"),
        ("--from-openspiel", "kuhn_poker(players = 3)", "players=4", "open-spiel"),
    ],
)
def test_what_it_generates_validates_and_passes_its_own_tests(flag, game, setting, needs, tmp_path):
    python("-m", "openenv", "init", "my_game", flag, game, cwd=tmp_path)
    folder = tmp_path / "my_game"
    assert needs in (folder / "pyproject.toml").read_text()
    assert_ruff_is_content(".", cwd=folder)
    checked = openenv("validate", folder, "--set", setting)
    assert checked.status == 0 and "skip" not in checked.out, checked.out + checked.err
    assert "2 passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", cwd=folder)


def test_a_wrong_name_writes_nothing(tmp_path):
    refused = openenv("init", "my_game", "--from-openspiel", "kuhn", "-o", tmp_path)
    assert refused.status == 1 and "kuhn_poker" in refused.err
    assert not list(tmp_path.iterdir())
