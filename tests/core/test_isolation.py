import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from openenv.errors import CapacityReached, SessionLost, StepTimeout
from tests.support.counter import TARGET, CounterEnv
from tests.support.relay import Relay
from tests.support.servers import ROOT, alive, running_server, running_uvicorn, wait_until

pytestmark = pytest.mark.extended


def metrics(server):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


@pytest.mark.parametrize(
    ("stunt", "words"),
    [
        ("abort", r"SIGABRT \(exit status -6\)"),
        ("segfault", "SIGSEGV"),
        ("exit", "exited with status 3"),
        ("killed", "SIGKILL.*memory"),
    ],
)
def test_a_crash_ends_only_its_own_session(env, stunt, words):
    with env.new_session() as neighbour:
        neighbour.reset(start=5)
        env.reset(scale=2)
        child = env.step({"stunt": "child"}).observation.echo
        for action in ({"stunt": stunt}, {}):
            with pytest.raises(SessionLost, match=words):
                env.step(action)
        assert neighbour.step({}).observation.total == 6
    env.reset()
    assert env.step({}).observation.total == 2
    wait_until(lambda: not alive(child), what="the environment's subprocess to be killed")


def test_a_crash_in_reset_is_reported_and_one_before_it_is_not_its_fault(env):
    with pytest.raises(SessionLost, match="SIGABRT"):
        env.reset(stunt="abort")
    pid = env.reset(scale=3).observation.pid
    env.state()
    wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_SLEEPING)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))
    env.reset()
    assert env.step({}).observation.total == 3


def test_closing_kills_what_the_environment_left_running(env):
    child = env.step({"stunt": "detached_child"}).observation.echo
    env.close()
    wait_until(lambda: not alive(child))


def test_new_sessions_draw_different_random_numbers(env):
    with env.new_session() as other:
        ours, theirs = (one.step({"stunt": "draw"}).observation.echo for one in (env, other))
    assert ours[0] != theirs[0]
    assert ours[1] != theirs[1]


@pytest.mark.parametrize("relay_mode", [False, True])
def test_limits_on_time_and_capacity_and_their_metrics(relay_mode):
    flags = ("--step-timeout", "1", "--max-sessions", "2")
    with running_server(TARGET, *flags, relay=relay_mode) as server, Relay(server.port) as relay:
        with CounterEnv(server.url).sync() as slow, CounterEnv(relay.url).sync() as steady:
            for transport in ("ws", "http"):
                with pytest.raises(CapacityReached, match="2 of 2"):
                    CounterEnv(server.url, transport=transport).reset()
            with pytest.raises(CapacityReached):
                steady.fork()
            pid = slow.reset().observation.pid
            child = slow.step({"stunt": "detached_child"}).observation.echo
            with pytest.raises(StepTimeout, match="limit of 1 s"):
                slow.step({"stunt": "hold_gil", "echo": 600})
            wait_until(lambda: not alive(pid) and not alive(child))
            with pytest.raises(SessionLost, match="limit of 1 s"):
                slow.step({})
            with pytest.raises(SessionLost):
                slow.reset(stunt="abort")
            steady.step({})
            relay.cut()
            assert steady.step({}).observation.total == 2
            for _ in range(20):  # A slot is free as soon as `close` returns.
                steady.new_session().close()
            read = metrics(server)
            label = steady.async_client._connection.session.greeting["label"]
        assert read["openenv_sessions"] == 1
        assert read["openenv_steps_total"] == read["openenv_step_seconds_count"] == 3
        for event in ("reconnects", "crashes", "step_timeouts"):
            assert read[f"openenv_{event}_total"] == 1
        assert f"session {label} opened" in server.log()


@pytest.mark.parametrize("vanish", ["cut", "stall"])
def test_the_slot_of_a_vanished_client_is_reclaimed(vanish, tmp_path):
    flags = ("--max-sessions", "1", "--session-timeout", "1")
    with running_server(TARGET, *flags) as server, Relay(server.port) as relay:
        ghost = CounterEnv(relay.url)
        ghost.step({"stunt": "farewell", "echo": str(tmp_path / "closed")})
        relay.refusing = True
        getattr(relay, vanish)()
        newcomer = CounterEnv(server.url)

        def admitted():
            try:
                return newcomer.reset()
            except CapacityReached:
                return None

        wait_until(admitted)
        assert (tmp_path / "closed").read_text() == "closed"
        relay.refusing = False
        relay.cut()
        with pytest.raises(SessionLost, match="reclaimed"):
            ghost.step({})
        newcomer.close()


