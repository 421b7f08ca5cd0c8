"""What a client's calls return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

ObservationT = TypeVar("ObservationT")


@dataclass
class StepResult(Generic[ObservationT]):
    """The outcome of ``reset``, ``step`` or ``restore``.

    Attributes:
        observation: What the agent sees.
        reward: The reward for the last action, if there is one.
        done: The episode has ended, for any reason.
        metadata: The observation's free-form data, if it has any.
        truncated: A limit ended the episode.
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


class Fields(dict[str, Any]):
    """An observation as a policy sees it: its fields are keys and attributes both."""

    @classmethod
    def of(cls, result: StepResult[dict[str, Any]]) -> Fields:
        """Return a result's observation, with its ``reward`` and ``done``."""
        return cls({"reward": result.reward, "done": result.done, **result.observation})

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The observation has no field {name!r}") from None
