"""Vectors of OpenSpiel's games against a plain loop, and ``expand`` against ``step``."""

from __future__ import annotations

from benchmarks.game_players import entry, our_nodes, our_steps, pyspiel_steps
from benchmarks.racing import Pair, heat
from benchmarks.report import ratio_row, table

_GAMES = {"go": "Go", "connect_four": "Connect Four", "othello": "Othello"}


def _openspiel(name: str, title: str) -> list[Pair]:
    target = f"openspiel:{name}"
    steps, nodes = entry(our_steps, target, 256, {}), entry(our_nodes, target, 256, 256, {})
    loop = entry(pyspiel_steps, name, 256)
    return [
        Pair(f"{name}-step", f"256 games of {title}", "A plain loop over pyspiel", steps, loop),
        Pair(f"{name}-expand", "`expand` of 256 nodes", "That vector's `step`", nodes, steps),
    ]


def self_play() -> None:
    table(
        "Self-play and search, in moves per second",
        ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)"),
        (
            [pair.name, *ratio_row(pair.work, pair.against, ours, theirs)]
            for name, title in _GAMES.items()
            for pair, ours, theirs in heat(_openspiel(name, title))
        ),
    )
