"""The client of an environment that is played through tools."""

from __future__ import annotations

import itertools
from typing import Any

from pydantic import ConfigDict

from openenv.core.client.flow import Flow
from openenv.core.client.pending import PendingCall
from openenv.core.client.results import read_result
from openenv.core.client_types import StepResult
from openenv.core.env.models import Observation, State
from openenv.core.env.tool_models import (
    CallToolAction,
    CallToolObservation,
    ListToolsObservation,
    Tool,
)
from openenv.core.env_client import EnvClient
from openenv.errors import EnvError

__all__ = ["MCPClientBase", "MCPToolClient"]

_request_ids = itertools.count(1)


class GenericMCPObservation(Observation):
    """Any observation that answers no tool action, such as the first."""

    model_config = ConfigDict(extra="allow")


def _value_of(result: Any) -> Any:
    """Unwrap a tool's result. One that declares no return type has only its text."""
    if not (isinstance(result, dict) and "data" in result):
        return result
    blocks = result.get("content") or []
    if result["data"] is not None or result.get("structured_content") is not None or not blocks:
        return result["data"]
    if all(block.get("type") == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks


class MCPClientBase(EnvClient[Any, Any, State]):
    """Lists tools, and reads the observations that answer the tool actions."""

    _plain = True
    _tools_cache: list[Tool] | None = None
    #: Set it to False for `call_tool` to go through the environment's `step`.
    use_production_mode = True

    def list_tools(self, use_cache: bool = True) -> PendingCall[list[Tool]]:
        """Return the environment's tools.

        Args:
            use_cache: False asks the server again.

        Raises:
            EnvError: The server could not list them.
        """
        return self._dispatch(self._tools(use_cache))

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[Any]:
        fields = payload["observation"]
        kind: type[Observation] = GenericMCPObservation
        if "tool_name" in fields:
            kind = CallToolObservation
        elif fields.keys() - {"metadata"} == {"tools"}:
            kind = ListToolsObservation
        return read_result(payload, kind)

    def _tools(self, use_cache: bool = True) -> Flow[list[Tool]]:
        if self._tools_cache is None or not use_cache:
            listed = yield from self._rpc("tools/list", {}, "Listing the tools")
            self._tools_cache = [
                Tool(
                    name=tool["name"],
                    description=tool.get("description") or "",
                    input_schema=tool["inputSchema"],
                )
                for tool in listed["tools"]
            ]
        return self._tools_cache

    def _rpc(self, method: str, params: dict[str, Any], subject: str) -> Flow[Any]:
        request = {"jsonrpc": "2.0", "id": next(_request_ids), "method": method, "params": params}
        response = yield from self._ask("mcp", request)
        if error := response.get("error"):
            raise EnvError(f"{subject} failed: {error['message']}")
        return response["result"]


class MCPToolClient(MCPClientBase):
    """Calls tools by name, in the same session as ``reset``, ``step`` and ``state``."""

    def call_tool(self, tool: str | None = None, /, **arguments: Any) -> PendingCall[Any]:
        """Call a tool, and return its result.

        Args:
            tool: The tool's name. If it is left out, the keyword ``name`` gives it.
            **arguments: The tool's arguments.

        Raises:
            EnvError: The tool failed, or there is no such tool.
            TypeError: No name was given.
        """
        if tool is None and "name" not in arguments:
            raise TypeError("call_tool needs the name of a tool.")
        name = arguments.pop("name") if tool is None else tool
        return self._dispatch(self._called(name, arguments))

    def get_tool(self, name: str) -> PendingCall[Tool | None]:
        """Return the tool called ``name``, or None."""
        return self._dispatch(self._named(name))

    def has_tool(self, name: str) -> PendingCall[bool]:
        """Return whether there is a tool called ``name``."""

        def found() -> Flow[bool]:
            return (yield from self._named(name)) is not None

        return self._dispatch(found())

    def _named(self, name: str) -> Flow[Tool | None]:
        tools = yield from self._tools()
        return next((tool for tool in tools if tool.name == name), None)

    def _called(self, name: str, arguments: dict[str, Any]) -> Flow[Any]:
        subject = f"Tool {name!r}"
        if self.use_production_mode:
            params = {"name": name, "arguments": arguments}
            return _value_of((yield from self._rpc("tools/call", params, subject)))
        action = self._step_payload(CallToolAction(tool_name=name, arguments=arguments))
        observation = (yield from self._play("step", action)).observation
        if not isinstance(observation, CallToolObservation):
            return observation
        if observation.error is not None:
            raise EnvError(f"{subject} failed: {observation.error.message}")
        return _value_of(observation.result)
