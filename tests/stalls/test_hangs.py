"""Nothing waits for ever, and nothing is left behind."""

import asyncio
import contextlib
import re
import resource
import socket
import time

import httpx
import psutil
import pytest

from openenv import GenericEnvClient
from openenv.core.containers.runtime import _watchdog
from openenv.errors import CallTimeout, CapacityReached, EnvError, InvalidRequest, SessionLost
from tests.stalls.scripted import TARGET, run
from tests.support.servers import alive, running_server, wait_until

extended = pytest.mark.extended


def connected(server, **keywords):
    return GenericEnvClient(server.url, **{"message_timeout_s": 60, **keywords}).sync()


def open_sessions(server):
    text = httpx.get(f"{server.url}/metrics", trust_env=False).text
    return float(re.search(r"^openenv_sessions (.*)", text, re.M)[1])


@pytest.fixture(scope="module")
def server():
    with running_server(TARGET, "--max-snapshots", "1") as running:
        yield running


@pytest.fixture(scope="module")
def strict():
    with running_server(TARGET, "--step-timeout", "1", "--session-timeout", "2") as running:
        yield running


@pytest.mark.parametrize(
    "error",
    [
        "asyncio.CancelledError()",
        "KeyboardInterrupt()",
        "GeneratorExit()",
        "BaseExceptionGroup('', [GeneratorExit()])",
    ],
)
def test_any_exception_but_an_exit_keeps_the_session(server, error):
    with connected(server) as env:
        pid = run(env, "value = os.getpid()")
        with pytest.raises(EnvError, match=error.partition("(")[0].rpartition(".")[2]):
            run(env, f"import asyncio; raise {error}")
        assert run(env, "value = os.getpid()") == pid


def test_an_exception_cannot_forge_a_line_of_the_log(server):
    with connected(server) as env, pytest.raises(EnvError, match="a\nFORGED"):
        run(env, r"raise ValueError('a\nFORGED 1\rFORGED 2\x1b[2K\u2028FORGED 3')")
    lines = [line for line in server.log().splitlines() if "FORGED" in line]
    assert lines
    assert all(line.startswith("  | ") and line.isprintable() for line in lines)


@pytest.mark.parametrize("op", ["fork", "snapshot"])
def test_a_copy_that_timed_out_is_released(server, op):
    with connected(server, message_timeout_s=0.5) as env:

        def answered(call):
            with contextlib.suppress(CallTimeout):
                return call()

        wait_until(lambda: answered(lambda: env.step({"code": "self.copy_seconds = 0.6"})))
        with pytest.raises(CallTimeout):
            getattr(env, op)()
        wait_until(lambda: answered(lambda: env.step({"code": "self.copy_seconds = 0"})))
        assert open_sessions(server) == 1
        assert wait_until(lambda: answered(env.snapshot))  # The only one that it may hold.


async def test_a_fork_that_was_cancelled_is_released(server):
    async with GenericEnvClient(server.url) as env:
        await env.step({"code": "self.copy_seconds = 0.6"})
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.2):
                await env.fork()
        await env.step({})
        assert open_sessions(server) == 1


@extended
@pytest.mark.parametrize("transport", ["ws", "http"])
def test_a_stopped_worker_is_an_error(strict, transport):
    with connected(strict, transport=transport) as env:
        worker = psutil.Process(env.reset().observation["value"])
        worker.suspend()
        with pytest.raises(SessionLost, match=r"stopped by a signal.* over 1 s"):
            env.step({})
        wait_until(lambda: not alive(worker.pid))


@extended
def test_a_stopped_snapshot_is_an_error_and_the_episode_goes_on(strict):
    with connected(strict) as env:
        worker = psutil.Process(env.reset().observation["value"])
        before = set(worker.parent().children())
        handle = env.snapshot()
        (snapshot,) = wait_until(lambda: set(worker.parent().children()) - before)
        snapshot.suspend()
        with pytest.raises(InvalidRequest, match="stopped"):
            env.restore(handle)
        assert run(env, "value = os.getpid()") == worker.pid


@extended
def test_a_paused_server_keeps_its_sessions(strict):
    with connected(strict, transport="http") as env, env.fork() as copy:
        run(env, "self.mark = 1")
        family = [psutil.Process(strict.pid), *strict.descendants()]
        try:
            for process in family:
                process.suspend()
            time.sleep(3)
        finally:
            for process in family:
                process.resume()
        assert run(env, "value = self.mark") == 1
        assert run(copy, "value = 2") == 2


