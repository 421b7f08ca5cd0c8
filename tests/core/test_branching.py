import os
import signal

import psutil
import pytest

from openenv.errors import CapacityReached, InvalidRequest, SessionLost, Unsupported
from tests.support.counter import TARGET, CounterEnv
from tests.support.servers import alive, running_server, wait_until


def draw(env):
    return env.step({"stunt": "draw"}).observation.echo


def test_a_fork_continues_from_the_same_state_independently(env):
    env.reset(scale=2, start=10)
    draw(env)
    with env.fork() as twin:
        assert draw(twin) == draw(env)
        assert twin.step({"add": 100}).observation.total == 214
        assert env.step({}).observation.total == 16
        with pytest.raises(SessionLost, match="SIGABRT"):
            env.step({"stunt": "abort"})
        with pytest.raises(SessionLost, match="SIGSEGV"):
            twin.step({"stunt": "segfault"})
        twin.reset()
        assert twin.step({}).observation.total == 2


def test_restore_returns_to_the_moment_any_number_of_times(env):
    moment = env.step({"add": 5, "echo": "then"})
    early = env.snapshot()
    future = draw(env)
    env.reset(scale=9)
    late = env.snapshot()
    for _ in range(3):
        assert env.restore(early) == moment
        assert draw(env) == future
        assert env.describe().settings["scale"] == 1
    env.restore(late)
    assert env.step({}).observation.total == 9
    with pytest.raises(SessionLost, match="SIGABRT"):
        env.step({"stunt": "abort"})


def test_a_fork_inherits_snapshots_and_a_stranger_does_not(env):
    handle = env.snapshot()
    env.step({})
    with env.fork() as twin, env.new_session() as stranger:
        env.release(handle)
        assert twin.restore(handle).observation.total == 0
        for outsider in (env, stranger):
            with pytest.raises(InvalidRequest, match="Unknown snapshot"):
                outsider.restore(handle)
    assert env.state().total == 1


def test_copies_read_an_open_file_from_their_own_position(env, tmp_path):
    (tmp_path / "tasks").write_text("abcdef")
    env.step({"stunt": "open", "echo": str(tmp_path / "tasks")})

    def read(client):
        return client.step({"stunt": "read"}).observation.echo

    read(env)
    handle = env.snapshot()
    with env.fork() as twin:
        assert [read(env), read(env), read(twin)] == ["b", "c", "b"]
    for _ in range(2):
        env.restore(handle)
        assert read(env) == "b"


@pytest.mark.parametrize("held", ["thread", "socket", "child"])
def test_what_cannot_be_copied_is_refused_by_name(env, held):
    env.step({"stunt": held})
    for copy in (env.fork, env.snapshot):
        with pytest.raises(Unsupported, match=f"{held}.*before_fork"):
            copy()
    assert env.step({}).observation.steps == 2


def test_snapshots_are_limited_and_a_killed_one_leaves_the_episode_alone():
    with running_server(TARGET, "--max-snapshots", "210") as server:
        with CounterEnv(server.url).sync() as env:
            worker = env.reset().observation.pid
            doomed = env.snapshot()
            (template,) = psutil.Process(server.pid).children()
            (sleeper,) = {process.pid for process in template.children()} - {worker}
            os.kill(sleeper, signal.SIGKILL)
            wait_until(lambda: not alive(sleeper))
            env.step({})
            with pytest.raises(InvalidRequest, match="was killed"):
                env.restore(doomed)
            env.release(doomed)
            # More than one message can carry, so that a restore must pass them on in parts.
            handles = [(env.step({}).observation.total, env.snapshot()) for _ in range(210)]
            with pytest.raises(CapacityReached, match="limit of 210 snapshots"):
                env.snapshot()
            for total, handle in (handles[0], handles[-1], handles[100]):
                assert env.restore(handle).observation.total == total
        wait_until(lambda: not template.children())


@pytest.mark.parametrize(("isolation", "words"), [("spawn", "spawn"), ("none", "in process")])
def test_a_server_that_cannot_fork_says_why(isolation, words):
    with running_server(TARGET, "--isolation", isolation) as server:
        with CounterEnv(server.url).sync() as env:
            assert (env.step({}).observation.pid == server.pid) == (isolation == "none")
            with pytest.raises(Unsupported, match=words):
                env.fork()
            if isolation == "spawn":
                with pytest.raises(SessionLost, match="SIGABRT"):
                    env.step({"stunt": "abort"})
