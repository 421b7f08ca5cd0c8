"""Turns the scores of an evaluation into a table."""

from __future__ import annotations

import csv
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atari_env.scores import ATARI57, CREDIT, describe_score

Row = dict[str, Any]

# The columns that are printed, and the format of each. The file also has the protocol.
_PRINTED = {
    "game": "s",
    "episodes": "d",
    "mean_score": ".1f",
    "standard_error": ".2f",
    "random": ".1f",
    "human": ".1f",
    "human_normalised": ".3f",
}


@dataclass(frozen=True)
class GameResult:
    """One game's score in each episode, and how it was played."""

    game: str
    scores: list[float]
    #: The policy, the seed, the settings that the server reported, and its version of ALE.
    protocol: dict[str, Any]


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    dropped = len(values) // 4
    return statistics.fmean(sorted(values)[dropped : len(values) - dropped])


def game_row(result: GameResult) -> Row:
    """Return a game's mean, standard error, normalised score and protocol."""
    scores, mean = result.scores, statistics.fmean(result.scores)
    random, human = ATARI57.get(result.game, (None, None))
    return {
        "game": result.game,
        "episodes": len(scores),
        "mean_score": mean,
        "standard_error": statistics.stdev(scores) / math.sqrt(len(scores)) if scores[1:] else None,
        "random": random,
        "human": human,
        "human_normalised": describe_score(result.game).normalise(mean),
        **result.protocol,
        "credit": CREDIT if result.game in ATARI57 else None,
    }


def summary_rows(games: Sequence[Row]) -> list[Row]:
    """Mean, median and interquartile mean over the games that have a normalised score."""
    values = [row["human_normalised"] for row in games if row["human_normalised"] is not None]
    if not values:
        return []
    return [
        {"game": "mean", "human_normalised": statistics.fmean(values)},
        {"game": "median", "human_normalised": statistics.median(values)},
        {"game": "interquartile_mean", "human_normalised": interquartile_mean(values)},
    ]


def write_csv(rows: Sequence[Row], path: Path) -> None:
    """Write the rows to ``path``, with the first one's keys as the header."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def as_text(rows: Sequence[Row]) -> str:
    """Return the main columns as an aligned table."""
    lines = [list(_PRINTED)] + [
        [
            "" if row.get(name) is None else format(row[name], spec)
            for name, spec in _PRINTED.items()
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    )
