"""Models of MCP's JSON-RPC messages, for authors' own routes and clients."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from openenv.compat.messages import BaseMessage
from openenv.core.protocol.jsonrpc import JsonRpcErrorCode


class McpMethod(StrEnum):
    """The methods that list and call tools."""

    TOOLS_CALL = "tools/call"
    TOOLS_LIST = "tools/list"


class JsonRpcRequest(BaseMessage):
    """A call, or without an ``id`` a notification."""

    jsonrpc: Literal["2.0"]
    method: str
    params: dict[str, Any] = Field(default_factory=dict)
    id: str | int | None = None


class JsonRpcError(BaseMessage):
    """The ``error`` of a response."""

    code: int
    message: str
    data: Any = None

    @classmethod
    def from_code(
        cls, code: JsonRpcErrorCode, message: str | None = None, data: Any = None
    ) -> Self:
        """Build one. The default message is the code's name in the JSON-RPC specification."""
        name = code.name.replace("_", " ")
        usual = name.title() if code is JsonRpcErrorCode.INVALID_REQUEST else name.capitalize()
        return cls(code=int(code), message=message or usual, data=data)


class JsonRpcResponse(BaseMessage):
    """An answer. It is written with a ``result`` or an ``error``, never both."""

    jsonrpc: Literal["2.0"] = "2.0"
    id: str | int | None = None
    result: Any = None
    error: JsonRpcError | None = None

    @model_serializer(mode="wrap")
    def _with_one_outcome(self, write: SerializerFunctionWrapHandler) -> Any:
        fields = write(self)
        fields.pop("result" if self.error else "error", None)
        return fields

    @classmethod
    def success(cls, result: Any, request_id: str | int | None = None) -> Self:
        """Answer a request with ``result``."""
        return cls(id=request_id, result=result)

    @classmethod
    def error_response(
        cls,
        code: JsonRpcErrorCode,
        message: str | None = None,
        data: Any = None,
        request_id: str | int | None = None,
    ) -> Self:
        """Answer a request with the error of ``JsonRpcError.from_code``."""
        return cls(id=request_id, error=JsonRpcError.from_code(code, message, data))


class WSMCPMessage(BaseMessage):
    """A JSON-RPC request on the JSON wire."""

    type: Literal["mcp"] = "mcp"
    data: dict[str, Any]


class WSMCPResponse(BaseMessage):
    """A JSON-RPC response on the JSON wire."""

    type: str = "mcp"
    data: dict[str, Any]
