"""The players of the section ``interfaces``: one for each way in that users have."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import http.client
import itertools
import json
import pkgutil
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import openenv
from benchmarks.players import MEMBERS, Steps, aec_steps, random_actions

#: The field that holds an action, and how many actions there are.
Moves = tuple[str, int]


def _actions(moves: Moves) -> Iterator[dict[str, int]]:
    field, count = moves
    return itertools.cycle([{field: one} for one in random.Random(0).choices(range(count), k=997)])


def _play(reset: Callable[[], Any], step: Callable[[Any], bool], moves: Moves) -> Steps:
    """``step`` returns whether the episode has ended."""
    reset()
    for action in _actions(moves):
        if step(action):
            reset()
        yield 1


def _play_async(opened: Any, moves: Moves) -> Steps:
    """``opened`` gives ``_play``'s two functions as coroutines. A trainer's loop keeps running."""
    actions, turns = _actions(moves), asyncio.Queue[asyncio.Future[int] | None]()

    async def play() -> None:  # MCP's client must be opened and closed by one task.
        async with opened as (reset, step):
            await reset()
            while turn := await turns.get():
                for action in itertools.islice(actions, 10):
                    if await step(action):
                        await reset()
                turn.set_result(10)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(play())
        try:
            while not task.done():
                turns.put_nowait(turn := loop.create_future())
                loop.run_until_complete(asyncio.wait([turn, task], return_when="FIRST_COMPLETED"))
                if turn.done():
                    yield turn.result()
        finally:
            turns.put_nowait(None)
            loop.run_until_complete(task)


def typed(url: str, settings: dict[str, Any]) -> Steps:
    from atari_env import AtariAction, AtariEnv

    with AtariEnv(url).sync() as env:
        env.reset(**settings)
        yield from _play(env.reset, lambda one: env.step(AtariAction(**one)).done, ("action_id", 6))


def typed_async(url: str, settings: dict[str, Any]) -> Steps:
    from atari_env import AtariAction, AtariEnv

    @contextlib.asynccontextmanager
    async def opened() -> Any:
        async def reset() -> None:
            await env.reset(**settings)

        async def step(action: dict[str, int]) -> bool:
            return (await env.step(AtariAction(**action))).done

        async with AtariEnv(url) as env:
            yield reset, step

    return _play_async(opened(), ("action_id", 6))


def generic(url: str, moves: Moves) -> Steps:
    with openenv.GenericEnvClient(url).sync() as env:
        yield from _play(env.reset, lambda action: env.step(action).done, moves)


def send_recv(url: str) -> Steps:
    with openenv.make_vec(url, MEMBERS, num_workers=2) as envs:
        envs.async_reset(seed=0)
        for actions in random_actions(envs.action_space):
            members = envs.recv(MEMBERS // 2)[-1]["env_id"]
            envs.send(actions[: len(members)], members)
            yield len(members)


def sb3(target: str) -> Steps:
    import numpy as np

    from openenv.adapters.sb3 import make_vec_env

    with contextlib.closing(make_vec_env(target, MEMBERS, seed=0, num_workers="auto")) as envs:
        envs.reset()
        rows = np.random.default_rng(0).integers(envs.action_space.n, size=(997, MEMBERS))
        for row in itertools.cycle(rows):
            envs.step(row)
            yield MEMBERS


def pettingzoo_aec(module: str) -> Steps:
    return aec_steps(pkgutil.resolve_name(module).env())


def parallel(module: str, served: bool) -> Steps:
    if served:
        env = openenv.make_parallel(f"pettingzoo:{module}")
    else:
        env = pkgutil.resolve_name(module).parallel_env()
    with contextlib.closing(env):
        env.reset(seed=0)
        actions = {agent: random_actions(env.action_space(agent)) for agent in env.agents}
        while True:
            env.step({agent: next(actions[agent]) for agent in env.agents})
            if not env.agents:
                env.reset()
            yield 1


def trl(url: str, moves: Moves, length: int, settings: dict[str, Any]) -> Steps:
    """Rollouts of ``length`` calls, which is too few for an episode to end."""
    from openenv.adapters.trl import environment_factory

    with contextlib.closing(environment_factory(url, **settings)) as factory:
        rollout, actions = factory(), _actions(moves)
        while True:
            rollout.reset()
            for action in itertools.islice(actions, length):
                rollout.step(**action)
                yield 1
            rollout.get_reward()


def _poster(url: str) -> Callable[[str, Any], Any]:
    link = http.client.HTTPConnection(urlsplit(url).netloc)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def post(path: str, body: Any) -> Any:
        for retried in (False, True):
            try:
                link.request("POST", path, json.dumps(body).encode(), headers)
                return json.load(link.getresponse())
            except ConnectionError:  # The server closes a link that idles between two rounds.
                link.close()
                if retried:
                    raise

    return post


def http_routes(url: str, moves: Moves) -> Steps:
    post = _poster(url)
    return _play(lambda: post("/reset", {}), lambda a: post("/step", {"action": a})["done"], moves)


def json_wire(url: str, moves: Moves) -> Steps:
    from websockets.sync.client import connect

    def call(kind: str, data: Any) -> bool:
        link.send(json.dumps({"type": kind, "data": data}))
        return json.loads(link.recv())["data"]["done"]

    with connect(f"ws://{urlsplit(url).netloc}/ws", max_size=None, proxy=None) as link:
        yield from _play(lambda: call("reset", {}), functools.partial(call, "step"), moves)


def mcp(url: str, moves: Moves) -> Steps:
    from mcp import Client

    @contextlib.asynccontextmanager
    async def opened() -> Any:
        async def reset() -> None:
            await client.call_tool("reset", session)

        async def step(action: dict[str, int]) -> bool:
            return (await client.call_tool("step", action | session)).structured_content["done"]

        async with Client(f"{url}/mcp") as client:
            first = await client.call_tool("reset", {})
            session = {"openenv_session": first.structured_content["openenv_session"]}
            yield reset, step

    return _play_async(opened(), moves)


def _recorded(target: str, folder: str) -> Steps:
    from openenv.recording import record

    with openenv.make(target) as env, record(env, folder):
        env.reset(seed=0)
        for action in random_actions(env.action_space):
            if any(env.step(action)[2:4]):
                env.reset()
            yield 1


def recording(url: str) -> Steps:
    with tempfile.TemporaryDirectory() as folder:
        yield from _recorded(url, f"{folder}/recording")


def replaying(url: str, length: int) -> Steps:
    from openenv.recording import replay

    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(_recorded(url, f"{folder}/recording")) as steps:
            sum(itertools.islice(steps, length))
        while True:
            report = replay(f"{folder}/recording", url)
            assert report.matches
            yield report.steps


def saving(url: str) -> Steps:
    """One step of a vector, its ``state_dict`` and ``load_state_dict``, for each member."""
    with openenv.make_vec(url, MEMBERS, num_workers="auto") as envs:
        envs.reset(seed=0)
        for actions in random_actions(envs.action_space):
            envs.step(actions)
            envs.load_state_dict(envs.state_dict())
            yield MEMBERS


def cold(module: str, target: str) -> Steps:
    """A new interpreter, up to its first observation and its exit."""
    program = f"import {module}; env = {module}.make({target!r}); env.reset(); env.close()"
    while True:
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
        yield 1
