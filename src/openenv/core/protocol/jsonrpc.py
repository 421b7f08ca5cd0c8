"""JSON-RPC 2.0, in which MCP is spoken."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

from openenv.errors import OpenEnvError


class JsonRpcErrorCode(IntEnum):
    """The error codes that a JSON-RPC response can carry."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    SERVER_ERROR = -32000


class RpcError(Exception):
    """A failure that is sent as a JSON-RPC error response."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data

    @classmethod
    def caused_by(cls, error: OpenEnvError, code: JsonRpcErrorCode) -> RpcError:
        return cls(code, str(error), {**error.details, "code": error.code})


class Call(NamedTuple):
    """One JSON-RPC request or notification, checked."""

    method: str
    params: dict[str, Any]


def _sendable(text: str) -> str:
    """A client's JSON can spell a lone surrogate, which no reply could hold."""
    return text.encode(errors="backslashreplace").decode()


def _id_of(message: Any) -> Any:
    found = message.get("id") if isinstance(message, dict) else None
    if isinstance(found, str):
        return _sendable(found)
    return found if isinstance(found, int | float) else None


def read_call(message: Any) -> Call:
    if not (
        isinstance(message, dict)
        and message.get("jsonrpc") == "2.0"
        and isinstance(message.get("method"), str)
    ):
        raise RpcError(
            JsonRpcErrorCode.INVALID_REQUEST,
            'Send one object, such as {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}.',
        )
    params = message.get("params")
    if not isinstance(params, dict | None):
        raise RpcError(JsonRpcErrorCode.INVALID_PARAMS, "params must be an object.")
    return Call(message["method"], params or {})


def read_tool_call(params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise RpcError(
            JsonRpcErrorCode.INVALID_PARAMS,
            "tools/call takes a tool's name, and its arguments as an object.",
        )
    return name, arguments or {}


def success(message: Any, result: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": _id_of(message), "result": result}


def failure(message: Any, error: RpcError) -> dict[str, Any]:
    body = {"code": int(error.code), "message": _sendable(str(error)), "data": error.data}
    return {"jsonrpc": "2.0", "id": _id_of(message), "error": body}