@pytest.mark.parametrize("start", [running_server, running_uvicorn])
def test_sigterm_lets_running_steps_finish(start, tmp_path):
    with start(TARGET) as server, ThreadPoolExecutor() as pool:
        steps = []
        for transport in ("ws", "http"):
            env = CounterEnv(server.url, transport=transport, websocket_ping_interval_s=0.2)
            env.step({"stunt": "farewell", "echo": str(tmp_path / f"{transport}-closed")})
            action = {"stunt": "announce", "echo": [str(tmp_path / transport), 1.5, 30 << 20]}
            steps.append(pool.submit(env.step, action))
        wait_until(lambda: (tmp_path / "ws").exists() and (tmp_path / "http").exists())
        family = server.descendants()
        server.process.terminate()
        assert [step.result().observation.steps for step in steps] == [2, 2]
        server.process.wait(60)
        assert len(list(tmp_path.glob("*-closed"))) == 2
        assert not any(alive(process.pid) for process in family)


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_no_worker_outlives_a_killed_server(isolation, tmp_path):
    with running_server(TARGET, "--isolation", isolation) as server, ThreadPoolExecutor() as pool:
        env = CounterEnv(server.url, reconnect_timeout_s=0.1)
        if isolation == "fork":
            env.snapshot()
            _twin = env.fork()
        env.step({"stunt": "child"})
        stuck = pool.submit(env.step, {"stunt": "announce", "echo": [str(tmp_path / "in"), 600]})
        wait_until((tmp_path / "in").exists)
        family = server.descendants()
        assert len(family) >= (5 if isolation == "fork" else 2)
        server.process.kill()
        wait_until(lambda: not any(alive(process.pid) for process in family))
        assert isinstance(stuck.exception(), SessionLost)


@pytest.mark.parametrize("ending", ["killed", "exit without close"])
def test_no_process_outlives_a_program_that_called_local(ending):
    program = (
        "from tests.support.counter import *\n"
        "env = CounterEnv.local(TARGET).sync()\n"
        "env.reset(); env.snapshot(); print('playing', flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as process:
        assert process.stdout.readline() == b"playing\n"
        family = psutil.Process(process.pid).children(recursive=True)
        assert len(family) >= 4
        if ending == "killed":
            process.kill()
    wait_until(lambda: not any(alive(process.pid) for process in family))


def test_a_killed_template_is_replaced_and_its_sessions_carry_on():
    with running_server(TARGET) as server, CounterEnv(server.url).sync() as env:
        env.step({})
        (template,) = psutil.Process(server.pid).children()
        template.kill()
        wait_until(lambda: "template process died" in server.log())
        with env.new_session() as later:
            assert later.step({}).observation.total == 1
        assert env.step({}).observation.total == 2


def test_asking_after_a_crashed_session_is_not_counted_as_resuming_it():
    with running_server(TARGET) as server, CounterEnv(server.url).sync() as env:
        template = psutil.Process(env.reset().observation.pid).parent()
        template.suspend()  # So the client is back before the front has the exit status.
        try:
            with pytest.raises(SessionLost):
                env.step({"stunt": "abort"})
        finally:
            template.resume()
        assert metrics(server)["openenv_reconnects_total"] == 0


def test_sessions_leave_no_descriptor_or_process_behind():
    with running_server(TARGET) as server:

        def held():
            family = [psutil.Process(server.pid), *server.descendants()]
            try:
                return [process.num_fds() for process in family]
            except psutil.NoSuchProcess:
                return None

        before, ours = held(), psutil.Process().num_fds()
        for number in range(30):
            with CounterEnv(server.url, transport=("ws", "http")[number % 2]).sync() as env:
                env.restore(env.snapshot())
                env.fork().close()
        wait_until(lambda: (now := held()) and len(now) == 2 and sum(now) <= sum(before))
        wait_until(lambda: psutil.Process().num_fds() <= ours)
