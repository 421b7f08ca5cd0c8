import asyncio
import contextlib
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import computed_field
from pydantic.dataclasses import dataclass

from openenv.core import EnvClient, GenericEnvClient, StepResult
from openenv.core.client.fifo_lock import Ticket
from openenv.core.env_server import Observation, State
from openenv.errors import ConnectionFailed, EnvError, InvalidRequest, OpenEnvError, SessionLost
from tests.support.counter import (
    TARGET,
    CounterAction,
    CounterEnv,
    CounterObservation,
    CounterState,
)
from tests.support.servers import ROOT, alive, wait_until


def test_results_and_states_are_typed(env):
    env.reset(episode_id="first", limit=2)
    result = env.step(CounterAction(add=3, metadata={"note": "kept"}))
    assert isinstance(result.observation, CounterObservation)
    assert (result.observation.total, result.reward, result.done) == (3, 3.0, False)
    assert result.metadata == result.observation.metadata == {"note": "kept"}
    assert env.state() == CounterState(episode_id="first", step_count=1, total=3)
    last = env.step(CounterAction())
    assert (last.done, last.truncated, last.terminated) == (True, True, False)
    assert last.observation.truncated


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i4", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (300, 200)])
def test_arrays_keep_dtype_and_shape(env, dtype, shape):
    sent = np.random.default_rng(0).integers(0, 2, shape).astype(dtype).T
    got = env.step(CounterAction(array=sent)).observation.array
    assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
    assert got.flags.writeable


def test_numpy_scalars_count_as_numbers(env):
    assert env.reset(seed=np.int64(3), start=np.uint8(4), scale=np.int32(2)).observation.total == 4
    assert env.step(CounterAction(add=np.int64(1))).observation.total == 6
    echoed = env.step({"add": np.int16(1), "echo": [np.float32(0.5), np.bool_(True), 2**100]})
    assert echoed.observation.echo == [0.5, True, 2**100]


def test_settings_stay_and_episode_options_do_not(env):
    env.reset(scale=10, start=5)
    assert env.reset().observation.total == 0
    assert env.step({}).observation.total == 10
    assert env.describe().settings == {"scale": 10, "limit": None}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scael": 2}, "Did you mean 'scale'"),
        ({"scale": "big"}, "scale: Input should be a valid integer"),
        ({"start": "far"}, "start: Input should be a valid integer"),
        ({"seed": -1}, "seed"),
        ({"scale": 7, "start": -1}, "start must not be negative"),
    ],
)
def test_a_refused_reset_changes_nothing(env, options, words):
    env.reset(scale=2, start=1)
    with pytest.raises(InvalidRequest, match=words):
        env.reset(**options)
    assert env.step({}).observation.total == 3
    assert env.describe().settings["scale"] == 2


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ({"add": "x"}, "add: Input should be a valid integer"),
        ({"ad": 1}, "ad: Extra inputs"),
        ({"array": ["a"]}, "array of numbers"),
        ({"echo": object()}, "cannot be sent"),
        ({"stunt": "refuse"}, "not that one"),
        ({"stunt": "odd_details"}, "odd one"),
        (3, "CounterAction or a dict"),
    ],
)
def test_a_refused_action_changes_nothing(env, action, words):
    with pytest.raises(InvalidRequest, match=words):
        env.step(action)
    assert env.step({}).observation.steps == 1


@pytest.mark.parametrize(
    ("stunt", "words"),
    [
        ("raise", "ZeroDivisionError: no dividing today"),
        ("wrong_type", "step returned str, not CounterObservation"),
        ("unsendable", "cannot be sent, as it is not data"),
    ],
)
def test_an_exception_in_the_environment_keeps_the_session(env, stunt, words):
    pid = env.step({"add": 5}).observation.pid
    with pytest.raises(EnvError, match=words) as caught:
        env.step({"stunt": stunt, "add": 0})
    assert caught.value.code == "EXECUTION_ERROR"
    after = env.step({}).observation
    assert (after.total, after.pid) == (6, pid)


