import subprocess
import sys

import pandas as pd
import pytest

from openenv.errors import InvalidRequest
from openenv.recording import Recording, replay
from tests.recording.support import command
from tests.support.servers import wait_until

# Past the limit a write is cut short and the next one fails, as on a full disk.
_FILLS_UP = """
import resource, sys
from openenv.core import GenericEnvClient
from openenv.errors import OpenEnvError
from openenv.recording import record

resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
with GenericEnvClient(sys.argv[1], arrays=True) as env, record(env, sys.argv[2]):
    env.reset(length=None)
    errors = []
    while len(errors) < 2:
        try:
            env.step({"push": 1})
        except OpenEnvError as error:
            errors.append(error)
    print(env.state()["step_count"], *errors, sep="\\n")
"""


def test_a_cut_at_any_byte_keeps_every_whole_row(recorded):
    path = recorded / "steps.jsonl"
    whole = path.read_bytes()
    rows = list(Recording(recorded))
    for size in [*range(700), *range(len(whole) - 5, len(whole))]:
        path.write_bytes(whole[:size])
        assert list(Recording(recorded)) == rows[: whole[: size + 1].count(b"\n")]


@pytest.mark.parametrize("spare", [0, 40])
def test_replay_checks_what_is_there_and_says_that_it_is_cut(recorded, walk_url, spare, capsys):
    path = recorded / "steps.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:9]) + lines[9][:spare])
    assert command(capsys, "replay", recorded, "--target", walk_url)[:2] == (
        0,
        "No difference in 7 steps of 2 episodes.\nThe recording is cut off after 9 whole rows.\n",
    )
    path.write_text(lines[0][:spare])
    with pytest.raises(InvalidRequest, match="before its first whole row"):
        replay(recorded, walk_url)


def test_a_killed_run_replays(walk_url, folder):
    path = folder / "steps.jsonl"
    arguments = ["run", walk_url, "--set", "length=none", "--record", folder]
    with subprocess.Popen([sys.executable, "-m", "openenv", *arguments]) as process:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 20_000)
        finally:
            process.kill()
    report = replay(folder, walk_url)
    assert (report.matches, report.cut_off) == (True, True)
    assert report.steps == path.read_bytes().count(b"\n") - 1 > 50


def test_a_full_disk_stops_the_episode_and_keeps_whole_rows(walk_url, folder):
    arguments = [sys.executable, "-B", "-c", _FILLS_UP, walk_url, folder]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    steps, first, second = output.splitlines()
    assert f"File too large. The call ran, and the recording ends after call {steps}." in first
    assert "The call was not made" in second
    assert len(pd.read_json(folder / "steps.jsonl", lines=True)) == int(steps)
    report = replay(folder, walk_url)
    assert (report.matches, report.cut_off, report.steps) == (True, True, int(steps) - 1)
