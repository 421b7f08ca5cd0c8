"""The errors that a call can end in. Each has a ``code``, which is also its name on the wire."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

__all__ = [
    "CallTimeout",
    "CapacityReached",
    "ConnectionFailed",
    "EnvError",
    "InvalidRequest",
    "OpenEnvError",
    "ProviderError",
    "SessionLost",
    "StepTimeout",
    "Unauthorized",
    "Unsupported",
]


class OpenEnvError(RuntimeError):
    """The base of every error here. ``details`` holds the extra facts that the server sent."""

    code: str = "ERROR"

    def __init__(
        self, message: str, *, code: str | None = None, details: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code
        self.details: dict[str, Any] = dict(details or {})


class InvalidRequest(OpenEnvError):
    """The request was refused and nothing changed. An environment raises it to refuse input."""

    code = "VALIDATION_ERROR"


class EnvError(OpenEnvError):
    """The environment raised an exception. The session is still there."""

    code = "EXECUTION_ERROR"

    @property
    def error_type(self) -> str | None:
        """The class name of the exception that the environment raised."""
        return self.details.get("error_type")


class StepTimeout(OpenEnvError):
    """A step ran past the server's limit. Its session was ended; ``reset`` starts another."""

    code = "STEP_TIMEOUT"


class CallTimeout(StepTimeout, TimeoutError):
    """The client stopped waiting. The call still runs, once, and its reply is discarded."""

    code = "CALL_TIMEOUT"


class SessionLost(OpenEnvError):
    """The episode is gone, for the reason in the message. ``reset`` starts a new session."""

    code = "SESSION_LOST"


class CapacityReached(OpenEnvError):
    """The server has no room for another session, or the session for another snapshot."""

    code = "CAPACITY_REACHED"


class Unauthorized(OpenEnvError):
    """The server refused the token, the Origin or the Host."""

    code = "UNAUTHORIZED"


class Unsupported(OpenEnvError):
    """This server, platform or environment cannot do what was asked. Nothing changed."""

    code = "UNSUPPORTED"


class ConnectionFailed(OpenEnvError, ConnectionError):
    """No session could be opened, because the server could not be reached."""

    code = "CONNECTION_FAILED"


class ProviderError(OpenEnvError):
    """A provider could not start, reach or stop a server."""

    code = "PROVIDER_ERROR"
