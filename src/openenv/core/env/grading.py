"""The transform and the rubric that an environment may carry, as in OpenEnv."""

from __future__ import annotations

import inspect
from typing import Any


async def settled(value: Any) -> Any:
    """Return ``value``, after awaiting it if it is awaitable."""
    return await value if inspect.isawaitable(value) else value


class Grading:
    """The server applies neither: ``reset`` and ``step`` call these helpers where they see fit."""

    # On the class too, since a subclass's constructor need not call this one.
    transform: Any = None
    rubric: Any = None

    def __init__(self, transform: Any = None, rubric: Any = None) -> None:
        if transform is not None:
            self.transform = transform
        if rubric is not None:
            self.rubric = rubric

    def _apply_transform(self, observation: Any) -> Any:
        return observation if self.transform is None else self.transform(observation)

    def _apply_rubric(self, action: Any, observation: Any) -> Any:
        return 0.0 if self.rubric is None else self.rubric(action, observation)

    async def _apply_rubric_async(self, action: Any, observation: Any) -> Any:
        return await settled(0.0 if self.rubric is None else self.rubric(action, observation))

    def _reset_rubric(self) -> None:
        if self.rubric is not None:
            self.rubric.reset()

    async def _reset_rubric_async(self) -> None:
        if self.rubric is not None:
            await settled(getattr(self.rubric, "reset_async", self.rubric.reset)())
