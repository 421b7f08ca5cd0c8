import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from openenv.cli import main
from openenv.core._util.assignments import parse_assignments
from openenv.core.env_server.config import resolve_config
from openenv.errors import InvalidRequest
from tests.support.counter import TARGET, CounterEnv
from tests.support.servers import ROOT, alive, running_server, wait_until

OPENENV = [sys.executable, "-m", "openenv"]


def add_seven(observation):
    assert observation.total == observation["total"]
    return 7


def test_run_plays_legal_actions_the_same_way_for_a_seed(handover_server, capsys):
    def returns(*flags):
        assert main(["run", handover_server.url, "--set", "limit=40", "--json", *flags]) == 0
        episodes = json.loads(capsys.readouterr().out)["episodes"]
        assert {(one["steps"], one["end"]) for one in episodes} == {(40, "truncated")}
        return [one["total_reward"] for one in episodes]

    first = returns("--episodes", "3", "--seed", "1")
    assert first == returns("--episodes", "3", "--seed", "1")
    assert len(set(first)) > 1
    assert all(40 < one < 80 for one in first)
    assert returns("--policy", "tests.core.test_cli:add_seven") == [280]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run atari_en", "Did you mean 'atari_env'"),
        ("run {url} --set scael=2", "Did you mean 'scale'"),
        ("run {url} --set scale", "KEY=VALUE"),
        ("run {url} --episodes none", "whole number"),
        ("run {url} --policy nowhere:act", "No module named 'nowhere'"),
        ("run nowhere:app", "No module named 'nowhere'"),
        ("run http://127.0.0.1:1", "Check that the server is running"),
        ("serve {target} --port {port}", "in use. Choose another with --port"),
        ("serve {target} --port 0 --set scael=2", "Did you mean 'scale'"),
        ("serve {target} --max-sessions 0", "--max-sessions"),
    ],
)
def test_a_mistake_gives_one_line(handover_server, arguments, words):
    arguments = arguments.format(url=handover_server.url, port=handover_server.port, target=TARGET)
    done = subprocess.run([*OPENENV, *arguments.split()], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert words in line


def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_process():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [*OPENENV, "run", TARGET]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=ROOT) as process:
        shown = b""
        while b" steps]" not in shown:
            shown += os.read(ours, 4096)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert len(family) >= 3
    assert not any(alive(one.pid) for one in family)
    os.write(theirs, b"The end")  # The command may have written nothing more.
    while b"The end" not in shown:
        shown += os.read(ours, 4096)
    assert b"Traceback" not in shown
    os.close(ours)
    os.close(theirs)


def test_serve_listens_on_loopback_takes_defaults_and_stops_on_ctrl_c():
    with running_server(
        TARGET, "--set", "scale=5", env={"OPENENV_SET": "scale=2 limit=1"}
    ) as server:
        listening = [one for one in psutil.Process(server.pid).net_connections() if not one.raddr]
        assert [one.laddr.ip for one in listening] == ["127.0.0.1"]
        env = CounterEnv(server.url)
        env.reset()
        result = env.step({})
        assert (result.observation.total, result.truncated) == (5, True)
        family = server.descendants()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        wait_until(lambda: not any(alive(one.pid) for one in family))
        assert "Traceback" not in server.log()


def test_a_flag_beats_a_variable_which_beats_the_author(monkeypatch):
    authored = {"max_sessions": 1}
    assert resolve_config(authored, {}).max_sessions == 1
    monkeypatch.setenv("OPENENV_MAX_SESSIONS", "2")
    assert resolve_config(authored, {}).max_sessions == 2
    assert resolve_config(authored, {"max_sessions": "3"}).max_sessions == 3
    monkeypatch.setenv("OPENENV_STEP_TIMEOUT", "soon")
    with pytest.raises(InvalidRequest, match="OPENENV_STEP_TIMEOUT"):
        resolve_config({}, {})


def test_values_as_people_type_them():
    typed = ["a=1", " b = None ", "c=True", "d=[84, 84]", "e=x=y", "f=@@home", 'g="1"']
    assert parse_assignments(typed) == {
        "a": 1, "b": None, "c": True, "d": [84, 84], "e": "x=y", "f": "@home", "g": "1"
    }  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_value_from_a_file_as_people_save_it(tmp_path, encoding):
    (tmp_path / "game.pgn").write_text("Réti", encoding)
    assert parse_assignments([f"pgn=@{tmp_path}/game.pgn"]) == {"pgn": "Réti"}
