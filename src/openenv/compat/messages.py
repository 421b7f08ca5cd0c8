"""Models of the JSON that travels, for authors' own routes and clients. The server uses none."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]


class BaseMessage(BaseModel):
    """A message that refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)


class HealthStatus(StrEnum):
    """The ``status`` of ``/health``."""

    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNHEALTHY = "unhealthy"


class WSErrorCode(StrEnum):
    """The codes that OpenEnv's errors carry. ``openenv.errors`` has more."""

    CAPACITY_REACHED = "CAPACITY_REACHED"
    EXECUTION_ERROR = "EXECUTION_ERROR"
    FACTORY_ERROR = "FACTORY_ERROR"
    INVALID_JSON = "INVALID_JSON"
    SESSION_ERROR = "SESSION_ERROR"
    UNKNOWN_TYPE = "UNKNOWN_TYPE"
    VALIDATION_ERROR = "VALIDATION_ERROR"


class HealthResponse(BaseMessage):
    """The answer of ``/health``, to which this server adds ``mode``."""

    status: HealthStatus = HealthStatus.HEALTHY
    mode: str | None = Field(default=None, exclude_if=lambda mode: mode is None)


class SchemaResponse(BaseMessage):
    """The answer of ``/schema``."""

    action: Json
    observation: Json
    state: Json
    reset_observation: Json | None = Field(default=None, exclude_if=lambda one: one is None)


class ResetRequest(BaseModel, extra="allow"):
    """The body of ``/reset``. Any other field is a reset option."""

    seed: int | None = Field(default=None, ge=0)
    episode_id: str | None = Field(default=None, max_length=255)


class StepRequest(BaseModel, extra="allow"):
    """The body of ``/step``."""

    action: Json
    timeout_s: float | None = Field(default=None, gt=0)
    request_id: str | None = Field(default=None, max_length=255)


class _Result(BaseMessage):
    observation: Json
    reward: float | None = None
    done: bool = False
    metadata: Json | None = None
    truncated: bool = Field(default=False, exclude_if=lambda truncated: not truncated)


class ResetResponse(_Result):
    """The answer of ``/reset``."""


class StepResponse(_Result):
    """The answer of ``/step``."""


class _AboutSplit(BaseMessage):
    split: str


class ListTasksRequest(_AboutSplit):
    """The body of ``/NAME/tasks``."""


class NumTasksRequest(_AboutSplit):
    """The body of ``/NAME/num_tasks``."""


class GetTaskRequest(_AboutSplit):
    """The body of ``/NAME/task``."""

    index: int


class GetTaskRangeRequest(_AboutSplit):
    """The body of ``/NAME/task_range``."""

    start: int | None = None
    stop: int | None = None


class WSResetMessage(BaseMessage):
    """Asks for a reset, with its options."""

    type: Literal["reset"] = "reset"
    data: Json = {}


class WSStepMessage(BaseMessage):
    """Asks for a step, with the action's fields."""

    type: Literal["step"] = "step"
    data: Json


class WSStateMessage(BaseMessage):
    """Asks for the state."""

    type: Literal["state"] = "state"


class WSCloseMessage(BaseMessage):
    """Ends the session."""

    type: Literal["close"] = "close"


class WSObservationResponse(BaseMessage):
    """The answer to a reset or a step."""

    type: Literal["observation"] = "observation"
    data: Json


class WSStateResponse(BaseMessage):
    """The answer to a request for the state."""

    type: Literal["state"] = "state"
    data: Json


class WSErrorResponse(BaseMessage):
    """The answer to a request that failed, with a ``message`` and a ``code``."""

    type: Literal["error"] = "error"
    data: Json


WSIncomingMessage = Annotated[
    WSResetMessage | WSStepMessage | WSStateMessage | WSCloseMessage, Field(discriminator="type")
]
