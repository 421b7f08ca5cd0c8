"""The envelopes and names of our wire, as docs/reference/protocol.md specifies them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from openenv import errors

SUBPROTOCOL = "openenv.v1"
MEDIA_TYPE = "application/vnd.openenv.v1+msgpack"

SESSION_HEADER = "openenv-session"
NONCE_HEADER = "openenv-nonce"
HEARTBEAT_HEADER = "openenv-heartbeat"
SEQUENCE_HEADER = "openenv-seq"

MAX_NESTING = 100
MIB = 1024 * 1024
_CONTAINERS = (dict, list, tuple, set, frozenset)

#: The operations that a ``GroupReply`` answers.
GROUP_PLAYS = ("group_step", "group_reset", "group_expand")

TOO_LARGE = "MESSAGE_TOO_LARGE"
OUT_OF_SEQUENCE = "SEQUENCE_ERROR"


class Request(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One call from a client: the operation, its number and its argument."""

    op: str
    #: 1, 2, 3... within a session. 0 opts out of the exactly-once rule.
    seq: int = 0
    data: Any = None
    #: The sender can read LZ4-compressed arrays.
    lz4: bool = False
    #: The sender wants only what JSON can hold, as the models serialise it.
    plain: bool = False
    #: On a reset: the settings that an earlier, lost session had.
    settings: dict[str, Any] | None = None
    #: With `plain`: an observation's uint8 arrays may stay arrays, for the front to write out.
    pixels: bool = False
    #: The sender can read marked tuples and sets. None leaves that to the client's session.
    exact: bool | None = None
    #: For each key of `data` that held an object with no form on the wire, what became of it.
    converted: dict[str, str] | None = None


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    """The outcome of one request: its data or its error."""

    #: The request's number, or 0 if that number was not used up.
    seq: int = 0
    data: Any = None
    error: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    warnings: list[str] | None = None


class GroupReply(Reply):
    """The reply to a group's step or reset, whose rows and columns are views of the message."""

    data: tuple[bytes, memoryview, list[memoryview | list[Any]], dict[str, Any] | None] | None = (
        None
    )


_ERROR_CLASSES: dict[str, type[errors.OpenEnvError]] = {
    "INVALID_JSON": errors.InvalidRequest,
    "UNKNOWN_TYPE": errors.InvalidRequest,
    TOO_LARGE: errors.InvalidRequest,
    OUT_OF_SEQUENCE: errors.InvalidRequest,
    "FACTORY_ERROR": errors.EnvError,
    # OpenEnv's server closes the session after this one.
    "SESSION_ERROR": errors.SessionLost,
} | {
    kind.code: kind
    for kind in (
        errors.InvalidRequest,
        errors.EnvError,
        errors.StepTimeout,
        errors.SessionLost,
        errors.CapacityReached,
        errors.Unauthorized,
        errors.Unsupported,
    )
}


def error_to_wire(error: errors.OpenEnvError) -> dict[str, Any]:
    # A lone surrogate, from a file name say, must not stop the error from being reported.
    message = str(error).encode(errors="backslashreplace").decode()
    return {**error.details, "message": message, "code": error.code}


def error_from_wire(body: Mapping[str, Any]) -> errors.OpenEnvError:
    details = dict(body)
    code = str(details.pop("code", "ERROR"))
    message = str(details.pop("message", "The server reported an error."))
    return _ERROR_CLASSES.get(code, errors.OpenEnvError)(message, code=code, details=details)


def too_large(limit: int, what: str = "The message") -> errors.InvalidRequest:
    return errors.InvalidRequest(
        f"{what} is over the limit of {limit / MIB:g} MiB. The server's --max-message-mb sets it.",
        code=TOO_LARGE,
    )


def too_deep() -> errors.InvalidRequest:
    return errors.InvalidRequest(f"The message nests deeper than the limit of {MAX_NESTING}.")


def handles_in(request: Request) -> list[Any]:
    """Return the handles of a ``release``, which takes one or a list."""
    return request.data if isinstance(request.data, list) else [request.data]


def check_nesting(value: Any) -> None:
    """Raise ``InvalidRequest`` if lists and maps in ``value`` nest past the limit."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, _CONTAINERS)]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    raise too_deep()
