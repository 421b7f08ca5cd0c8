"""The usual step, and what disturbs it: threads, forks, exits and other releases."""

import collections
import os
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import openenv
from openenv.core import GenericEnvClient
from openenv.core.client import flow
from openenv.core.client.stream import WaitLimits
from openenv.core.client_flows import ClientFlows
from openenv.core.protocol import rows
from openenv.errors import InvalidRequest, OpenEnvError, SessionLost
from openenv.recording import record
from tests.adapters.compare import assert_same
from tests.adapters.numbered_game import SEEN
from tests.adapters.test_make_vec import in_process, play_both
from tests.recovery.support import flows_of, kill_worker_of
from tests.support.servers import ROOT

pytestmark = pytest.mark.extended

MAZE = "gym:tests.adapters.hooked:Maze-v0"


def calls_in(step):
    """Count the Python calls of each of 20 steps, and return the commonest count."""
    counts = []

    def count(frame, event, argument):
        counts[-1] += event == "call"

    for _ in range(20):
        counts.append(-1)  # `step` itself is one.
        sys.setprofile(count)
        try:
            step()
        finally:
            sys.setprofile(None)
    return collections.Counter(counts).most_common(1)[0][0]


@pytest.mark.parametrize(
    ("target", "settings", "actions"),
    [
        ("atari_env", {"preset": "dqn"}, np.zeros(4, int)),
        ("gym:Pendulum-v1", {}, np.zeros((4, 1), np.float32)),
        ("gym:Taxi-v4", {}, np.zeros(64, int)),  # Its info has an array.
    ],
)
def test_a_step_of_two_groups_takes_25_calls_at_most(served, closing, target, settings, actions):
    envs = closing(openenv.make_vec(served(target), len(actions), num_workers=2, **settings))
    envs.reset(seed=0)
    assert 5 < calls_in(lambda: envs.step(actions)) <= 25


def test_a_long_reply_reuses_memory_that_nothing_refers_to(served, closing):
    envs = closing(openenv.make_vec(served("atari_env"), 2, "disabled", num_workers=1))
    envs.reset(seed=0)
    session, actions, rooms = flows_of(envs).session, np.full(2, 2), []
    for _ in range(20):
        envs.step(actions)
        rooms.append(memoryview(session.received).obj)
    assert len(set(map(id, rooms))) < 10  # Two, and one for each step that was not usual.
    held, expected = session.received, bytes(session.received)
    for _ in range(5):
        envs.step(actions)
    assert held == expected != session.received


def test_dicts_and_text_take_the_short_path_too(served, closing):
    few, many = (closing(openenv.make_vec(served(MAZE), size, num_workers=2)) for size in (2, 40))
    counts = []
    for envs in (few, many):
        envs.reset(seed=0)
        actions = np.zeros(envs.num_envs, int)
        counts.append(calls_in(lambda envs=envs, actions=actions: envs.step(actions)))
    assert counts[0] == counts[1] <= 35
    mode = AutoresetMode.NEXT_STEP
    assert play_both(few, in_process(MAZE, 2), mode, 120) >= 2


def test_a_discrete_observation_has_the_type_that_it_has_in_process(served, closing):
    ours, theirs = closing(openenv.make(served(MAZE))), gymnasium.make(MAZE[4:])
    for play in (lambda env: env.reset(seed=0), *[lambda env: env.step(1)] * 3):
        mine, expected = play(ours)[0], play(theirs)[0]
        assert list(map(type, map(mine.get, expected))) == list(map(type, expected.values()))
    envs = closing(openenv.make_vec(served(MAZE), 2, "same_step", max_episode_steps=1))
    envs.reset(seed=0)
    assert type(envs.step([1, 1])[4]["final_obs"][0]["heading"]) is np.int64


def test_so_has_one_of_a_pettingzoo_game(served):
    with openenv.make_parallel(served("pettingzoo:tests.adapters.numbered_game")) as game:
        seen = game.reset()[0]
    assert {agent: type(one) for agent, one in seen.items()} == {
        agent: type(one) for agent, one in SEEN.items()
    }


def test_members_share_processes_by_default_only_where_that_is_declared(served, closing):
    def groups(target, **settings):
        return len(closing(openenv.make_vec(served(target), count, **settings)).held_pool().groups)

    count = min(len(os.sched_getaffinity(0)), 16) + 1
    assert groups("atari_env") == groups("atari_env", num_workers="auto")
    assert groups("chess_env", opponent="random") == groups("chess_env", num_workers="auto")
    assert groups("gym:CartPole-v1") == count


@pytest.mark.parametrize("on_crash", ["raise", "restart"])
def test_a_new_process_gets_the_attributes_that_were_set(closing, on_crash):
    envs = closing(openenv.make_vec("gym:CartPole-v1", 4, num_workers=2, on_crash=on_crash))
    envs.reset(seed=0)
    envs.set_attr("gravity", 1.0)
    kill_worker_of(flows_of(envs))
    envs.reset(seed=1)
    assert envs.get_attr("gravity") == (1.0,) * 4


