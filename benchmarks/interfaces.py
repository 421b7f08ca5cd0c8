"""What a step costs by each way in, beside the same simulator in the caller's own process."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.peers import torch_python
from benchmarks.racing import Entry, Pair, Served, heat, options
from benchmarks.report import table

_US = sys.executable


class _Size(NamedTuple):
    name: str
    title: str
    #: What is played, as ``make`` and as Gymnasium name it, and Gymnasium's keywords.
    target: str
    identifier: str
    keywords: dict[str, Any]
    #: The field that holds an action, and how many there are.
    moves: tuple[str, int]
    #: Too few steps for an episode to end, and settings under which a model can read one.
    rollout: tuple[int, dict[str, Any]]
    #: The steps of the recording that is replayed.
    replayed: int
    #: The typed client always plays Pong: under this title, and with these settings.
    pong: tuple[str, dict[str, Any]]
    #: PettingZoo's games of turns, and of agents that act together.
    aec: str
    parallel: str


_STEADY = {"repeat_action_probability": 0.0}
_SIZES = (
    _Size(
        name="small",
        title="CartPole",
        target="gym:CartPole-v1",
        identifier="CartPole-v1",
        keywords={},
        moves=("action", 2),
        rollout=(7, {}),
        replayed=2000,
        pong=("Pong's RAM, one frame", {"obs_type": "ram", "frameskip": 1}),
        aec="classic.tictactoe_v3",
        parallel="classic.rps_v2",
    ),
    _Size(
        name="large",
        title="Pong RGB",
        target="atari_env",
        identifier="ale_py:ALE/Pong-v5",
        keywords=_STEADY,
        moves=("action_id", 6),
        rollout=(100, {"obs_type": "grayscale", "screen_size": 84}),
        replayed=500,
        pong=("Pong RGB", {}),
        aec="classic.go_v6",
        parallel="butterfly.cooperative_pong_v6",
    ),
)


def _way(name: str, *arguments: Any, python: Any = _US) -> Entry:
    return python, f"benchmarks.ways:{name}", *arguments


def _heats(size: _Size) -> Iterator[list[Pair]]:
    def pairs(title: str, bare: Entry, *ways: tuple[str, str, Entry]) -> list[Pair]:
        return [Pair(f"{name}-{size.name}", work, title, one, bare) for name, work, one in ways]

    url, moves = Served(size.target), size.moves
    bare = _US, "gymnasium_one", size.identifier, size.keywords
    title, settings = size.pong
    yield pairs(
        title,
        (_US, "gymnasium_one", "ale_py:ALE/Pong-v5", _STEADY | settings),
        ("typed", "The typed client", _way("typed", Served("atari_env"), settings)),
        ("async", "The same, awaited", _way("typed_async", Served("atari_env"), settings)),
    )
    yield pairs(
        size.title,
        bare,
        ("generic", "`GenericEnvClient`", _way("generic", url, moves)),
        ("make", "`make`", (_US, "our_one", url)),
        ("vector", "`make_vec`, 16", (_US, "our_vector", url, 16, {"num_workers": "auto"})),
        ("send", "`send` and `recv`, 8 of 16", _way("send_recv", url)),
        ("sb3", "Stable-Baselines3's vector, 16", _way("sb3", url, python=torch_python)),
    )
    yield pairs(
        size.title,
        bare,
        ("trl", "A TRL tool call", _way("trl", url, moves, *size.rollout)),
        ("http", "`POST /step`", _way("http_routes", url, moves)),
        ("json", "The JSON wire", _way("json_wire", url, moves)),
        ("mcp", "MCP, through its SDK", _way("mcp", url, moves)),
    )
    yield pairs(
        size.title,
        bare,
        ("record", "`make`, while recording", _way("recording", url)),
        ("replay", "`replay`", _way("replaying", url, size.replayed)),
        ("state", "A step, `state_dict` and loading it, 16", _way("saving", url)),
    )
    aec, parallel = f"pettingzoo.{size.aec}", f"pettingzoo.{size.parallel}"
    yield pairs(
        aec.rpartition(".")[2],
        _way("pettingzoo_aec", aec),
        ("aec", "`make_aec`", (_US, "our_aec", f"pettingzoo:{aec}")),
    )
    yield pairs(
        parallel.rpartition(".")[2],
        _way("parallel", parallel, False),
        ("parallel", "`make_parallel`", _way("parallel", parallel, True)),
    )
    yield pairs(
        size.title,
        _way("cold", "gymnasium", size.identifier),
        ("cold", "A program with one `reset`", _way("cold", "openenv", size.target)),
    )


def _rows() -> Iterator[list[str]]:
    for size in _SIZES:
        for pairs in _heats(size):
            for pair, ours, bare in heat(pairs, options.seconds / 3):
                times = [f"{1e6 / statistics.median(rates):,.0f}" for rates in (ours, bare)]
                ratio = statistics.median(b / a for a, b in zip(ours, bare, strict=True))
                yield [pair.name, pair.work, pair.against, *times, f"**{ratio:.2f}**"]


def interfaces() -> None:
    header = ("Row", "Way in", "Environment", "A step, µs", "In process, µs", "Times as long")
    table("Interfaces", header, _rows())
