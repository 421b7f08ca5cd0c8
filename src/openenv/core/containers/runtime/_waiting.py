"""Waits for an engine to finish creating or removing something, so that nothing is left behind."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any, TypeVar

from openenv.core._util.threads import in_thread

T = TypeVar("T")

REMOVAL_TIMEOUT_S = 60.0


def run_uninterrupted(request: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Make a request that creates something, and let it finish even after Ctrl-C.

    An engine completes an abandoned request by itself, after the cleanup has looked.
    """
    outcome = in_thread(lambda: request(*args, **kwargs))
    try:
        return outcome.result()
    finally:
        wait([outcome])


def wait_until_gone(remains: Callable[[], object], every_s: float = 0.1) -> None:
    """Poll until ``remains()`` is false. Raise ``TimeoutError`` after ``REMOVAL_TIMEOUT_S``."""
    deadline = time.monotonic() + REMOVAL_TIMEOUT_S
    while remains():
        if time.monotonic() > deadline:
            raise TimeoutError(f"they were still there after {REMOVAL_TIMEOUT_S:g} s")
        time.sleep(every_s)
