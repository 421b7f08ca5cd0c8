"""The tool models, at OpenEnv's import path."""

from typing import TYPE_CHECKING

from openenv._openenv_paths import names_from
from openenv.core.env.tool_models import (
    RESERVED_TOOL_NAMES,
    CallToolAction,
    CallToolObservation,
    ListToolsAction,
    ListToolsObservation,
    Tool,
    ToolError,
    ToolErrorType,
)
from openenv.core.protocol.jsonrpc import JsonRpcErrorCode

__all__ = [
    "RESERVED_TOOL_NAMES",
    "CallToolAction",
    "CallToolObservation",
    "JsonRpcErrorCode",
    "ListToolsAction",
    "ListToolsObservation",
    "Tool",
    "ToolError",
    "ToolErrorType",
]

if not TYPE_CHECKING:
    __getattr__ = names_from(__name__, "openenv.compat.jsonrpc_models")
