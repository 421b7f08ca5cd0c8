"""What a client's calls return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

ObservationT = TypeVar("ObservationT")


@dataclass
class StepResult(Generic[ObservationT]):
    """The outcome of ``reset``, ``step`` or ``restore``.

    ``done`` is true at any end of the episode, and ``truncated`` says that a limit caused it.
    """

    observation: ObservationT
    reward: float | None = None
    done: bool = False
    metadata: dict[str, Any] | None = None
    truncated: bool = False

    @property
    def terminated(self) -> bool:
        """The episode reached an end of its own, such as a win, rather than a limit."""
        return self.done and not self.truncated
