"""``make_vec`` with ``num_workers``."""

import os
import re
import signal
import urllib.request

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipAction

import openenv
from atari_env.server.atari_environment import AtariEnvironment
from openenv.core import GenericEnvClient
from openenv.core._util.seeds import draw_seed
from openenv.core.client import flow
from openenv.core.client.fifo_lock import Ticket
from openenv.core.client_flows import ClientFlows
from openenv.core.protocol.messages import Request
from openenv.core.worker.session.stepping import own_hook
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, SessionLost, StepTimeout
from openenv.recording import record
from tests.adapters import hooked
from tests.adapters.compare import assert_same
from tests.adapters.test_make_vec import in_process, play_both
from tests.adapters.test_vector_failures import counts, interrupt_at
from tests.adapters.zoo import PREFIX, Clock
from tests.recovery.support import flows_of
from tests.support.relay import Relay
from tests.support.servers import alive, running_server, wait_until

pytestmark = pytest.mark.extended

WALK = Clock.WALK
RAGGED = "gym:tests.adapters.hooked:Ragged-v0"
HUGE = hooked.SPACES.model_dump() | {"observation": {"kind": "box", "shape": [10**6, 10**6]}}
extended = pytest.mark.extended


@pytest.fixture
def clocks(served, closing, tmp_path):
    """Four clocks: members 0 and 1 share a process, and so do 2 and 3."""

    def build(*arguments, **keywords):
        keywords = {"num_workers": 2, "gate": str(tmp_path), "max_episode_steps": 9} | keywords
        envs = closing(openenv.make_vec(served("Clock-v0"), 4, *arguments, **keywords))
        envs.reset(seed=0)
        return envs

    return build


@pytest.fixture(scope="module")
def tallies():
    with running_server("tests.adapters.hooked:app", "--step-timeout", "3") as server:
        yield server


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))


def metric(url, name):
    text = urllib.request.urlopen(f"{url}/metrics").read().decode()
    return float(re.search(rf"^{name} (\S+)", text, re.MULTILINE)[1])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "target",
    [
        "gym:CartPole-v1",
        "Mirror-v0",
        pytest.param("gym:Pendulum-v1", marks=extended),
        pytest.param(RAGGED, marks=extended),
    ],
)
def test_groups_equal_sync_vector_env(served, closing, target, mode):
    ours = closing(openenv.make_vec(served(target), 5, mode, num_workers=2, max_episode_steps=12))
    assert play_both(ours, in_process(target, 5, mode, max_episode_steps=12), mode, 40) >= 10


@extended
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("num_workers", [None, 1, 2])
def test_a_link_that_is_cut_at_random_changes_nothing(served, num_workers, mode):
    port = int(served(RAGGED).rpartition(":")[2])
    with (
        Relay(port, cut_within=9000, seed=1) as relay,
        openenv.make_vec([relay.url] * 2, 6, mode, num_workers=num_workers) as ours,
    ):
        before = relay.cuts
        assert play_both(ours, in_process(RAGGED, 6, mode), mode, 60) >= 20
        assert relay.cuts - before >= 5


@extended
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "keywords", [{"on_crash": "restart"}, {"client_options": {"transport": "http"}}]
)
def test_other_ways_to_run_groups_change_nothing(served, closing, keywords, mode):
    ours = closing(openenv.make_vec(served(RAGGED), 4, mode, num_workers=2, **keywords))
    assert play_both(ours, in_process(RAGGED, 4, mode), mode, 25) >= 6