def test_another_thread_waits_its_turn(closing):
    ours = closing(openenv.make_vec("gym:CartPole-v1", 4, num_workers=2))
    answers, stop = [], threading.Event()

    def log():
        while not stop.wait(0.0005):
            try:
                answers.append(ours.get_attr("gravity"))
            except Exception as error:
                answers.append(error)

    thread = threading.Thread(target=log)
    thread.start()
    try:
        while len(answers) < 20:
            play_both(ours, in_process("CartPole-v1", 4), AutoresetMode.NEXT_STEP, 30)
    finally:
        stop.set()
        thread.join()
    assert set(answers) == {(9.8,) * 4}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_take_a_reply(served, closing):
    ours = closing(openenv.make_vec(served("gym:CartPole-v1"), 2, num_workers=1))
    theirs = in_process("CartPole-v1", 2)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    ours.send([1, 1])
    if not (child := os.fork()):
        try:
            ours.recv()
        except SessionLost as error:
            os._exit(0 if "forked" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(ours.recv(timeout=10)[:4], theirs.step([1, 1])[:4])


def test_a_program_ends_though_a_finalizer_closes_its_vector():
    script = """
import openenv
class Holder:
    def __del__(self):
        self.envs.close()
holder = Holder()
holder.envs = openenv.make_vec("gym:CartPole-v1", 2)
holder.envs.reset()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=60, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_too_many_members_for_their_groups_are_refused_before_anything_starts():
    with pytest.raises(InvalidRequest, match=r"2 cannot hold 1000000. Raise num_workers"):
        openenv.make_vec("no_such_target", 10**6, num_workers=2)


def test_a_client_and_a_server_of_other_releases_name_the_older(served, monkeypatch):
    url = served("gym:CartPole-v1")
    with GenericEnvClient(url) as client, pytest.raises(OpenEnvError) as raised:
        flow.run(ClientFlows(client).ask("group_info"))  # As the first release asks.
    assert "the client is of an earlier release. Upgrade" in str(raised.value)
    assert not isinstance(raised.value, InvalidRequest)  # That release would pass over one.
    monkeypatch.setattr(rows, "VERSION", rows.VERSION + 1)
    for make in (openenv.make, openenv.make_vec):
        with pytest.raises(OpenEnvError, match=r"the server is of an earlier release. Upgrade"):
            make(url)


def test_a_step_that_is_sent_again_after_the_workers_loop_is_not_taken_again(served, closing):
    envs = closing(openenv.make_vec(served("gym:Pendulum-v1"), 2, num_workers=1))
    twin = closing(gymnasium.make_vec("Pendulum-v1", 2, "sync"))
    actions, session = np.ones((2, 1), np.float32), flows_of(envs).session
    envs.reset(seed=0)
    twin.reset(seed=0)
    for _ in range(12):
        assert np.array_equal(envs.step(actions)[0], twin.step(actions)[0])
        answered = bytes(session.received)
        again = flow.run(session.link.round_trip(session.sent_bytes, WaitLimits(None)))
        assert again == answered


@pytest.mark.parametrize("action", [2, -1, 1.5, None, "1"])
def test_a_worker_checks_each_action_though_earlier_ones_were_plain(served, closing, action):
    envs = closing(openenv.make_vec(served("gym:CartPole-v1"), 3, num_workers=1))
    envs.reset(seed=0)
    for _ in range(3):
        envs.step(np.zeros(3, int))
    orders = {"actions": [1, action, 0], "phases": bytes(3)}
    phases, _, _, notes = flow.run(flows_of(envs).ask("group_step", orders))
    assert list(phases) == [rows.RUNNING, rows.FAILED, rows.RUNNING]
    assert notes["errors"][0][2]["message"].startswith("Invalid action")


def test_a_recorder_sees_the_steps_of_a_client_that_has_taken_the_short_path(served, tmp_path):
    with GenericEnvClient(served("gym:CartPole-v1")) as client:
        client.reset(seed=0)
        for _ in range(3):
            client.step({"action": 0})
        with record(client, tmp_path / "late"), pytest.raises(InvalidRequest, match="reset"):
            client.step({"action": 0})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_step_its_parents_client(served):
    with GenericEnvClient(served("gym:CartPole-v1")) as client:
        client.reset(seed=0)
        for _ in range(3):
            client.step({"action": 0})
        if not (child := os.fork()):
            try:
                client.step({"action": 0})
            except SessionLost as error:
                os._exit(0 if "forked" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert client.state()["step_count"] == 3


@pytest.mark.parametrize("mask", [np.ones(2, "i1"), np.ones(3, "i1"), np.ones(2, "u1"), [1, 1]])
@pytest.mark.parametrize("count", [7, 2**70, 7.0, True])
def test_only_an_info_that_fills_every_cell_is_packed_as_the_usual_one(count, mask):
    form = rows.RowFormat([("count", "int", None), ("mask", "int8", (2,))])
    step = 0.5, True, False, {"count": count, "mask": mask}
    row, rest = form.pack(*step)
    assert form.pack_usual(*step) == (None if rest else row)


def test_a_column_of_integers_keeps_its_scalar_type_once_it_has_a_cell(served, closing):
    envs = closing(openenv.make_vec(served("atari_env"), 2, obs_type="ram"))
    envs.reset(seed=0)
    assert [type(envs.step([1, 1])[4]["lives"][0]) for _ in range(3)] == [np.int64] * 3
