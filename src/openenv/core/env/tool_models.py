"""The actions and observations of an environment that is played through tools."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from openenv.core.env.models import Action, Observation

#: The session's own operations. No tool of an environment's may take their names.
RESERVED_TOOL_NAMES = frozenset({"reset", "step", "state", "close"})


class Tool(BaseModel):
    """A tool, with the JSON Schema of its arguments."""

    model_config = ConfigDict(extra="forbid")

    name: str
    description: str
    input_schema: dict[str, Any]


class ToolErrorType(StrEnum):
    EXECUTION_ERROR = "execution_error"
    INVALID_ARGS = "invalid_args"
    TRANSPORT_ERROR = "transport_error"
    TOOL_NOT_FOUND = "tool_not_found"
    TIMEOUT = "timeout"


class ToolError(BaseModel):
    """Why a tool call gave no result."""

    model_config = ConfigDict(extra="forbid")

    error_type: ToolErrorType
    message: str


class ListToolsAction(Action):
    """Ask which tools there are."""

    type: Literal["list_tools"] = "list_tools"


class CallToolAction(Action):
    """Call one tool."""

    type: Literal["call_tool"] = "call_tool"
    tool_name: str = Field(description="The tool to call")
    arguments: dict[str, Any] = Field(default_factory=dict, description="Its arguments, by name")


class ListToolsObservation(Observation):
    """The answer to a ``ListToolsAction``."""

    tools: list[Tool]


def _block_fields(block: BaseModel) -> dict[str, Any]:
    fields = block.model_dump(mode="json", by_alias=True)
    for part in (fields, fields.get("resource") or {}):
        if "_meta" in part:
            part["meta"] = part.pop("_meta")
    return fields


class CallToolObservation(Observation):
    """The answer to a ``CallToolAction``: a result or an error."""

    tool_name: str
    result: Any = None
    error: ToolError | None = None

    @field_serializer("result")
    def _spell_as_mcp_does(self, result: Any) -> Any:
        """Send FastMCP's content with ``mimeType``, which the SDK's version 2 names otherwise."""
        if not type(result).__module__.startswith("fastmcp.") or not hasattr(result, "content"):
            return result
        return {**vars(result), "content": [_block_fields(block) for block in result.content]}


TOOL_ACTIONS: dict[str, type[Action]] = {"list_tools": ListToolsAction, "call_tool": CallToolAction}


def tool_action_named_in(fields: Any) -> type[Action] | None:
    """Return the tool action whose ``type`` is among ``fields``, if there is one."""
    kind = fields.get("type") if isinstance(fields, dict) else None
    return TOOL_ACTIONS.get(kind) if isinstance(kind, str) else None
