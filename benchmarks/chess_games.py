"""Chess in self-play against EnvPool's, its `expand` against its `step`, and its nodes' memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import psutil

from benchmarks.game_players import entry, envpool_chess, our_nodes, our_steps
from benchmarks.peers import ENVPOOL, envpool_python
from benchmarks.racing import Pair, heat, options
from benchmarks.report import ratio_row, table

_GAMES, _NODES = 64, 256


def _resident() -> int:
    return sum(one.memory_info().rss for one in psutil.Process().children(recursive=True))


def _memory(count: int) -> Iterator[list[str]]:
    """One worker holds all the nodes, under the default limits."""
    settings = {"opponent": None, "text": False, "num_workers": 1}
    for release in (False, True):
        with contextlib.closing(our_nodes("chess_env", _GAMES, _NODES, settings, release)) as steps:
            made, before, grown = next(steps), _resident(), []
            for quarter in (1, 2, 3, 4):
                while made < count * quarter // 4:
                    made += next(steps)
                grown.append(f"{(_resident() - before) / 1e6:,.0f}")
        yield ["Released" if release else "Kept", f"{made:,}", *grown]


def chess() -> None:
    envpool, pairs = entry(envpool_chess, _GAMES, python=envpool_python), []
    against = f"`Chess-v1` in {ENVPOOL.replace('envpool==', 'EnvPool ')}"
    for name, text in (("text", True), ("arrays", False)):
        settings = {"opponent": None, "text": text}
        steps = entry(our_steps, "chess_env", _GAMES, settings)
        nodes = entry(our_nodes, "chess_env", _GAMES, _NODES, settings)
        games = f"{_GAMES} games in self-play, `text={text}`"
        search = f"`expand` and `release` of {_NODES} nodes"
        pairs.append(Pair(f"step-{name}", games, against, steps, envpool))
        pairs.append(Pair(f"expand-{name}", search, "That vector's `step`", nodes, steps))
    header = ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)")
    if any(part in pair.name for pair in pairs for part in options.rows):
        rows = ([one.name, *ratio_row(one.work, one.against, *got)] for one, *got in heat(pairs))
        table("Chess, in moves per second", header, rows)
    if any(part in "memory" for part in options.rows):
        options.measured += 1
        columns = ("Nodes", "Made", "After a quarter", "Half", "Three quarters", "All")
        table(
            "Chess's nodes: the worker's growth, in MB",
            columns,
            _memory(100_000 if options.short else 1_000_000),
        )
