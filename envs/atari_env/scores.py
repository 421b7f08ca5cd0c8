"""Published random and human scores for the 57 benchmark games."""

from __future__ import annotations

import csv
from importlib import resources

from openenv.core.env_server import Score

CREDIT = "Random and human scores: DeepMind, google-deepmind/dqn_zoo (Apache-2.0)"


def _read_table() -> dict[str, tuple[float, float]]:
    lines = resources.files("atari_env").joinpath("atari57.csv").read_text("utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


#: Each game's random and human score.
ATARI57 = _read_table()


def describe_score(game: str) -> Score:
    """Say how to read and normalise the score. A game outside the table has no baselines."""
    score = Score(observation_field="score", final_field="game_over")
    if game in ATARI57:
        score.baseline, score.reference = ATARI57[game]
        score.label, score.credit = "human-normalised score", CREDIT
    return score
