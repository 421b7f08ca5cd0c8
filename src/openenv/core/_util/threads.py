"""Runs a call that blocks in a thread of its own."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_thread(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    if sys.is_finalizing():  # A new thread would never run.
        run()
    else:
        threading.Thread(target=run, name="openenv-call").start()
    return future


def in_event_loop() -> bool:
    """Return whether this thread is running an asyncio event loop."""
    asyncio = sys.modules.get("asyncio")  # A blocking program need never import it.
    return asyncio is not None and asyncio._get_running_loop() is not None  # noqa: SLF001
