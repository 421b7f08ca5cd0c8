import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording import Recording, record, replay
from tests.recording.support import command, edit_header, rows_of, save_rows

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    ("index", "column", "value", "place", "detail"),
    [
        (8, "reward", 5, (2, 2, "reward"), "recorded 5, now -1.0"),
        (3, "reward", 0.100001, (1, 3, "reward"), "recorded 0.100001, now 0.1"),
        (5, "done", False, (1, 5, "done"), "recorded False, now True"),
        (5, "truncated", True, (1, 5, "truncated"), "recorded True, now False"),
        (4, "action", {"push": 1, "echo": 2}, (1, 4, "observation.echo"), "now 2, with digest"),
        (4, "action", {"pull": 1}, (1, 4, "error"), "recorded no error, now refused"),
        (6, "seed", 3, (2, 1, "observation.position"), "with digest"),
        (0, "settings", {"length": 2}, (1, 2, "done"), "recorded False, now True"),
        (0, "settings", {"width": 2}, (1, 0, "error"), "Unknown reset option 'width'"),
        (2, "digests", {"gone": "0"}, (1, 2, "observation.gone"), "now missing"),
        (2, "error", {"kind": "refused"}, (1, 2, "error"), "now no error"),
    ],
)
def test_an_edit_is_found(recorded, walk_url, index, column, value, place, detail):
    rows = rows_of(recorded)
    rows[index][column] = value
    save_rows(recorded, rows)
    report = replay(recorded, walk_url)
    found = report.difference
    assert (found.episode, found.step, found.field) == place
    assert detail in found.detail
    assert report.edited_line == index + 1


def test_the_command_names_the_step_and_the_field(recorded, walk_url, capsys):
    arguments = ("replay", recorded, "--target", walk_url)
    assert command(capsys, *arguments) == (0, "No difference in 10 steps of 2 episodes.\n", "")
    rows = rows_of(recorded)
    rows[8]["action"]["push"] = 1
    save_rows(recorded, rows)
    assert command(capsys, *arguments)[:2] == (
        1,
        "Episode 2, step 2 (line 9): reward differs: recorded -1.0, now 1.0. "
        "So do observation.position, observation.trail.\n"
        f"6 steps matched before it, on {walk_url}.\n"
        "Line 9 was edited after it was recorded.\n",
    )
    report = json.loads(command(capsys, *arguments, "--json")[1])
    assert (report["matches"], report["difference"]["field"]) == (False, "reward")


def test_full_observations_show_both_values(env, walk_url, folder):
    with record(env, folder, observations=True):
        env.reset(seed=1, start=2)
    (row,) = rows_of(folder)
    save_rows(folder, [row | {"observation": row["observation"] | {"pushes": [-1, 3]}}])
    assert replay(folder, walk_url).difference.detail == "at [1], recorded 3, now 1"
    save_rows(folder, [row | {"options": {"start": 3}}])
    found = replay(folder, walk_url, ignore=["position"]).difference
    assert found.detail == "6 of 6 values, first at [0, 0]: recorded 2.0, now 3.0"


def test_a_field_that_always_differs_can_be_ignored(env, walk_url, folder):
    with record(env, folder):
        env.reset()
        env.step({"push": 1, "stunt": "clock"})
    found = replay(folder, walk_url, ignore=["meta"]).difference
    assert found.field == "observation.metadata.time"
    for name in ("metadata", "metadata.time", found.field):
        assert replay(folder, walk_url, ignore=[name]).matches


def test_a_field_added_later_is_named_and_is_no_difference(recorded, walk_url):
    rows = rows_of(recorded)
    for row in rows:
        del row["digests"]["trail"]
        row.get("settings", {}).pop("scale", None)
    save_rows(recorded, rows)
    report = replay(recorded, walk_url)
    assert (report.matches, report.new_fields) == (True, ["settings.scale", "observation.trail"])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text} \n\n".encode(),
        lambda text: text.replace(".0,", ",").replace('{"call"', '{"note":1,"call"').encode(),
    ],
    ids=["notepad", "powershell", "no-last-newline", "blank-lines", "jq-with-a-new-column"],
)
def test_saving_it_again_changes_nothing(recorded, walk_url, save):
    for path in recorded.iterdir():
        path.write_bytes(save(path.read_text()))
    report = replay(recorded / "steps.jsonl", walk_url)
    assert (report.steps, report.cut_off, report.edited_line) == (10, False, None)


