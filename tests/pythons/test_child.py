"""What holds for any benchmark in a child. Its Python is this one, which needs no build."""

import copy
import json
import os
import sys
import time

import gymnasium
import numpy as np
import psutil
import pytest

import openenv
from openenv.bridges.child import Child
from openenv.cli import main
from openenv.core.loading.own_python import OwnPython
from openenv.errors import EnvError, InvalidRequest, SessionLost, Unsupported
from openenv.guest import sources
from openenv.recording import record, replay
from tests.pythons.old_style import CRASHES, RAISES
from tests.support.servers import running_server

MODULE = "gym:tests.pythons.old_style"
OWN = {"python": sys.prefix}


def walk(env, steps=5):
    return [env.step(1)[0].tolist() for _ in range(steps)]


@pytest.mark.parametrize("where", [{}, OWN], ids=["worker", "child"])
def test_the_old_interface_maps_to_gymnasiums(where):
    stacked = [lambda env: gymnasium.wrappers.FrameStackObservation(env, 2)]
    target = f"{MODULE}:Walk"
    with openenv.make(target, render_mode="rgb_array", wrappers=stacked, length=2, **where) as env:
        draws = np.random.RandomState(5).rand(3)
        env.reset(seed=5)
        assert env.step(1)[0].tolist() == [[0, draws[0]], [1, draws[1]]]
        saved = env.state_dict()
        assert env.step(1)[2:4] == (True, False)
        env.load_state_dict(saved)
        observation, _, *endings, _ = env.step(0)
        assert (observation.tolist(), endings) == ([[1, draws[1]], [1, draws[2]]], [False, True])
        assert (env.render() == 2).all()
        env.set_wrapper_attr("stride", 10)
        env.reset()
        assert (env.get_wrapper_attr("stride"), env.step(1)[0][1][0]) == (10, 10)


def test_a_childs_traceback_goes_to_the_servers_log_and_to_no_client():
    with running_server(f"{MODULE}:Walk", "--python", sys.prefix) as server:
        with openenv.make(server.url) as env, pytest.raises(EnvError) as told:
            env.reset(seed=0)
            env.step(RAISES)
        assert "no such move" in str(told.value)
        assert "old_style.py" not in f"{told.value} {told.value.details}"
        assert 'old_style.py", line' in server.log()


