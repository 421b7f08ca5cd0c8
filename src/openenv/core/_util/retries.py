"""Asks a service again while its failure may be a passing one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES_S = (0.1, 0.4, 1.5, 4.0)


def is_passing_status(status: int) -> bool:
    """Whether an HTTP status says that the same request may succeed later."""
    return status in (408, 429) or status >= 500


def with_retries(call: Callable[[], T], may_pass: Callable[[Exception], bool]) -> T:
    for pause in PAUSES_S:
        try:
            return call()
        except Exception as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return call()