def test_bare_calls_block_when_no_loop_runs(handover_server):
    env = CounterEnv(base_url=handover_server.url)
    assert isinstance(env.reset(), StepResult)
    assert env.step(CounterAction()).observation.total == 1
    env.close()
    env.close()
    with pytest.raises(SessionLost, match="closed its session"):
        env.step(CounterAction())


async def test_calls_can_be_awaited_or_made_tasks(route):
    async with CounterEnv(route[0].url, **route[1]) as env:
        await env.reset()
        await asyncio.create_task(env.step({}))
        await asyncio.wait_for(env.step({}), 60)
        assert (await env.state()).total == 2


async def test_notebook_code_that_never_awaits_runs_in_order(handover_server):
    env = CounterEnv(handover_server.url)
    env.reset(start=10)
    for _ in range(3):
        env.step({})
    held = env.step({})
    assert env.step({}).observation.total == 15
    assert held.observation.total == (await held).observation.total == 14
    env.step({})
    assert (await env.state()).total == 16
    cell_output = env.reset(start=15)
    assert (await env.step({})).observation.total == 16
    assert (await cell_output).observation.total == 15
    failing = asyncio.create_task(env.step({"stunt": "refuse"}))
    assert (await env.state()).total == 16
    with pytest.raises(InvalidRequest):
        await failing
    made_first = env.step({})
    assert (await asyncio.gather(env.reset(start=15), made_first))[1].observation.total == 16
    with env.sync() as blocking:
        assert blocking.step({}).observation.total == 17


async def test_a_call_that_gives_a_client_works_as_that_client(handover_server):
    async with CounterEnv(handover_server.url) as env:
        async with env.fork() as twin:
            first = (await twin.step({})).observation.pid
        unawaited = env.fork()
        second = unawaited.step({}).observation.pid
        await unawaited.close()
        wait_until(lambda: not alive(first) and not alive(second), 20)


async def test_blocking_under_a_running_task_is_refused_rather_than_stuck(handover_server):
    async with CounterEnv(handover_server.url) as env:
        task = asyncio.create_task(env.step({"sleep": 0.1}))
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="Await this one too"):
            env.sync().step({})
        assert (await task).observation.steps == 1


def test_a_client_outlives_the_loop_that_connected_it(route):
    env = CounterEnv(route[0].url, **route[1])

    async def step():
        return (await env.step({})).observation.total

    totals = [asyncio.run(step()), asyncio.run(step()), env.step({}).observation.total]
    env.close()
    assert totals == [1, 2, 3]


def test_threads_and_coroutines_each_get_their_own_reply(env):
    def blocking(name):
        return [env.step({"echo": [name, n]}).observation for n in range(30)]

    async def gathered(name):
        calls = [env.async_client.step({"echo": [name, n]}) for n in range(30)]
        return [result.observation for result in await asyncio.gather(*calls)]

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(blocking, name) for name in (0, 1)]
        futures += [pool.submit(asyncio.run, gathered(name)) for name in (2, 3)]
    seen = [future.result() for future in futures]
    for name, observations in enumerate(seen):
        assert [one.echo for one in observations] == [[name, n] for n in range(30)]
    assert sorted(one.steps for group in seen for one in group) == list(range(1, 121))


def test_a_forked_process_cannot_steal_its_parents_session(env):
    def child():
        with pytest.raises(SessionLost, match="forked from"):
            env.step({})
        assert env.reset(start=50).observation.total == 50
        env.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    lock, ticket = env.async_client._connection.lock, Ticket(thread=0)
    with ThreadPoolExecutor(1) as pool:  # As if another thread were in a call.
        wait_until(lambda: pool.submit(lock.try_acquire, ticket).result())
        process.start()
    lock.release(ticket)
    process.join()
    assert process.exitcode == 0
    assert env.step({}).observation.total == 1


