"""The models, at OpenEnv's import path, and the few that only its interface has."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field

from openenv._openenv_paths import names_from
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, State

__all__ = [
    "Action",
    "CodeExecResult",
    "ConcurrencyConfig",
    "EnvironmentMetadata",
    "Observation",
    "ServerMode",
    "State",
]

if not TYPE_CHECKING:
    __getattr__ = names_from(__name__, "openenv.compat.messages")


class ServerMode(StrEnum):
    """The values of ``create_app``'s ``mode``."""

    SIMULATION = "simulation"
    PRODUCTION = "production"


class ConcurrencyConfig(BaseModel):
    """Two arguments of ``create_app`` as one. A capacity applies only if it is given."""

    model_config = ConfigDict(extra="forbid")

    max_concurrent_envs: int = Field(default=1, ge=1)
    session_timeout: float | None = Field(default=None, gt=0)


class CodeExecResult(BaseModel):
    """What running a piece of code came to."""

    stdout: str
    stderr: str
    exit_code: int
