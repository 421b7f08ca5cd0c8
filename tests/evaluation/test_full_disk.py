"""A real disk fills up. The error names the file and how to go on, and nothing saved is lost."""

import subprocess
import sys

import pytest

from tests.evaluation.test_exporting import VERSION_1

pytestmark = pytest.mark.extended


def on_a_small_disk(folder, script, *arguments):
    """Run a script in a disk of 24 KB, and return its output and its lines of errors."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("This system allows no private mounts.")
    start = 'mount -t tmpfs -o size=24k none "$1" && cd "$1" && openenv="$0 -m openenv" && '
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", start + script, sys.executable]
    done = subprocess.run([*command, folder, *arguments], capture_output=True, text=True)
    return done.stdout, done.stderr.splitlines()


def test_an_evaluation_goes_on_once_there_is_room(quiz, tmp_path):
    play = '$openenv eval "$2" --out run --tasks "$3" --json'
    (tasks := tmp_path / "tasks.jsonl").write_text(f'{{"note": "{"x" * 3000}"}}\n' * 12)
    (disk := tmp_path / "disk").mkdir()
    grow = 'kept=$(cat run/rollouts.jsonl); mount -t tmpfs -o remount,size=1m none "$1"'
    check = (
        'test -n "$kept" && test "$kept" = "$(head -c ${#kept} run/rollouts.jsonl)" && echo kept'
    )
    out, (error,) = on_a_small_disk(disk, f"{play}; {grow}; {play}; {check}", quiz, tasks)
    assert error.startswith("error: Cannot write run/")
    assert "No space left on device. Free some space and run the same command again." in error
    assert '"rollouts": 12,' in out and out.endswith("kept\n")


def test_an_export_leaves_the_earlier_file(tmp_path):
    script = "echo earlier > a.jsonl; head -c 20480 /dev/zero > filler; "
    script += '$openenv export "$2" --format sft --out a.jsonl; ls -A; cat a.jsonl'
    out, (error,) = on_a_small_disk(tmp_path, script, VERSION_1)
    assert error.startswith("error: Cannot write a.jsonl: No space left on device. Free some")
    assert out.split() == ["a.jsonl", "filler", "earlier"]


@pytest.mark.parametrize("name", ["v.mp4", "v.gif"])
def test_a_video_ends_in_one_line(tmp_path, name):
    script = '$openenv run atari_env --max-steps 900 --video "$2"'
    _, (error,) = on_a_small_disk(tmp_path, script, name)
    assert error.startswith(f"error: Cannot write {name}: No space left on device. Delete it")