@extended
@pytest.mark.parametrize(
    ("target", "settings", "mode", "steps"),
    [
        ("chess_env", {"opponent": "random", "max_refused_moves": 9}, "same_step", 25),
        ("atari_env", {"obs_type": "rgb", "max_frames": 60}, "disabled", 35),
        ("atari_env", {"obs_type": "ram", "max_frames": 60}, "next_step", 35),
        (
            "atari_env",
            {"game_name": "breakout", "preset": "dqn", "episodic_life": True, "fire_reset": True},
            "same_step",
            130,
        ),
    ],
)
def test_the_games_equal_a_sync_vector_of_their_ordinary_steps(
    served, closing, target, settings, mode, steps
):
    url, mode = served(target), AutoresetMode[mode.upper()]
    ours = closing(openenv.make_vec(url, 2, mode, num_workers=1, **settings))

    def by_models():
        env = openenv.make(url, **settings)
        env.held_pool().groups[0].host.server.plain = True  # Which sends `reset` and `step`.
        return env

    theirs = SyncVectorEnv([by_models] * 2, autoreset_mode=mode)
    assert play_both(ours, closing(theirs), mode, steps) >= 2
    if target == "chess_env":
        assert_same(ours.action_masks(), np.array(theirs.call("action_masks")))


@extended
def test_a_thousand_members_need_only_a_session_for_each_group():
    mode = AutoresetMode.SAME_STEP
    with (
        running_server("gym:CartPole-v1", "--max-sessions", "2") as server,
        openenv.make_vec(server.url, 1100, mode, num_workers=2) as ours,
    ):
        assert play_both(ours, in_process("CartPole-v1", 1100, mode), mode, 12) >= 20


def test_one_environment_steps_by_its_hook_too(tallies, closing):
    env = closing(openenv.make(tallies.url))
    env.reset()
    assert_same(env.step(hooked.END), (np.array([1]), 1.0, True, False, {"by": "step_into"}))
    with pytest.raises(InvalidRequest, match="episode has ended"):
        env.step(hooked.ADD)


def test_an_observation_is_read_as_it_would_have_arrived(closing):
    envs = closing(openenv.make_vec(hooked.Rooms, 2, num_workers=1))
    envs.reset()
    assert envs.step([1, 2])[0]["room"].tolist() == [1, 2]


def test_each_members_attributes_are_its_own(closing):
    envs = closing(openenv.make_vec("gym:Pendulum-v1", 3, num_workers=2, wrappers=[ClipAction]))
    theirs = SyncVectorEnv([lambda: ClipAction(gymnasium.make("Pendulum-v1"))] * 3)
    for one in (envs, theirs):
        one.reset(seed=0)
        one.set_attr("g", [1.0, 2.0, 3.0])
    assert envs.get_attr("g") == envs.call("g") == (1.0, 2.0, 3.0)
    assert_same(*(one.step(np.full((3, 1), 9, np.float32)) for one in (envs, theirs)))
    with pytest.raises(InvalidRequest, match="need 3 values"):
        envs.set_attr("g", [1.0])


