"""The ways in which authors write and start an environment."""

import sys
import textwrap

import httpx
import pytest

from openenv.core import GenericEnvClient
from openenv.core.env_server import create_app
from openenv.errors import EnvError, SessionLost, Unsupported
from tests.support.counter import CounterAction, CounterEnvironment, CounterObservation
from tests.support.servers import running_command, wait_until

PREAMBLE = """
import asyncio, os, threading, time, uvicorn
from pydantic.dataclasses import dataclass
from openenv.core.env_server import Environment, Observation, State, create_app, serve

@dataclass
class Push:
    force: int = 0

class Seen(Observation):
    value: object = None

class Plain(Environment):
    state = State()

    def __init__(self, value=None):
        self.value = value

    def reset(self):
        return Seen(value=self.value)

    def step(self, action):
        return Seen(value=[os.getpid(), action.force])
"""


def script(tmp_path, body, inline=False):
    source = PREAMBLE + textwrap.dedent(body)
    (tmp_path / "script.py").write_text(source)
    program = ["-c", source] if inline else ["script.py"]
    return running_command([sys.executable, *program], {"OPENENV_PORT": "0"}, tmp_path)


def mode(server):
    return httpx.get(f"{server.url}/health").json()["mode"]


def test_a_closure_in_a_script_with_no_main_guard_runs_in_a_worker(tmp_path):
    body = """
    other = create_app(lambda: Plain("the wrong app"), Push, Seen)
    def build(word):
        return create_app(lambda: Plain(word), Push, Seen)
    app = build("captured")
    uvicorn.run(app, port=0)
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        with pytest.warns(UserWarning, match="takes no seed"):
            assert env.reset(seed=1).observation["value"] == "captured"
        pid, force = env.step({"force": "3"}).observation["value"]
        assert (pid != server.pid, force) == (True, 3)


def test_an_async_class_served_from_a_main_block_can_be_forked(tmp_path):
    body = """
    class Later(Plain):
        async def reset_async(self, **options):
            await asyncio.to_thread(time.sleep, 0)
            return Seen(value=options)

        async def step(self, action):
            if action.force:
                self.task = asyncio.create_task(asyncio.sleep(600))
            return Seen(value=await asyncio.to_thread(os.getpid))

    if __name__ == "__main__":
        serve(create_app(Later, Push, Seen))
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        assert mode(server) == "handover"
        assert env.reset(anything=1).observation["value"] == {"anything": 1}
        with env.fork() as twin:
            assert twin.step({}).observation["value"] != env.step({"force": 1}).observation["value"]
        with pytest.raises(Unsupported, match="asyncio task"):
            env.fork()


def test_a_factory_that_no_worker_can_reach_runs_in_process_with_a_warning(tmp_path):
    with script(tmp_path, "serve(create_app(Plain, Push, Seen))", inline=True) as server:
        with GenericEnvClient(server.url) as env:
            assert env.step({}).observation["value"][0] == server.pid
        assert mode(server) == "in-process"
        assert "one crash ends all" in server.log()


def test_a_thread_started_at_import_still_runs_in_each_session(tmp_path):
    body = """
    from concurrent.futures import ThreadPoolExecutor
    pool = ThreadPoolExecutor(1, "helper")
    pool.submit(int).result()
    app = create_app(lambda: Plain(pool.submit(os.getpid).result()), Push, Seen)
    serve(app)
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        assert env.reset().observation["value"] != server.pid
        assert "starts a thread (helper_0)" in server.log()


def test_a_progress_bar_at_import_leaves_sessions_able_to_fork(tmp_path):
    body = """
    import tqdm, tqdm.auto
    for bar in (tqdm.tqdm, tqdm.auto.tqdm):
        list(bar(range(3)))
    serve(create_app(lambda: Plain(sum(tqdm.tqdm(range(4)))), Push, Seen))
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        assert mode(server) == "handover"
        env.reset()
        with env.fork() as copy:
            assert copy.reset().observation["value"] == 6


def test_sessions_do_not_share_a_pipe_opened_at_import(tmp_path):
    body = """
    import subprocess
    engine = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    serve(create_app(lambda: Plain(engine.pid), Push, Seen))
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        with env.new_session() as other:
            assert env.reset().observation["value"] != other.reset().observation["value"]
        assert "opens a socket or pipe" in server.log()


def test_hooks_middleware_and_a_failing_factory(tmp_path):
    body = """
    class Threaded(Plain):
        def __init__(self):
            if not os.path.exists("repaired"):
                raise OSError("no data set")
            self.after_fork()

        def after_fork(self):
            if os.path.exists("sabotaged") and os.getpid() != self.pid:
                raise OSError("cannot reopen")
            self.pid, self.stop = os.getpid(), threading.Event()
            self.thread = threading.Thread(target=self.stop.wait)
            self.thread.start()
            os.mkdir(f"held-{self.pid}")

        def before_fork(self):
            self.stop.set()
            self.thread.join()
            os.rmdir(f"held-{self.pid}")

        def step(self, action):
            return Seen(value=self.thread.is_alive())

    def audit(inner):
        async def wrapped(scope, receive, send):
            print("audited", scope["type"])
            await inner(scope, receive, send)
        return wrapped

    app = create_app(Threaded, Push, Seen)
    app.add_middleware(audit)
    serve(app)
    """
    with script(tmp_path, body) as server, GenericEnvClient(server.url) as env:
        with pytest.raises(EnvError, match="could not be built: OSError: no data set"):
            env.step({})
        (tmp_path / "repaired").touch()
        env.restore(env.snapshot())
        wait_until(lambda: len(list(tmp_path.glob("held-*"))) == 1)
        with env.fork() as twin:
            assert twin.step({}).observation["value"] is env.step({}).observation["value"] is True
        (tmp_path / "sabotaged").touch()
        with pytest.raises(SessionLost, match="exited with status 1"):
            env.fork().step({})
        assert "audited websocket" in server.log()


def test_an_instance_is_not_a_factory():
    with pytest.raises(TypeError, match="class"):
        create_app(CounterEnvironment(), CounterAction, CounterObservation)
