"""An environment that is many members at once, because its simulator is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from openenv.core.env.spaces import Space


class BatchEnvironment(ABC):
    """What a group calls in place of its members' ``reset`` and ``step``.

    ``describe`` gives one member's spaces. Actions and observations are batches of those, as
    Gymnasium's vectors have them, and ``info`` is plain data and arrays.
    """

    @abstractmethod
    def autoreset_mode(self) -> str:
        """Return the value of Gymnasium's ``AutoresetMode`` that the simulator follows."""

    @abstractmethod
    def observation_space(self) -> Space:
        """Return one member's observation space, under the present settings."""

    @abstractmethod
    def reset_batch(
        self, size: int, seed: int | list[int | None] | None, options: dict[str, Any] | None
    ) -> tuple[Any, dict[str, Any]]:
        """Start ``size`` members' episodes, and return the observations and the ``info``."""

    @abstractmethod
    def step_batch(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step every member, given each one's action field, and return Gymnasium's five values.

        Raises:
            InvalidRequest: An action does not fit, or there has been no ``reset_batch``.
        """