def test_generic_results_survive_json(route):
    with GenericEnvClient(route[0].url, **route[1]).sync() as env:
        env.reset()
        result = env.step({"array": np.eye(2), "echo": b"\xff", "metadata": {"n": np.int8(1)}})
        observation = json.loads(json.dumps(result.observation))
        assert observation["array"] == [[1, 0], [0, 1]]
        assert result.metadata == {"n": 1}
        assert json.loads(json.dumps(env.state()))["step_count"] == 1


def test_hooks_and_methods_of_a_subclass_are_used(handover_server):
    class Doubling(EnvClient):
        def _step_payload(self, action):
            return {"add": 2 * action}

        def _parse_result(self, payload):
            return StepResult(payload["observation"]["total"], payload["reward"], payload["done"])

        def _parse_state(self, payload):
            return payload["step_count"]

        async def twice(self):
            await self.step(1)
            return await self.step(1)

    with Doubling(handover_server.url).sync() as env:
        env.reset(limit=3)
        assert env.step(4).observation == 8
        last = env.twice()
        assert (last.observation, last.truncated, env.state()) == (12, True, 3)


def test_an_action_may_be_a_pydantic_dataclass(env):
    @dataclass
    class Add:
        add: int

        @computed_field
        def twice(self) -> int:
            return 2 * self.add

    assert env.step(Add(add=4)).observation.total == 4


def test_a_reply_is_checked_against_the_clients_models(handover_server):
    class Board(Observation):
        squares: int

    class Older(Observation):
        total: int

    class Wrong(EnvClient[CounterAction, Board, State]): ...

    class Old(EnvClient[CounterAction, Older, State]): ...

    with Wrong(handover_server.url) as wrong, Old(handover_server.url) as old:
        with pytest.raises(OpenEnvError, match="squares: Field required"):
            wrong.reset()
        assert old.reset(start=2).observation.total == 2


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", "ws://localhost:{}/ws", " http://127.0.0.1:{}/\n"]
)
def test_urls_as_people_type_them(handover_server, form):
    with CounterEnv(form.format(handover_server.port)) as env:
        assert env.reset().observation.total == 0


def test_a_wrong_address_is_named(handover_server):
    with pytest.raises(InvalidRequest, match="not a server's URL"):
        CounterEnv("ftp://127.0.0.1")
    with pytest.raises(ConnectionFailed, match="Connection refused"):
        CounterEnv("http://127.0.0.1:1").reset()


def test_a_client_that_is_dropped_ends_its_session(route):
    env = CounterEnv(route[0].url, **route[1])
    pid = env.reset().observation.pid
    del env
    wait_until(lambda: not alive(pid), 20)


async def test_local_keeps_its_server_until_the_last_client_closes():
    env = await CounterEnv.local(TARGET, token="secret")
    async with env:
        await env.reset(start=1)
        twin, url = await env.fork(), env.base_url
    assert (await twin.step({})).observation.total == 2
    await twin.close()
    with pytest.raises(ConnectionFailed):
        await CounterEnv(url).reset()


async def test_closing_under_a_long_reset_opens_no_new_session(handover_server):
    env = await CounterEnv(handover_server.url).connect()
    resetting = asyncio.create_task(env.reset(stunt="slow"))
    await asyncio.sleep(0)  # Lets the reset begin.
    await env.close()
    with contextlib.suppress(SessionLost):
        await resetting
    assert env._connection.session is None


def test_closing_while_the_program_exits_is_quiet(handover_server):
    program = (
        "import atexit; atexit.register(lambda: env.close())\n"
        "from tests.support.counter import CounterEnv\n"
        f"env = CounterEnv({handover_server.url!r}); env.reset()"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_importing_a_client_imports_no_server_and_no_simulator():
    program = "import sys, atari_env, chess_env, openenv.core.generic_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "atari_env.client" in loaded
    heavy = {"fastapi", "starlette", "uvicorn", "ale_py", "chess", "moonfish", "gymnasium"}
    assert heavy.isdisjoint(loaded)