@extended
def test_a_stopped_template_is_an_error_and_is_replaced():
    with running_server(TARGET, "--step-timeout", "2") as server, connected(server) as old:
        psutil.Process(old.reset().observation["value"]).parent().suspend()
        with connected(server) as env:
            with pytest.raises(SessionLost, match=r"template process.* stopped by a signal"):
                env.step({})
            env.reset()
        # The old template's worker is still held to the step's limit.
        pid = run(old, "value = os.getpid()")
        with pytest.raises(Exception, match="limit of 2 s"):
            run(old, "time.sleep(60)")
        wait_until(lambda: not alive(pid))


@extended
def test_a_slow_import_connects_and_the_token_is_hidden(tmp_path):
    slow = tmp_path / "slow"
    flags = ("--isolation", "spawn", "--token", "sesame", "--tok=sesame")
    with running_server(TARGET, *flags, env={"SLOW_IF_EXISTS": str(slow)}) as server:
        slow.write_text("4")
        with connected(server, token="sesame", connect_timeout_s=3) as env:
            assert "sesame" not in run(env, "import sys; value = str(sys.argv + sys.orig_argv)")


@extended
def test_a_forked_worker_holds_no_copy_of_the_token():
    search = (
        "import argparse, gc, sys\n"
        "found = [o for o in gc.unfreeze() or gc.get_objects() if type(o) is argparse.Namespace]\n"
        "value = str([sys.argv, sys.orig_argv, dict(os.environ), found])"
    )
    with running_server(TARGET, "--token", "sesame") as server:
        with connected(server, token="sesame") as env:
            assert "sesame" not in run(env, search)
            env.fork().close()


@extended
def test_running_out_of_descriptors():
    with (
        running_server(TARGET) as server,
        connected(server) as env,
        contextlib.ExitStack() as stack,
    ):
        env.reset()
        front = psutil.Process(server.pid)
        limit = front.num_fds() + 20
        front.rlimit(resource.RLIMIT_NOFILE, (limit, limit))
        starts = [b"", b"GET /health HT", b"POST /reset HTTP/1.1\r\nHost: localhost\r\n"]
        starts.append(starts[-1] + b"Content-Length: 9\r\n\r\n{")
        stalled = []
        for start in starts * 7:
            stalled.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            )
            stalled[-1].sendall(start)
        wait_until(lambda: "ulimit -n" in server.log())
        with pytest.raises(CapacityReached, match="ulimit -n"):
            env.fork()
        for sock in stalled[:4]:
            sock.settimeout(60)
            with contextlib.suppress(ConnectionResetError):
                assert sock.recv(1) == b""
        stack.close()
        with connected(server) as later:
            later.reset()
        env.fork().close()
        assert len(server.log()) < 10_000


@extended
def test_the_output_of_a_local_server_is_capped():
    with GenericEnvClient.local(TARGET).sync() as env:
        run(env, "for _ in range(40): print('x' * 2**20)\nprint('the end')")
        on_disk = "time.sleep(0.1); value = os.fstat(1).st_blocks * 512"
        wait_until(lambda: run(env, on_disk) <= _watchdog.MAX_OUTPUT_BYTES)
        assert "the end" in run(env, "value = os.pread(1, 99, os.fstat(1).st_size - 99).decode()")


DAEMONS = """
import subprocess
starts = ("setsid sleep 600", "env -i setsid sleep 600", "setsid sh -c 'sleep 600 & wait'")
shells = [f"{start} >/dev/null 2>&1 & echo $!" for start in starts]
value = [int(subprocess.check_output(shell, shell=True)) for shell in shells]
"""
ENDINGS = {"close": None, "crash": "os.abort()", "timeout": "time.sleep(60)"}


@extended
@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_a_daemon_ends_with_its_own_session(isolation):
    flags = ("--step-timeout", "2", "--isolation", isolation)
    with running_server(TARGET, *flags) as server, connected(server) as neighbour:
        spared = run(neighbour, DAEMONS)
        for ending in ENDINGS.values():
            with connected(server) as env:
                pids = run(env, DAEMONS)
                pids += [one.pid for one in wait_until(psutil.Process(pids[-1]).children)]
                assert all(map(alive, pids))
                if ending:
                    with pytest.raises(Exception, match=r"SIGABRT|limit of 2 s"):
                        run(env, ending)
            wait_until(lambda pids=pids: not any(map(alive, pids)), 20, f"daemons, after {ending}")
        assert all(map(alive, spared))
