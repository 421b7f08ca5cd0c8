"""How a check ends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """One check's result."""

    id: str
    description: str
    status: Literal["passed", "failed", "skipped", "waived"]
    #: What was seen, or why the check did not run.
    detail: str | None = None
    #: What to change, after a failure.
    fix: str | None = None
    #: False for a failure that an environment for OpenEnv may well have. `--lenient` waives it.
    required: bool = True


class Failure(Exception):
    """A check failed. The message says what was seen, and ``fix`` what to change."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.fix = fix


class Breakdown(Failure):
    """A call that every client makes broke down, which no check may overlook."""


class Stall(Breakdown):
    """The server took too long. Each later check would only wait as long again."""


class Tolerated(Failure):
    """A required check failed in a part that OpenEnv does not require."""


class Flaw(Failure):
    """The check failed in a part that no other check builds on, so those still run."""


class Skip(Exception):
    """The check does not apply to this server."""
