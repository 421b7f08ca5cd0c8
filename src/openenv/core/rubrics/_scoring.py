"""Lets one piece of scoring code serve both plain and async rubrics.

It is written as a generator that yields each value that may need awaiting. The outcome is a
number if none did, and otherwise a coroutine.
"""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import Any, TypeAlias

from openenv.core.env.grading import settled

Scoring: TypeAlias = Generator[Any, Any, Any]


def conclude(scoring: Scoring) -> Any:
    value = None
    try:
        while not inspect.isawaitable(value):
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
