"""The helper that OpenEnv's authors import from here."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeVar

from openenv.core.client.pending import finish

__all__ = ["run_async_safely"]

T = TypeVar("T")


def run_async_safely(coro: Coroutine[Any, Any, T]) -> T:
    """Block until a coroutine has finished, inside a running event loop too.

    Returns:
        The coroutine's result. What it raises is passed on.
    """
    return finish(coro)
