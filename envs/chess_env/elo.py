"""The Elo difference that a match shows, with its interval."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_Z = statistics.NormalDist().inv_cdf(0.975)


class EloEstimate(NamedTuple):
    """A difference and its 95% interval. Each is infinite where its score is 0 or 1."""

    difference: float
    low: float
    high: float


def elo_of(score: float) -> float:
    """Return the difference at which the logistic model expects this share of the points."""
    if not 0 < score < 1:
        return math.copysign(math.inf, score - 0.5)
    return 400 * math.log10(score / (1 - score))


def estimate_elo(pairs: Sequence[tuple[float, float]]) -> EloEstimate:
    """Estimate the difference from the points of each opening's two games.

    The pair is the sample, since an opening that favours one colour ties its two results together.
    """
    scores, count = [sum(pair) / 2 for pair in pairs], len(pairs)
    centre = score = statistics.fmean(scores)
    margin = _Z * statistics.pstdev(scores) / math.sqrt(count)
    if not margin:  # Equal results prove no certainty, so Wilson's interval stands in.
        widening = 1 + _Z**2 / count
        centre = (score + _Z**2 / (2 * count)) / widening
        margin = _Z * math.sqrt(score * (1 - score) / count + (_Z / (2 * count)) ** 2) / widening
    low = -math.inf if score == 0 else elo_of(centre - margin)
    return EloEstimate(elo_of(score), low, math.inf if score == 1 else elo_of(centre + margin))
