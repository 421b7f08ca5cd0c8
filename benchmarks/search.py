"""What a node of a search tree costs: `expand` against a plain step in process, and its memory."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import psutil

from atari_env import AtariAction, AtariEnv
from atari_env.server.atari_environment import AtariEnvironment
from benchmarks.report import ratio_row, table
from chess_env import ChessAction, ChessEnv
from chess_env.server.chess_environment import ChessEnvironment
from tests.support.servers import Server, running_server

#: Each call expands this many leaves, with all their actions.
_LEAVES = 4


class _Subject(NamedTuple):
    name: str
    target: str
    client: Any
    environment: Any
    settings: dict[str, Any]
    actions: Callable[[Any], list[Any]]
    action: Callable[[Any], Any]


_CHESS = _Subject(
    *("Chess, self-play", "chess_env", ChessEnv, ChessEnvironment, {"opponent": None}),
    lambda seen: seen.legal_moves,
    lambda move: ChessAction(move=move),
)
_PONG = _Subject(
    *("Pong RGB", "atari_env", AtariEnv, AtariEnvironment, {"game_name": "pong"}),
    lambda seen: seen.legal_actions,
    lambda number: AtariAction(action_id=number),
)


def _in_process(subject: _Subject, env: Any, steps: int, seed: int) -> float:
    """Return the steps per second of random play, which saves and restores nothing."""
    chance, seen = random.Random(seed), env.reset(seed=seed, **subject.settings)
    started = time.perf_counter()
    for _ in range(steps):
        seen = env.reset(**subject.settings) if seen.done else seen
        seen = env.step(subject.action(chance.choice(subject.actions(seen))))
    return steps / (time.perf_counter() - started)


def _grow(subject: _Subject, env: Any, nodes: int, seed: int) -> tuple[float, list[str]]:
    """Grow a tree from 30 steps into a game. Return the nodes per second, and their handles."""
    chance, result = random.Random(seed), env.reset(seed=seed, **subject.settings)
    for _ in range(30):
        action = subject.action(chance.choice(subject.actions(result.observation)))
        result = env.step(action)
        result = env.reset() if result.done else result
    handles = [env.snapshot()]
    leaves = [(handles[0], subject.actions(result.observation))]
    started = time.perf_counter()
    while len(handles) <= nodes:
        chosen = [leaves.pop(chance.randrange(len(leaves))) for _ in leaves[:_LEAVES]]
        pairs = [(handle, subject.action(one)) for handle, actions in chosen for one in actions]
        for handle, child in env.expand(pairs):
            handles.append(handle)
            if not child.done:
                leaves.append((handle, subject.actions(child.observation)))
    return (len(handles) - 1) / (time.perf_counter() - started), handles


def _speed(subject: _Subject, nodes: int, rounds: int) -> list[str]:
    ours, theirs, local = [], [], subject.environment()
    with running_server(subject.target) as server, subject.client(server.url).sync() as env:
        for seed in range(rounds):
            rate, handles = _grow(subject, env, nodes, seed)
            for handle in handles:
                env.release(handle)
            ours.append(rate)
            theirs.append(_in_process(subject, local, nodes, seed))
    return ratio_row(subject.name, "`step` in process", ours, theirs)


def _resident_bytes(server: Server) -> int:
    return sum(psutil.Process(one.pid).memory_info().rss for one in server.descendants())


def _memory(snapshots: int) -> Iterator[list[str]]:
    for subject, count in ((_CHESS, snapshots), (_PONG, snapshots // 10)):
        with running_server(subject.target) as server, subject.client(server.url).sync() as env:
            env.reset(**subject.settings)
            before = _resident_bytes(server)
            made = len(_grow(subject, env, count, 0)[1])
            grown = _resident_bytes(server) - before
        yield [subject.name, f"{made:,}", f"{grown / 1e6:.0f}", f"{grown / made / 1e3:.1f}"]


def search(nodes: int = 4000, rounds: int = 5, snapshots: int = 100_000) -> None:
    header = ("Environment", "Against", "Nodes/s", "Steps/s", "Ratio")
    table("`expand`", header, (_speed(one, nodes, rounds) for one in (_CHESS, _PONG)))
    header = ("Environment", "Snapshots", "Worker's growth, MB", "kB each")
    table("Snapshots as data", header, _memory(snapshots))
