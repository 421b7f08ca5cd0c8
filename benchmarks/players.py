"""The contenders. Each runs in a process of its own, in whichever environment has its library.

`python -m benchmarks.players NAME JSON_ARGUMENTS` reads a number of seconds from each line of
its input, plays for that long, and prints its steps per second and its thread's CPU µs for each.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import pkgutil
import random
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

MEMBERS = 16
#: A player yields the number of steps that it has just taken.
Steps = Generator[int, None, None]


def _episodes(env: Any, choose: Callable[[Any], Any], **options: Any) -> Steps:
    result = env.reset(seed=0, **options)
    while True:
        result = env.reset() if result.done else env.step(choose(result))
        yield 1


def _joystick() -> Iterator[int]:
    return itertools.cycle(random.Random(0).choices(range(6), k=9973))


def our_pong(url: str) -> Steps:
    from atari_env import AtariAction, AtariEnv

    moves = _joystick()
    return _episodes(AtariEnv(url).sync(), lambda _: AtariAction(action_id=next(moves)))


def generic_pong(url: str) -> Steps:
    from openenv.core import GenericEnvClient

    moves = _joystick()
    return _episodes(GenericEnvClient(url).sync(), lambda _: {"action_id": next(moves)})


def generic_empty(url: str) -> Steps:
    from openenv.core import GenericEnvClient

    return _episodes(GenericEnvClient(url).sync(), lambda _: {"value": 1})


def random_actions(space: Any) -> Iterator[Any]:
    """Actions are drawn ahead, so that no round pays for them."""
    space.seed(0)
    return itertools.cycle([space.sample() for _ in range(997)])


def gymnasium_steps(env: Any) -> Steps:
    with env:
        env.reset(seed=0)
        for action in random_actions(env.action_space):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
            yield 1


def gymnasium_one(name: str, keywords: dict[str, Any]) -> Steps:
    import gymnasium

    return gymnasium_steps(gymnasium.make(name, **keywords))


def gymnasium_pong() -> Steps:
    return gymnasium_one("ale_py:ALE/Pong-v5", {"repeat_action_probability": 0.0})


def our_one(target: str) -> Steps:
    import openenv

    return gymnasium_steps(openenv.make(target))


def aec_steps(env: Any) -> Steps:
    import numpy as np

    choose = random.Random(0).choice
    with contextlib.closing(env):
        env.reset(seed=0)
        while True:
            for _ in env.agent_iter():
                seen, _, terminated, truncated, _ = env.last()
                over = terminated or truncated
                env.step(None if over else int(choose(np.flatnonzero(seen["action_mask"]))))
                yield int(not over)
            env.reset()


def our_aec(target: str) -> Steps:
    import openenv

    return aec_steps(openenv.make_aec(target))


def openspiel_in_process(name: str) -> Steps:
    import pyspiel

    choose, game = random.Random(0).choice, pyspiel.load_game(name)
    while True:
        state = game.new_initial_state()
        while not state.is_terminal():
            state.observation_tensor()
            state.apply_action(choose(state.legal_actions()))
            yield 1


def our_chess(url: str) -> Steps:
    from chess_env import ChessAction, ChessEnv

    choose = random.Random(0).choice
    return _episodes(
        ChessEnv(url).sync(),
        lambda result: ChessAction(move=choose(result.observation.legal_moves)),
        opponent="random",
    )


def chess_in_process() -> Steps:
    from chess_env import ChessAction
    from chess_env.server.chess_environment import ChessEnvironment

    choose, env = random.Random(0).choice, ChessEnvironment()
    observation = env.reset(seed=0, opponent="random")
    while True:
        if observation.done:
            observation = env.reset(opponent="random")
        else:
            observation = env.step(ChessAction(move=choose(observation.legal_moves)))
        yield 1


def vector_steps(envs: Any, actions: Iterator[Any] | None = None) -> Steps:
    with contextlib.closing(envs):
        envs.reset()
        count = envs.num_envs if actions is None else MEMBERS
        for row in actions or random_actions(envs.action_space):
            envs.step(row)
            yield count


def our_vector(target: str, count: int, keywords: dict[str, Any]) -> Steps:
    import openenv

    return vector_steps(openenv.make_vec(target, count, **keywords))


def our_recorded_vector(target: str, count: int, keywords: dict[str, Any]) -> Steps:
    import openenv
    from openenv.recording import record

    with (
        tempfile.TemporaryDirectory() as folder,
        openenv.make_vec(target, count, **keywords) as envs,
        record(envs, f"{folder}/recording"),
    ):
        envs.reset()
        for row in random_actions(envs.action_space):
            envs.step(row)
            yield count


def gymnasium_vector(name: str, count: int, mode: str) -> Steps:
    import gymnasium

    # MiniGrid's mission has no form in shared memory.
    keywords = {"shared_memory": False} if mode == "async" and "MiniGrid" in name else {}
    return vector_steps(gymnasium.make_vec(name, count, mode, keywords))


def envpool_atari(game: str) -> Steps:
    import envpool
    import numpy as np

    # Its defaults are the rest of the pipeline: frame skip 4, 30 no-ops, 84x84 gray, 4 stacked.
    name = f"{game.title().replace('_', '')}-v5"
    envs = envpool.make_gymnasium(name, num_envs=MEMBERS, use_fire_reset=False)
    actions = np.random.default_rng(0).integers(envs.action_space.n, size=(997, MEMBERS))
    return vector_steps(envs, itertools.cycle(actions))


def ale_atari(game: str) -> Steps:
    import ale_py

    # Its defaults are the same pipeline.
    return vector_steps(ale_py.AtariVectorEnv(game, MEMBERS, use_fire_reset=False))


def main(name: str, arguments: str) -> None:
    play = pkgutil.resolve_name(name) if ":" in name else globals()[name]
    with contextlib.closing(play(*json.loads(arguments))) as steps:
        next(steps)
        for line in sys.stdin:
            count, started, spent = 0, time.perf_counter(), time.thread_time()
            until = started + float(line)
            while not count or time.perf_counter() < until:
                count += next(steps)
            rate, cost = count / (time.perf_counter() - started), time.thread_time() - spent
            print("rate", rate, 1e6 * cost / count, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