@pytest.mark.parametrize(
    ("index", "line", "problem"),
    [
        (3, "", "line 5, holds call 5 in the place of call 4"),
        (3, '{"call": 4', "line 4, is not JSON"),
        (11, '{"call": 12', "line 12, is not JSON"),
        (3, "[" * 100_000, "line 4, is not JSON"),
        (3, "[]", "line 4: each line must be one JSON object"),
        (3, '{"call":4,"episode":1,"step":3,"op":"step"}', "needs the column 'digests'"),
        (3, '{"call":4,"episode":1,"step":3,"op":"jump"}', "line 4: Invalid row: op"),
        (3, '{"action":{"$pickle":"x"}}', r"line 4: '\$pickle' is malformed"),
        (3, '{"call":4,"episode":1,"step":3,"op":"release"}', "needs the column 'snapshot'"),
    ],
    ids=range(9),
)
def test_damage_is_an_error_that_names_the_line(recorded, walk_url, index, line, problem):
    path = recorded / "steps.jsonl"
    lines = path.read_text().splitlines()
    lines[index] = line
    path.write_text("\n".join(lines) + "\n")
    with pytest.raises(InvalidRequest, match=problem):
        replay(recorded, walk_url)


def test_a_later_format_and_a_wrong_folder_are_refused(recorded, tmp_path):
    edit_header(recorded, version=3)
    with pytest.raises(InvalidRequest, match="has format version 3"):
        Recording(recorded)
    with pytest.raises(InvalidRequest, match=r"it has no recording\.json"):
        Recording(tmp_path)


@pytest.fixture
def traps(tmp_path):
    """A working directory in which importing anything leaves a mark."""
    trap = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    for name in ("trap", "chess_env", "chess", "mujoco"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(trap)
        (tmp_path / name / "openenv.yaml").write_text(f"name: {name}\n")
    return tmp_path


@pytest.mark.parametrize(
    "name",
    ["trap:app", "trap", "trap.x", "./trap", "{folder}/trap", "gym:trap:Any-v0", "{url}", "this"],
)
def test_a_recording_cannot_choose_what_runs(recorded, traps, monkeypatch, name, capsys):
    monkeypatch.chdir(traps)
    monkeypatch.syspath_prepend(traps)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        name = name.format(folder=traps, url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        edit_header(recorded, target=name, environment=name)
        status, output, errors = command(capsys, "replay", recorded)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert "name that with --target" in errors
    assert not (traps / "ran").exists()


def test_a_recording_cannot_start_a_container(recorded, monkeypatch):
    monkeypatch.setattr("openenv.recording._replaying.connect", pytest.fail)
    edit_header(recorded, target="docker:walk:latest")
    with pytest.raises(InvalidRequest, match="'docker:walk:latest', which is not an installed"):
        replay(recorded)


def test_a_gym_id_imports_nothing_from_the_working_directory(recorded, traps, monkeypatch):
    """Gymnasium's Ant imports mujoco, which the tests do not install."""
    monkeypatch.chdir(traps)
    edit_header(recorded, target="gym:Ant-v5")
    with pytest.raises(OpenEnvError, match="MuJoCo is not installed"):
        replay(recorded)
    assert not (traps / "ran").exists()


def test_the_working_directory_does_not_shadow_an_installed_name(traps):
    """It is also the test that format 1's chess fixture replays with no --target."""
    shutil.copytree(FIXTURES / "chess", traps / "game")
    arguments = [sys.executable, "-m", "openenv", "replay", "game"]
    done = subprocess.run(arguments, cwd=traps, capture_output=True, text=True)
    assert done.stdout.startswith("No difference in 7 steps of 2 episodes."), done.stderr
    assert not (traps / "ran").exists()
