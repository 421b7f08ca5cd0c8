"""Rubrics that combine or hold other rubrics."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openenv.core.env.grading import settled
from openenv.core.rubrics._scoring import Scoring, conclude
from openenv.core.rubrics.base import Rubric

__all__ = ["Gate", "RubricDict", "RubricList", "Sequential", "WeightedSum"]


class RubricList(Rubric):
    """Holds rubrics in order. The parent that holds the list combines their scores."""

    def __init__(self, rubrics: Iterable[Rubric] | None = None) -> None:
        self.extend(rubrics or ())

    def forward(self, action: Any, observation: Any) -> Any:
        raise NotImplementedError("A RubricList has no score. Call its items from a parent.")

    def append(self, rubric: Rubric) -> None:
        setattr(self, f"rubric_{len(self)}", rubric)

    def extend(self, rubrics: Iterable[Rubric]) -> None:
        for rubric in rubrics:
            self.append(rubric)

    def __len__(self) -> int:
        return len(self._rubric_children)

    def __getitem__(self, index: int) -> Rubric:
        return list(self)[index]

    def __iter__(self) -> Iterator[Rubric]:
        return self.children()


class Sequential(RubricList):
    """Scores 0 at the first rubric that does, and calls no later one. Otherwise, as the last."""

    def __init__(self, *rubrics: Rubric) -> None:
        super().__init__(rubrics)

    def forward(self, action: Any, observation: Any) -> Any:
        def scoring() -> Scoring:
            score = 1.0
            for rubric in self:
                score = yield rubric(action, observation)
                if score == 0:
                    return 0.0
            return score

        return conclude(scoring())


class WeightedSum(RubricList):
    """The sum of the scores times ``weights``, which add up to 1. Async rubrics run at once."""

    def __init__(self, rubrics: list[Rubric], weights: list[float]) -> None:
        if len(rubrics) != len(weights):
            raise ValueError(f"There are {len(weights)} weights for {len(rubrics)} rubrics.")
        if not math.isclose(sum(weights), 1, abs_tol=1e-6):
            raise ValueError(f"The weights add up to {sum(weights)}, not to 1.")
        super().__init__(rubrics)
        self._weights = list(weights)

    @property
    def weights(self) -> list[float]:
        return list(self._weights)

    def forward(self, action: Any, observation: Any) -> Any:
        def total(scores: list[float]) -> float:
            return sum(score * weight for score, weight in zip(scores, self._weights, strict=True))

        async def total_later() -> float:
            return total(await asyncio.gather(*map(settled, scores)))

        scores = [rubric(action, observation) for rubric in self]
        return total_later() if any(map(inspect.isawaitable, scores)) else total(scores)


class Gate(Rubric):
    """The score of ``rubric`` where it reaches ``threshold``, and otherwise 0."""

    def __init__(self, rubric: Rubric, threshold: float = 1.0) -> None:
        self.rubric, self.threshold = rubric, threshold

    def forward(self, action: Any, observation: Any) -> Any:
        def scoring() -> Scoring:
            score = yield self.rubric(action, observation)
            return 0.0 if score < self.threshold else score

        return conclude(scoring())


class RubricDict(Rubric):
    """Holds rubrics by name, for a parent that picks one, by task say."""

    def __init__(self, rubrics: Mapping[str, Rubric] | None = None) -> None:
        self.update(rubrics or {})

    def forward(self, action: Any, observation: Any) -> Any:
        raise NotImplementedError("A RubricDict has no score. Call its items from a parent.")

    def update(self, rubrics: Mapping[str, Rubric]) -> None:
        self._rubric_children.update(rubrics)

    def keys(self) -> Iterator[str]:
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
