"""The contenders. Each runs in a process of its own, in whichever environment has its library.

`python -m benchmarks.players NAME [ARGUMENT...]` reads a number of seconds from each line of its
input, plays for that long, and prints its steps per second and its own thread's CPU µs for each.
"""

from __future__ import annotations

import itertools
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

MEMBERS = 16
#: A player yields the number of steps that it has just taken.
Steps = Iterator[int]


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


def _gymnasium_steps(env: Any) -> Steps:
    env.reset(seed=0)
    for move in _joystick():
        if any(env.step(move)[2:4]):
            env.reset()
        yield 1


def gymnasium_pong() -> Steps:
    import gymnasium

    return _gymnasium_steps(gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0.0))


def our_made_pong(url: str) -> Steps:
    import openenv

    return _gymnasium_steps(openenv.make(url))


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


def _vector_steps(envs: Any, count: int = MEMBERS, shape: tuple[int, ...] = (4, 84, 84)) -> Steps:
    import numpy as np

    envs.reset()
    choices = getattr(envs, "single_action_space", envs.action_space).n
    for actions in itertools.cycle(np.random.default_rng(0).integers(choices, size=(997, count))):
        assert envs.step(actions)[0].shape == (count, *shape)
        yield count


def our_vector(target: str, game: str = "pong", workers: str = "") -> Steps:
    import openenv

    settings = {"game_name": game, "preset": "dqn"}
    return _vector_steps(openenv.make_vec(target, MEMBERS, num_workers=workers or None, **settings))


def envpool_vector(game: str = "pong") -> Steps:
    import envpool

    # Its defaults are the rest of the pipeline: frame skip 4, 30 no-ops, 84x84 gray, 4 stacked.
    name = f"{game.title()}-v5"
    return _vector_steps(envpool.make_gymnasium(name, num_envs=MEMBERS, use_fire_reset=False))


def our_cartpoles(target: str, count: str, workers: str = "") -> Steps:
    import openenv

    envs = openenv.make_vec(target, int(count), num_workers=workers or None)
    return _vector_steps(envs, int(count), (4,))


def gymnasium_cartpoles(mode: str, count: str) -> Steps:
    import gymnasium

    return _vector_steps(gymnasium.make_vec("CartPole-v1", int(count), mode), int(count), (4,))


def gymnasium_vector() -> Steps:
    import gymnasium
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

    def make() -> Any:
        env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
        return FrameStackObservation(AtariPreprocessing(env), 4)

    return _vector_steps(gymnasium.vector.AsyncVectorEnv([make] * MEMBERS))


def main(name: str, *arguments: str) -> None:
    steps: Steps = globals()[name](*arguments)
    next(steps)
    for line in sys.stdin:
        count, started, spent = 0, time.perf_counter(), time.thread_time()
        until = started + float(line)
        while time.perf_counter() < until:
            count += next(steps)
        rate, cost = count / (time.perf_counter() - started), time.thread_time() - spent
        print("rate", rate, 1e6 * cost / count, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
