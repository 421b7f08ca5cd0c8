"""Rubrics that combine or hold other rubrics."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openenv.core.env.grading import settled
from openenv.core.rubrics._scoring import Scoring, awaitable_in_loop, conclude, is_pending
from openenv.core.rubrics.base import Rubric

__all__ = ["Gate", "RubricDict", "RubricList", "Sequential", "WeightedSum"]


class RubricList(Rubric):
    """Holds rubrics in order. The parent that holds the list combines their scores.

    Args:
        rubrics: The first items.
    """

    def __init__(self, rubrics: Iterable[Rubric] | None = None) -> None:
        self.extend(rubrics or ())

    def forward(self, action: Any, observation: Any) -> Any:
        """Raise ``NotImplementedError``, since a container has no score of its own."""
        raise NotImplementedError("A RubricList has no score. Call its items from a parent.")

    def append(self, rubric: Rubric) -> None:
        """Add a rubric at the end."""
        setattr(self, f"rubric_{len(self)}", rubric)

    def extend(self, rubrics: Iterable[Rubric]) -> None:
        """Add several rubrics at the end."""
        for rubric in rubrics:
            self.append(rubric)

    def __len__(self) -> int:
        return len(self._rubric_children)

    def __getitem__(self, index: int) -> Rubric:
        return list(self)[index]

    def __iter__(self) -> Iterator[Rubric]:
        return self.children()


class Sequential(RubricList):
    """Calls rubrics in order, and stops at the first that scores 0.

    Args:
        *rubrics: The rubrics, cheapest check first.
    """

    def __init__(self, *rubrics: Rubric) -> None:
        super().__init__(rubrics)

    def forward(self, action: Any, observation: Any) -> Any:
        """Return 0 if any rubric does, or else the last one's score. With none, return 1."""

        def scoring() -> Scoring:
            score = 1.0
            for rubric in self:
                score = yield rubric(action, observation)
                if score == 0:
                    return 0.0
            return score

        return awaitable_in_loop(conclude(scoring()))


class WeightedSum(RubricList):
    """Adds up weighted scores. Async rubrics run at the same time.

    Args:
        rubrics: The rubrics to call.
        weights: One for each rubric.

    Raises:
        ValueError: The counts differ, or the weights do not add up to 1.
    """

    def __init__(self, rubrics: list[Rubric], weights: list[float]) -> None:
        if len(rubrics) != len(weights):
            raise ValueError(
                f"The counts must match: {len(weights)} weights, {len(rubrics)} rubrics."
            )
        if not math.isclose(sum(weights), 1, abs_tol=1e-6):
            raise ValueError(f"The weights must sum to 1.0, not to {sum(weights)}.")
        super().__init__(rubrics)
        self._weights = list(weights)

    @property
    def weights(self) -> list[float]:
        """A copy of the weights."""
        return list(self._weights)

    def forward(self, action: Any, observation: Any) -> Any:
        """Return the sum of each score times its weight."""

        def total(scores: list[float]) -> float:
            return sum(score * weight for score, weight in zip(scores, self._weights, strict=True))

        async def total_later() -> float:
            return total(await asyncio.gather(*map(settled, scores)))

        scores = [rubric(action, observation) for rubric in self]
        return total_later() if any(map(is_pending, scores)) else awaitable_in_loop(total(scores))


class Gate(Rubric):
    """Passes a score on only if it is high enough.

    Args:
        rubric: The rubric to call.
        threshold: The lowest score that passes.
    """

    def __init__(self, rubric: Rubric, threshold: float = 1.0) -> None:
        self.rubric, self.threshold = rubric, threshold

    def forward(self, action: Any, observation: Any) -> Any:
        """Return the score if it reaches ``threshold``, and otherwise 0."""

        def scoring() -> Scoring:
            score = yield self.rubric(action, observation)
            return 0.0 if score < self.threshold else score

        return awaitable_in_loop(conclude(scoring()))


class RubricDict(Rubric):
    """Holds rubrics by name, for a parent that picks one, by task say.

    Args:
        rubrics: The first items, by name.
    """

    def __init__(self, rubrics: Mapping[str, Rubric] | None = None) -> None:
        self.update(rubrics or {})

    def forward(self, action: Any, observation: Any) -> Any:
        """Raise ``NotImplementedError``, since a container has no score of its own."""
        raise NotImplementedError("A RubricDict has no score. Call its items from a parent.")

    def update(self, rubrics: Mapping[str, Rubric]) -> None:
        """Add rubrics, replacing any of the same name."""
        self._rubric_children.update(rubrics)

    def keys(self) -> Iterator[str]:
        """Yield the names."""
        return iter(self._rubric_children)

    def __setitem__(self, key: str, rubric: Rubric) -> None:
        self._rubric_children[key] = rubric

    def __getitem__(self, key: str) -> Rubric:
        return self._rubric_children[key]

    def __contains__(self, key: object) -> bool:
        return key in self._rubric_children

    def __len__(self) -> int:
        return len(self._rubric_children)

    __iter__ = keys
    values = Rubric.children
    items = Rubric.named_children
