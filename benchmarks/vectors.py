"""Served vectors against EnvPool, ALE's own and Gymnasium's, and single environments."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.peers import ENVPOOL, envpool_python, libraries_python
from benchmarks.racing import Pair, Served, heat
from benchmarks.report import ratio_row, table

_US, _ATARI = sys.executable, Served("atari_env")
_ENVPOOL = ENVPOOL.replace("envpool==", "EnvPool ")
_AUTO = {"num_workers": "auto"}
#: A name, the interpreter that has the library, Gymnasium's id, and the size of a grouped vector.
_BENCHMARKS = (
    ("CartPole", _US, "CartPole-v1", 64),
    ("Taxi", _US, "Taxi-v4", 64),
    ("MiniGrid", libraries_python, "minigrid:MiniGrid-DoorKey-8x8-v0", 16),
    ("HalfCheetah", libraries_python, "HalfCheetah-v5", 16),
)


def _atari(game: str) -> list[Pair]:
    def ours(target: Any, **keywords: Any) -> tuple[Any, ...]:
        return _US, "our_vector", target, 16, {"game_name": game, "preset": "dqn", **keywords}

    local, envpool = ours("atari_env"), (envpool_python, "envpool_atari", game)
    work, apart = "16 games, preset `dqn`", ours(_ATARI, num_workers=16)
    cpu = "The trainer's CPU for a member's step, µs"
    return [
        Pair(f"{game}-local", work, _ENVPOOL, local, envpool),
        Pair(f"{game}-ale", "The same", "ALE's own vector", local, (_US, "ale_atari", game)),
        Pair(f"{game}-url", "The same by URL", _ENVPOOL, ours(_ATARI), envpool),
        Pair(f"{game}-each", "The same, a process for each member", _ENVPOOL, apart, envpool),
        Pair(f"{game}-cpu", cpu, "EnvPool's calling thread", local, envpool, cpu=True),
    ]


def _gymnasium(name: str, python: Any, identifier: str, count: int) -> list[Pair]:
    return [
        Pair(
            f"{name.lower()}-{row}",
            f"{members} {name}s, {how}",
            f"`{mode.title()}VectorEnv`",
            (python, "our_vector", f"gym:{identifier}", members, {"num_workers": workers}),
            (python, "gymnasium_vector", identifier, members, mode),
        )
        for row, members, workers, how, mode in (
            ("auto", count, "auto", '`num_workers="auto"`', "sync"),
            ("each", 16, 16, "a process for each member", "async"),
        )
    ]


def _others() -> list[list[Pair]]:
    pong, ale = (_US, "gymnasium_pong"), "Gymnasium's ALE in process"
    cartpoles = "gym:CartPole-v1", 64, _AUTO
    recording = Pair(
        "recording",
        "64 CartPoles while recording",
        "The same, not recording",
        (_US, "our_recorded_vector", *cartpoles),
        (_US, "our_vector", *cartpoles),
    )
    batched = Pair(
        "batched",
        "1,024 `gym-vector:CartPole-v1`",
        "The same in process",
        (_US, "our_vector", "gym-vector:CartPole-v1", 1024, {}),
        (_US, "gymnasium_vector", "CartPole-v1", 1024, "vector_entry_point"),
    )
    cartpole = Pair(
        "one-make-cartpole",
        "One CartPole through `make`",
        "The same in process",
        (_US, "our_one", "gym:CartPole-v1"),
        (_US, "gymnasium_one", "CartPole-v1", {}),
    )
    go = Pair(
        "one-aec-go",
        "OpenSpiel's Go through `make_aec`",
        "OpenSpiel in process",
        (_US, "our_aec", "openspiel:go"),
        (_US, "openspiel_in_process", "go"),
    )
    rgb = [
        Pair("one-make-rgb", "One Pong RGB through `make`", ale, (_US, "our_one", _ATARI), pong),
        Pair("one-typed-rgb", "The same, the typed client", ale, (_US, "our_pong", _ATARI), pong),
    ]
    return [[recording], [batched], rgb, [cartpole, go]]


def _table(title: str, heats: Iterable[list[Pair]]) -> None:
    def rows() -> Iterator[list[str]]:
        for pairs in heats:
            for pair, ours, theirs in heat(pairs):
                yield [pair.name, *ratio_row(pair.work, pair.against, ours, theirs)]

    table(title, ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)"), rows())


def vectors() -> None:
    atari = [_atari(game) for game in ("pong", "seaquest", "enduro")]
    gymnasium = [_gymnasium(*one) for one in _BENCHMARKS]
    _table("Vectors, in steps per second", [*atari, *gymnasium, *_others()])


def games() -> None:
    names = ("breakout", "ms_pacman", "riverraid", "space_invaders", "zaxxon")
    _table("More Atari games, in steps per second", (_atari(game)[:2] for game in names))