def test_errors_copies_and_crashes():
    with openenv.make(f"{MODULE}:Walk", **OWN) as env:
        env.reset(seed=0)
        with pytest.raises(EnvError, match=r"^ZeroDivisionError: no such move$") as told:
            env.step(RAISES)
        assert told.value.error_type == "ZeroDivisionError"
        env.reset(seed=0)
        with copy.deepcopy(env) as twin:
            assert walk(twin) == walk(env)
            children = [one.get_wrapper_attr("process")()[0] for one in (env, twin)]
            assert children[0] != children[1]
            with pytest.raises(SessionLost, match="SIGSEGV"):
                twin.step(CRASHES)
        assert len(walk(env)) == 5
    deadline = time.monotonic() + 30
    while any(map(psutil.pid_exists, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(psutil.pid_exists, children))


def test_a_group_shares_a_child_and_recovers_from_its_death():
    keywords = {"num_workers": 1, "length": 4}
    actions = np.random.default_rng(0).integers(2, size=(14, 3))
    with (
        openenv.make_vec(f"{MODULE}:Walk", 3, on_crash="recover", **keywords, **OWN) as ours,
        openenv.make_vec(f"{MODULE}:Walk", 3, **keywords) as local,
    ):
        np.testing.assert_equal(ours.reset(seed=0), local.reset(seed=0))
        ours.state_dict()  # Seeding the shared generators does not count as drawing from them.
        (child,) = {one[0] for one in ours.call("process")}
        for at, row in enumerate(actions):
            if at == 7:
                os.kill(child, 9)
            np.testing.assert_equal(ours.step(row), local.step(row))
        assert ours.call("process")[0][0] != child


def test_one_message_steps_all_that_are_queued(monkeypatch):
    child, sent = Child(OwnPython(sys.prefix, ())), []
    try:
        for key in range(3):
            keywords = {"target": f"{MODULE[4:]}:Walk", "arguments": {}}
            child.ask("new", key, key, "openenv.guest.sources:make", keywords)
        ask = child.ask
        monkeypatch.setattr(child, "ask", lambda *request: sent.append(request) or ask(*request))
        child.queued.update({0: 1, 1: RAISES, 2: 0})
        assert child.step(0, 1)[0][0] == 1
        with pytest.raises(ZeroDivisionError):
            child.step(1, RAISES)
        assert (child.step(2, 0)[0][0], len(sent)) == (0, 1)
    finally:
        child.stop()


def test_an_old_seed_reaches_the_global_generators():
    with openenv.make_vec(f"{MODULE}:Careless", 2, num_workers=1) as envs:
        np.testing.assert_equal(envs.reset(seed=3), envs.reset(seed=3))


def test_what_the_space_leaves_out_is_kept_in_info():
    with openenv.make(f"{MODULE}:Wordy", **OWN) as env:
        assert env.reset()[1] == {"undeclared": {"seen": {"facing": 2}, "mission": "go"}}
        assert env.step(0)[4]["undeclared"] == {"mission": "stop"}
    with openenv.make_vec(f"{MODULE}:Wordy", 2, num_workers=1) as envs:
        envs.reset()
        assert list(envs.step(np.array([0, 1]))[4]["undeclared"]["mission"]) == ["stop"] * 2


def test_an_ending_is_one_truth_value():
    env = sources.make(f"{MODULE[4:]}:Listing", {})
    for ending, meant in [([False], False), (np.array([True]), True), (0, False), (None, False)]:
        env.set_wrapper_attr("ending", ending)
        assert env.step(0)[2] is meant
    for ending in ([False, False], np.zeros(2, bool), {"__all__": False}):
        env.set_wrapper_attr("ending", ending)
        with pytest.raises(Unsupported, match="several agents"):
            env.step(0)


def test_a_seed_that_is_not_taken_is_warned_of():
    with openenv.make(f"{MODULE}:Unseeded", **OWN) as env:
        with pytest.warns(UserWarning, match="Unseeded takes no seed"):
            env.reset(seed=1)
        assert env.spec.nondeterministic


def test_a_recording_keeps_its_versions_and_starts_nothing_by_itself(tmp_path, capsys):
    folder, target = tmp_path / "recording", f"{MODULE}:Calm"
    with openenv.make(target, **OWN) as env, record(env, folder):
        env.reset(seed=0)
        walk(env)
    header = json.loads((folder / "recording.json").read_text())
    assert header["versions"]["numpy"] == np.__version__
    with pytest.raises(InvalidRequest, match=r"own Python.*--python"):
        replay(folder)
    header["versions"]["numpy"] = "1.0"
    (folder / "recording.json").write_text(json.dumps(header))
    with pytest.warns(UserWarning, match=r"numpy 1\.0 \(now"):
        assert main(["replay", str(folder), "--target", target, "--python", sys.prefix]) == 0
    assert "No difference in 5 steps" in capsys.readouterr().out


@pytest.mark.extended
@pytest.mark.parametrize("command", [["validate"], ["eval", "--episodes", "2", "--out", "OUT"]])
def test_the_commands_take_it(command, tmp_path):
    words = [str(tmp_path / "out") if one == "OUT" else one for one in command]
    assert main([*words, f"{MODULE}:Calm", "--python", sys.executable]) == 0


def test_a_function_is_first_built_with_what_was_set(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILT_WITH", str(log := tmp_path / "log"))
    assert main(["run", f"{MODULE}:named", "--set", "name=abc"]) == 0
    assert set(log.read_text().split()) == {"abc"}


def test_a_game_plays_and_is_copied_as_it_is_in_the_worker():
    target = "pettingzoo:pettingzoo.classic.tictactoe_v3"
    ours, local = openenv.make_aec(target, **OWN), openenv.make_aec(target)
    try:
        for env in (ours, local):
            env.reset(seed=0)
            env.step(0)
        twin = ours.fork()
        for move in (3, 1, 4, 2, None):
            for env in (ours, twin, local):
                env.step(move)
            np.testing.assert_equal([ours.last(), twin.last()], [local.last()] * 2)
        assert local.last()[2]
        twin.close()
    finally:
        ours.close()
        local.close()