def test_members_share_the_processes_that_were_asked_for(tallies, closing):
    def pids(num_workers):
        envs = closing(openenv.make_vec(tallies.url, 5, num_workers=num_workers))
        info = envs.reset()[1]
        assert len(set(info["workspace"])) == 5
        return np.unique(info["pid"], return_counts=True)[1].tolist()

    assert sorted(pids(2)) == [2, 3]
    assert pids(9) == [1] * 5
    assert len(pids("auto")) <= min(5, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize("num_workers", [0, -1, 1.5, "all", True])
def test_a_bad_num_workers_is_refused_before_anything_starts(num_workers):
    with pytest.raises(InvalidRequest, match="num_workers must be"):
        openenv.make_vec("no_such_target", 2, num_workers=num_workers)


def test_the_hooks_serve_steps_and_autoresets_and_each_step_is_counted(tallies, closing):
    envs = closing(openenv.make_vec(tallies.url, 3, num_workers=1))
    envs.reset()
    before = metric(tallies.url, "openenv_steps_total")
    results = [envs.step(np.array([hooked.ADD, hooked.END, hooked.ADD])) for _ in range(2)]
    assert results[0][4]["by"].tolist() == ["step_into"] * 3
    assert results[1][4]["by"].tolist() == ["step_into", "reset_into", "step_into"]
    assert [counts(one) for one in results] == [[1, 1, 1], [2, 0, 2]]
    assert metric(tallies.url, "openenv_steps_total") - before == 5


@pytest.mark.parametrize(("app", "by"), [("app", "reset"), ("seeded_app", "reset_into")])
def test_an_autoreset_with_a_seed_uses_a_hook_that_takes_one(served, tmp_path, app, by):
    url = served(f"tests.adapters.hooked:{app}")
    with openenv.make_vec(url, 1) as envs, record(envs, tmp_path / "run"):
        envs.reset(seed=5)
        info = [envs.step(np.array([hooked.END])) for _ in range(2)][1][4]
    assert (info["by"][0], info["seed"][0]) == (by, draw_seed(5))


def test_an_atari_with_spaces_of_its_own_is_reset_by_its_models():
    class Narrow(AtariEnvironment):
        def describe(self):
            return super().describe()

    assert own_hook(AtariEnvironment(), "reset_into", "reset")
    assert own_hook(Narrow(), "reset_into", "reset") is None

    class Describing:
        def describe(self):
            return super().describe()

    class Mixed(Describing, AtariEnvironment):
        pass

    assert own_hook(Mixed(), "reset_into", "reset") is None


def test_a_key_that_is_anothers_mask_may_be_absent(closing):
    class Costly(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 0.0, bool(action), False, {"cost": 1.0, "_cost": 2.0}

    envs = closing(openenv.make_vec(Costly, 1))
    envs.reset()
    assert [bool(envs.step([action])[4]) for action in (0, 1, 0)] == [True, True, False]


def test_a_hook_is_not_used_for_other_spaces_or_a_subclass_with_its_own_step(tallies, closing):
    spaces = hooked.SPACES.model_copy(update={"info_fields": []})
    envs = closing(openenv.make_vec(tallies.url, 2, num_workers=1, spaces=spaces))
    envs.reset()
    assert envs.step([hooked.ADD] * 2)[4]["by"].tolist() == ["step"] * 2

    class Harder(hooked.Tally):
        def step(self, action):
            return super().step(action)

    assert own_hook(hooked.Tally(), "step_into", "step")
    assert own_hook(Harder(), "step_into", "step") is None


def test_actions_are_read_at_the_call_and_results_are_the_callers(served, closing):
    envs = closing(openenv.make_vec(served("Mirror-v0"), 4, num_workers=1, max_episode_steps=99))
    envs.reset(seed=2)
    envs.action_space.seed(0)
    actions = envs.action_space.sample()
    halves = [{key: _rows(one, rows) for key, one in actions.items()} for rows in ([0, 1], [2, 3])]
    envs.send(halves[0], [0, 1])
    envs.send(halves[1], [2, 3])  # This one waits for the first.
    for half in halves:
        half["open"][:] = 7
    observations = envs.recv()[0]
    assert_same(observations["open"], actions["open"])
    observations["open"][:] = 9
    kept = envs.reset(options={"reset_mask": np.arange(4) == 0})[0]
    assert_same(kept["open"][1:], actions["open"][1:])


def _rows(batch, rows):
    if isinstance(batch, dict):
        return {key: _rows(one, rows) for key, one in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(_rows(one, rows) for one in batch)
    return tuple(batch[at] for at in rows) if isinstance(batch, tuple) else batch[rows]


@pytest.mark.parametrize("num_workers", [None, 1])
def test_an_array_of_actions_may_be_overwritten_while_its_send_waits(served, closing, num_workers):
    url = served("gym:Pendulum-v1")
    ours, theirs = (
        closing(openenv.make_vec(url, 2, num_workers=num_workers)),
        in_process("Pendulum-v1", 2),
    )
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    actions = np.float32([[1], [-1]])
    expected = theirs.step(actions)[0]
    # The heartbeat thread takes this lock at times, which is what delays a request.
    lock = flows_of(ours).connection.lock
    flow.run(lock.acquire(ticket := Ticket()))
    ours.send(actions[:1], [0])
    ours.send(actions[1:], [1])
    actions[:] = 0
    lock.release(ticket)
    assert_same(ours.recv()[0], expected)


def test_recv_can_take_part_of_a_group(clocks, tmp_path):
    envs = clocks()
    envs.send([WALK, WALK, Clock.WAIT, WALK])
    assert envs.recv(1)[4]["env_id"].tolist() == [0]
    envs.send([WALK], [0])
    assert envs.recv(1)[4]["env_id"].tolist() == [1]
    assert counts(envs.recv(1)) == [2]
    (tmp_path / "open").touch()
    result = envs.recv()
    assert (result[4]["env_id"].tolist(), counts(result)) == ([2, 3], [1, 1])


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize(("bad", "words"), [(8, "0 to 7, not 8"), (-1, "not -1"), (0.5, "whole")])
def test_an_array_with_one_bad_action_steps_nobody(served, closing, count, bad, words):
    envs = closing(openenv.make_vec(served("Clock-v0"), count, num_workers=1))
    envs.reset()
    with pytest.raises(InvalidRequest, match=f"Invalid action: .*{words}"):
        envs.step(np.array([WALK] * (count - 1) + [bad]))
    assert counts(envs.step(np.zeros(count, int))) == [1] * count


def test_a_crash_takes_its_group_and_names_all_of_it(clocks):
    envs = clocks()
    envs.send([Clock.CRASH, WALK, WALK], [1, 2, 3])
    with pytest.raises(SessionLost, match=r"Member 1: .*SIGABRT.*failed too: 0\.") as raised:
        envs.recv()
    assert raised.value.details["members"] == [0, 1]
    assert counts(envs.recv()) == [1, 1]
    with pytest.raises(InvalidRequest, match=r"Member 0: .*cannot be trusted"):
        envs.send([WALK], [0])
    assert counts(envs.reset(options={"reset_mask": np.arange(4) < 2})) == [0, 0, 1, 1]
    assert counts(envs.step([WALK] * 4)) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [(Clock.RAISE, EnvError, "no dividing"), (Clock.MISSHAPE, OpenEnvError, "does not fit")],
)
def test_an_exception_takes_only_its_member(clocks, action, error, words):
    envs = clocks()
    with pytest.raises(error, match=f"Member 1: .*{words}") as raised:
        envs.step([WALK, action, WALK, WALK])
    assert raised.value.details["members"] == [1]
    assert envs.recv()[4]["env_id"].tolist() == [0, 2, 3]
    assert counts(envs.reset(options={"reset_mask": np.arange(4) == 1})) == [1, 0, 1, 1]


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize(
    ("action", "hit"), [(Clock.CRASH, [1, 1, 0, 0]), (Clock.RAISE, [0, 1, 0, 0])]
)
def test_a_restart_truncates_those_that_were_lost_and_stays_seeded(clocks, mode, action, hit):
    runs = []
    for envs in (clocks(mode, on_crash="restart", stride=10) for _ in range(2)):
        envs.step([WALK] * 4)
        _, _, _, truncated, info = envs.step([WALK, action, WALK, WALK])
        assert truncated.tolist() == info["_crash"].tolist() == hit
        runs.append([envs.step([WALK] * 4) for _ in range(2)][-1])
        restarted = 10 if mode == "next_step" else 20
        assert counts(runs[-1]) == [restarted if one else 40 for one in hit]
    assert_same(*runs)


def test_a_member_that_was_idle_in_a_crash_reports_it_at_its_next_step(clocks):
    envs = clocks(on_crash="restart")
    envs.send([Clock.CRASH], [1])
    assert envs.recv()[3].tolist() == [True]
    _, _, _, truncated, info = envs.step([WALK] * 4)
    assert truncated.tolist() == info["_crash"].tolist() == [True, False, False, False]


@extended
def test_the_step_timeout_is_for_one_members_step(tallies, closing):
    envs = closing(openenv.make_vec(tallies.url, 4, num_workers=1))
    envs.reset()
    assert counts(envs.step([hooked.NAP] * 4)) == [1] * 4
    with pytest.raises(StepTimeout, match="failed too: 1, 2, 3"):
        envs.step([hooked.ADD, hooked.HANG, hooked.ADD, hooked.ADD])


def end_and_kill(envs):
    """End member 1's episode, and kill its process before the next."""
    pid = envs.reset(seed=0)[1]["pid"][1]
    assert envs.step([hooked.ADD, hooked.END])[2][1]
    kill(int(pid))


@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_a_member_killed_between_episodes_raises(tallies, closing, mode):
    envs = closing(openenv.make_vec(tallies.url, 2, mode))
    end_and_kill(envs)
    with pytest.raises(SessionLost, match=r"Member 1: .*SIGKILL"):
        if mode == "disabled":
            envs.reset(options={"reset_mask": np.array([False, True])})
        else:
            envs.step([hooked.ADD] * 2)
    assert counts(envs.reset()) == [0, 0]


def test_a_member_killed_between_episodes_restarts_with_its_cause_and_a_seed(tallies, closing):
    seeds = []
    for _ in range(2):
        envs = closing(openenv.make_vec(tallies.url, 2, on_crash="restart"))
        end_and_kill(envs)
        info = envs.step([hooked.ADD] * 2)[4]
        assert "SIGKILL" in info["crash"][1] and info["_seed"][1]
        seeds.append(info["seed"][1])
    assert seeds[0] == seeds[1]


@extended
@pytest.mark.parametrize("num_workers", [None, 1])
def test_members_of_a_killed_server_move_to_the_live_one(served, num_workers):
    options = {"client_options": {"reconnect_timeout_s": 1}, "num_workers": num_workers}
    with (
        running_server(PREFIX + "Clock-v0", "--set", "stride=3") as doomed,
        openenv.make_vec(
            [served("Clock-v0"), doomed.url], 4, on_crash="restart", **options
        ) as envs,
    ):
        envs.reset(seed=0)
        workers = doomed.descendants()
        kill(doomed.pid)
        wait_until(lambda: not any(alive(one.pid) for one in workers))
        assert envs.step([WALK] * 4)[4]["_crash"].tolist() == [False, True] * 2
        assert counts(envs.step([WALK] * 4)) == [2, 0] * 2
        assert counts(envs.step([WALK] * 4)) == [3, 3] * 2  # They keep their server's stride.


@extended
def test_wherever_ctrl_c_strikes_no_step_of_a_group_goes_missing(clocks):
    envs, actions, line = clocks(max_episode_steps=None), np.zeros(4, int), 1
    while interrupt_at(line, lambda: envs.step(actions)):
        try:
            seen = counts(envs.step(actions))
        except InvalidRequest:
            seen = None
        assert seen in (None, [1] * 4), f"line {line}"
        assert counts(envs.reset()) == [0] * 4, f"line {line}"
        line += 1
    assert line > 50


@pytest.mark.parametrize(
    ("op", "data", "words"),
    [
        ("group_step", {"actions": [0]}, "Send group_layout"),
        ("group_step", {"phases": 3}, "Invalid group_step"),
        ("group_call", {"size": 10**9, "calls": []}, "1 to 65536 members"),
        ("group_call", {"size": 2, "calls": [[2, "reset", {}]]}, "from 0 to 1"),
        ("group_call", [], "Invalid group_call"),
        ("group_layout", {"spaces": [{}], "members": [[0, {}]]}, "Invalid spaces"),
        ("group_layout", {"spaces": [HUGE], "members": [[0, {}]]}, "2 GiB"),
    ],
)
def test_a_malformed_group_request_is_refused(tallies, op, data, words):
    with GenericEnvClient(tallies.url) as client, pytest.raises(InvalidRequest, match=words):
        flow.run(ClientFlows(client).connection.call(Request(op, data=data)))
