"""Reading HTTP requests within the limits, and writing JSON replies and errors."""

from __future__ import annotations

from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from openenv.core._util.finite import require_finite
from openenv.core.protocol.messages import (
    OUT_OF_SEQUENCE,
    TOO_LARGE,
    Reply,
    error_to_wire,
    too_large,
)
from openenv.core.protocol.parse_limits import out_of_memory
from openenv.core.protocol.plain import dump_json, parse_json
from openenv.errors import InvalidRequest, OpenEnvError

_STATUSES = {
    "VALIDATION_ERROR": 422,
    "INVALID_JSON": 422,
    "UNKNOWN_TYPE": 422,
    "UNAUTHORIZED": 401,
    OUT_OF_SEQUENCE: 409,
    "SESSION_LOST": 410,
    TOO_LARGE: 413,
    "UNSUPPORTED": 501,
    "CAPACITY_REACHED": 503,
    "STEP_TIMEOUT": 504,
}


def json_response(value: Any, status: int = 200) -> Response:
    return Response(dump_json(value), status, media_type="application/json")


def error_response(error: OpenEnvError, status: int | None = None) -> Response:
    """``detail`` is what FastAPI's and OpenEnv's users read. ``error`` is as on the WebSocket."""
    body = error_to_wire(error)
    status = status or _STATUSES.get(error.code, 500)
    detail = body["message"]
    if status == 422:
        detail = body.get("errors") or [{"type": "value_error", "loc": ["body"], "msg": detail}]
    return json_response({"detail": detail, "error": body}, status)


def json_result(reply: Reply) -> dict[str, Any]:
    """Give a reset's or step's reply the shape of OpenEnv's result."""
    result: dict[str, Any] = require_finite(reply.data)
    if metadata := result["observation"].get("metadata"):
        result["metadata"] = metadata
    if reply.settings:
        result["settings"] = reply.settings
    if reply.warnings:
        result["warnings"] = reply.warnings
    return result


def json_state(reply: Reply) -> Any:
    """Return a state that JSON can hold, or raise ``EnvError``."""
    return require_finite(reply.data, "state")


async def read_body(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large(limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            chunks.append(chunk)
        return b"".join(chunks)
    except MemoryError:
        raise out_of_memory() from None
    except ClientDisconnect:
        raise InvalidRequest("The connection closed before the whole body arrived.") from None


async def read_object(request: Request, limit: int) -> dict[str, Any]:
    """Read a JSON object, whatever the Content-Type says: plain ``curl -d`` calls it a form."""
    body = await read_body(request, limit)
    value = parse_json(body) if body.strip() else None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidRequest(f"The body must be a JSON object, not a {type(value).__name__}.")
    return value
