"""One session as an MCP server. It needs no MCP library, so it works on a base install.

A client that begins with ``initialize``, or names the stateless revision in a request, gets the
standard protocol. OpenEnv's clients do neither, and get its dialect: results in snake case, and a
tool's failure as a JSON-RPC error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

from openenv._hints import unknown_name
from openenv.core.env.definition import EnvDefinition
from openenv.core.env.description import inline_root
from openenv.core.env.tool_models import RESERVED_TOOL_NAMES, TOOL_ACTIONS
from openenv.core.env.tools import SessionTools
from openenv.core.protocol import jsonrpc, mcp_revisions
from openenv.core.protocol.jsonrpc import JsonRpcErrorCode, RpcError
from openenv.core.protocol.messages import Reply, Request
from openenv.core.protocol.plain import dump_json, to_plain
from openenv.errors import InvalidRequest, OpenEnvError

logger = logging.getLogger("openenv")

#: An environment may change its tools at any step.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_ABOUT = {
    "reset": "Start a new episode, and return its first observation.",
    "step": "Take one action, and return the observation, the reward and whether it is done.",
    "state": "Return facts about the current episode, without changing it.",
}


def takes_a_step(message: Any) -> bool:
    """Whether the step timeout covers this message: any tool call but ``reset`` and ``state``."""
    try:
        method, params = jsonrpc.read_call(message)
    except RpcError:
        return False
    return method == "tools/call" and params.get("name") not in ("reset", "state")


def _reset_schema(description: Mapping[str, Any]) -> dict[str, Any]:
    settings = description["settings_schema"] or {}
    definitions = dict(settings.get("$defs", {}))
    properties = {
        name: schema | {"default": description["settings"].get(name)}
        for name, schema in settings.get("properties", {}).items()
    }
    for name, schema in description["episode_options"].items():
        definitions |= schema.pop("$defs", {})
        properties[name] = schema
    shared = {"$defs": definitions} if definitions else {}
    return {"type": "object", "properties": properties, **shared}


class McpSession:
    """Answers one session's MCP requests, with the environment's tools or ones derived for it."""

    def __init__(
        self,
        tools: SessionTools | None,
        definition: EnvDefinition,
        operations: Mapping[str, Callable[[Request], Reply]],
    ) -> None:
        self._tools, self._definition = tools, definition
        self._operations = operations
        self._initialized = False
        #: Whether the request being answered is standard MCP.
        self._standard = False

    def answer(self, message: Any) -> dict[str, Any]:
        try:
            method, params = call = jsonrpc.read_call(message)
            stateless = mcp_revisions.is_stateless(call)
            self._standard = stateless or self._initialized
            methods = self._methods(stateless)
            if method not in methods:
                problem = unknown_name("method", method, methods)
                raise RpcError(JsonRpcErrorCode.METHOD_NOT_FOUND, problem)
            result = methods[method](params)
        except RpcError as error:
            return jsonrpc.failure(message, error)
        if stateless:
            result = mcp_revisions.completed(result, self._definition.name)
        return jsonrpc.success(message, result)

    def _methods(self, stateless: bool) -> dict[str, Callable[[dict[str, Any]], dict[str, Any]]]:
        if stateless:
            return {
                "server/discover": self._discover,
                "tools/list": lambda params: self._list_tools(params) | _NOT_CACHED,
                "tools/call": self._call_tool,
            }
        return {
            "initialize": self._initialize,
            "ping": lambda params: {},
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
        }

    def _run(self, op: str, data: Any = None) -> Any:
        reply = self._operations[op](Request(op, data=data, plain=True))
        return {**reply.data, "warnings": reply.warnings} if reply.warnings else reply.data

    def _instructions(self) -> str:
        instructions: str = self._run("metadata")["description"]
        if not self._definition.production:
            instructions += "\n\nCall reset to start an episode. It ends when done is true."
        return instructions

    def _discover(self, params: dict[str, Any]) -> dict[str, Any]:
        return {
            "supportedVersions": list(mcp_revisions.SUPPORTED),
            "capabilities": {"tools": {}},
            "instructions": self._instructions(),
            **_NOT_CACHED,
        }

    def _initialize(self, params: dict[str, Any]) -> dict[str, Any]:
        instructions = self._instructions()
        if self._definition.production and not self._initialized:
            # The client is offered no reset, so its episode starts here.
            opening = dump_json(self._run("reset")).decode()
            instructions += f"\n\nAn episode has started: {opening}"
        self._initialized = True
        asked, spoken = params.get("protocolVersion"), mcp_revisions.WITH_HANDSHAKE
        return {
            "protocolVersion": asked if asked in spoken else spoken[-1],
            "capabilities": {"tools": {}},
            "serverInfo": mcp_revisions.server_info(self._definition.name),
            "instructions": instructions,
        }

    def _session_tools(self) -> list[str]:
        """The session's own operations that this client may call as tools."""
        names = ["step"] if self._definition.production else list(_ABOUT)
        if self._tools is None:
            return names
        if not self._standard:
            return []  # OpenEnv's clients hand every tool to a model, and reset by other means.
        if self._definition.action_cls in TOOL_ACTIONS.values():
            names.remove("step")
        return names

    def _list_tools(self, params: dict[str, Any]) -> dict[str, Any]:
        tools = [
            {"name": name, "description": _ABOUT[name], "inputSchema": self._schema_of(name)}
            for name in self._session_tools()
        ]
        if self._tools is not None:
            for tool in self._tools.list_tools():
                fields = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
                tools.append({"description": "", **fields})
        return {"tools": tools}

    def _schema_of(self, name: str) -> dict[str, Any]:
        if name == "reset":
            return _reset_schema(self._run("describe"))
        if name == "state":
            return {"type": "object", "properties": {}}
        schema = {"type": "object", **inline_root(self._definition.schemas()["action"])}
        if "metadata" not in schema.get("required", ()):
            schema.get("properties", {}).pop("metadata", None)  # Nothing for a model to fill in.
        return schema

    def _call_tool(self, params: dict[str, Any]) -> dict[str, Any]:
        name, arguments = jsonrpc.read_tool_call(params)
        try:
            result = self._outcome(name, arguments)
        except Exception as error:
            problem = str(error)
            if name in self._session_tools() and not isinstance(error, OpenEnvError):
                logger.exception("%s raised", name)
                problem = f"{type(error).__name__}: {error}"
            if not self._standard:
                data = {"code": error.code} if isinstance(error, OpenEnvError) else None
                raise RpcError(JsonRpcErrorCode.INTERNAL_ERROR, problem, data) from None
            return mcp_revisions.tool_result(problem, failed=True)
        if not self._standard:
            return result
        structured = result["structured_content"]
        extra = {} if structured is None else {"structuredContent": structured}
        return {"content": result["content"], "isError": False, **extra}

    def _outcome(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call a tool, and return its result in OpenEnv's dialect."""
        if name in self._session_tools():
            value = self._run(name, arguments)
            content = [{"type": "text", "text": dump_json(value).decode()}]
            fields = {"structured_content": value, "meta": None, "data": value}
        elif self._tools is not None and name not in RESERVED_TOOL_NAMES:
            result = self._tools.call_tool(name, arguments)
            content = [
                block.model_dump(mode="json", by_alias=True, exclude_none=True)
                for block in result.content
            ]
            fields = {
                key: to_plain(getattr(result, key))
                for key in ("structured_content", "meta", "data")
            }
        else:
            offered = [tool["name"] for tool in self._list_tools({})["tools"]]
            raise InvalidRequest(unknown_name("tool", name, offered))
        return {"content": content, **fields, "is_error": False}
