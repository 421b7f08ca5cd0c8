"""Every game and data set, against the library in process."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(("kind", "fewest"), [("reasoning-gym", 105), ("textarena", 400)])
def test_the_text_and_rewards_are_the_librarys(kind, fewest, tmp_path):
    command = [sys.executable, "-m", "tests.text.comparing", kind, tmp_path / "outcomes"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": "0"}, check=True)
    outcomes = dict(map(json.loads, (tmp_path / "outcomes").read_text().splitlines()))
    others = {name: outcome for name, outcome in outcomes.items() if outcome != "same"}
    print(f"{len(outcomes) - len(others)} of {len(outcomes)} are the same.", *others.items())
    assert not [one for one in others.items() if one[1].startswith("DIFFERS")]
    assert len(outcomes) - len(others) >= fewest
