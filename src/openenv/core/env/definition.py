"""What ``create_app`` was told about an environment."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from openenv.core.env.models import State
from openenv.core.env.validation import schema_of


@dataclass(frozen=True)
class EnvDefinition:
    """The factory and the models that ``create_app`` was given, from which a worker builds."""

    factory: Callable[[], Any]
    action_cls: type[Any]
    observation_cls: type[Any]
    state_cls: type[Any] = State
    reset_observation_cls: type[Any] | None = None
    name: str = "environment"
    #: Production mode, in which MCP clients are offered neither reset nor state.
    production: bool = False

    def schemas(self) -> dict[str, dict[str, Any]]:
        kinds = {
            "action": self.action_cls,
            "observation": self.observation_cls,
            "state": self.state_cls,
            "reset_observation": self.reset_observation_cls or self.observation_cls,
        }
        return {role: schema_of(kind) for role, kind in kinds.items()}
