"""Lets one piece of scoring code serve both plain and async rubrics.

It is written as a generator that yields each value that may need awaiting. The outcome is a
number if none did, and otherwise a coroutine.
"""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import Any, TypeAlias

from openenv.core._util.threads import in_event_loop
from openenv.core.env.grading import settled

Scoring: TypeAlias = Generator[Any, Any, Any]


class _Ready(float):
    """A score that is already known, and can be awaited all the same."""

    def __await__(self) -> Generator[None, None, float]:
        yield from ()
        return float(self)


def awaitable_in_loop(score: Any) -> Any:
    """In an event loop, OpenEnv's ``Sequential`` is awaited even if none of its parts is async."""
    return _Ready(score) if isinstance(score, int | float) and in_event_loop() else score


def is_pending(value: Any) -> bool:
    return inspect.isawaitable(value) and not isinstance(value, _Ready)


def conclude(scoring: Scoring) -> Any:
    value = None
    try:
        while not is_pending(value):
            value = scoring.send(value)
    except StopIteration as end:
        return end.value
    return _conclude_later(scoring, value)


async def _conclude_later(scoring: Scoring, value: Any) -> Any:
    while True:
        value = await settled(value)
        try:
            value = scoring.send(value)
        except StopIteration as end:
            return end.value
