"""Runs an environment's coroutines on one event loop, in the worker's only thread."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


def run_through(work: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine that never suspends. With no event loop, what it calls may start its own."""
    try:
        work.send(None)
    except StopIteration as end:
        value: _T = end.value
        return value
    raise AssertionError("A blocking episode awaited something.")


class Awaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def finish(self, result: Any) -> Any:
        """Return ``result``, after awaiting it if it is awaitable."""
        if not inspect.isawaitable(result):
            return result
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        try:
            return self._loop.run_until_complete(result)
        except asyncio.CancelledError as error:
            raise RuntimeError("the environment's coroutine was cancelled") from error

    def has_tasks(self) -> bool:
        return self._loop is not None and bool(asyncio.all_tasks(self._loop))

    def descriptors(self) -> set[int]:
        """The sockets with which the loop wakes itself."""
        ends = (getattr(self._loop, name, None) for name in ("_ssock", "_csock"))
        return {end.fileno() for end in ends if end is not None}

    def close(self) -> None:
        """End the loop and its helper threads. The next coroutine gets a new one."""
        if self._loop is not None:
            self._loop.run_until_complete(self._loop.shutdown_default_executor())
            self._loop.close()
            asyncio.set_event_loop(None)
            self._loop = None
