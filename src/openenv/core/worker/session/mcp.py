"""One session as an MCP server. It needs no MCP library, so it works on a base install.

A client that begins with ``initialize``, or names the stateless revision in a request, gets the
standard protocol. OpenEnv's clients do neither, and get its dialect: results in snake case, and a
tool's failure as a JSON-RPC error.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any, Protocol

from openenv._hints import unknown_name
from openenv.core._util.finite import require_finite
from openenv.core.env.agents import Agents
from openenv.core.env.bridge import Bridge
from openenv.core.env.definition import EnvDefinition
from openenv.core.env.description import Description, inline_root
from openenv.core.env.tool_models import RESERVED_TOOL_NAMES, TOOL_ACTIONS
from openenv.core.env.tools import SessionTools
from openenv.core.env.validation import schema_of
from openenv.core.protocol import jsonrpc, mcp_params, mcp_revisions
from openenv.core.protocol.jsonrpc import JsonRpcErrorCode, RpcError
from openenv.core.protocol.mcp_revisions import START_TOOL
from openenv.core.protocol.messages import Reply, Request
from openenv.core.protocol.plain import dump_json, to_plain
from openenv.core.seats import action_schema, with_action_space
from openenv.core.worker.session.latest import LatestResult
from openenv.core.worker.session.mcp_rules import McpRules, not_allowed
from openenv.core.worker.session.mcp_seat import McpSeat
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
    """Whether the step timeout covers this message: any tool call but a reset or ``state``."""
    try:
        method, params = jsonrpc.read_call(message)
    except RpcError:
        return False
    return method == "tools/call" and params.get("name") not in ("reset", "state", START_TOOL)


class _Runner(Protocol):
    """What is used of the session's ``Runner``."""

    operations: dict[str, Callable[[Request], Reply]]
    latest: LatestResult

    @property
    def env(self) -> Any: ...
    def description(self) -> Description: ...


class McpSession:
    """Answers one session's MCP requests, with the environment's tools or ones derived for it."""

    def __init__(
        self,
        runner: _Runner,
        tools: SessionTools | None,
        definition: EnvDefinition,
        rules: McpRules,
    ) -> None:
        self._runner, self._tools, self._definition, self._rules = runner, tools, definition, rules
        self._seat = McpSeat(rules, lambda action: self._run("step", action), self._agents)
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
            if method == "tools/call" and stateless and mcp_params.PARAM_HEADERS in message:
                self._check_headers(params, message[mcp_params.PARAM_HEADERS])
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
        reply = self._runner.operations[op](Request(op, data=data, plain=True))
        return {**reply.data, "warnings": reply.warnings} if reply.warnings else reply.data

    def _check_headers(self, params: dict[str, Any], headers: list[list[str]]) -> None:
        name, arguments = jsonrpc.read_tool_call(params)
        if name in self._session_tools():
            mcp_params.check_params(self._schema_of(name), arguments, headers)
        elif self._tools is not None:
            for tool in self._own_tools():
                if tool["name"] == name:
                    mcp_params.check_params(tool["inputSchema"], arguments, headers)

    @functools.cached_property
    def _is_seated(self) -> bool:
        """Whether the client plays one agent of several. With ``self`` it plays them all."""
        return self._runner.description().agents is not None and self._rules.others != "self"

    def _agents(self) -> Agents:
        agents = self._runner.description().agents
        assert agents is not None
        return agents

    def _latest(self) -> Any:
        return self._runner.latest.data(Request("mcp", plain=True))

    def _reset(self, options: dict[str, Any]) -> Any:
        for name in [name for name in options if not self._rules.allows(name)]:
            description = self._run("describe")
            offered = self._rules.reset_options(description, self._is_bridged())["properties"]
            if name in offered:
                continue
            if name not in (*description["settings"], *description["episode_options"], "seed"):
                raise InvalidRequest(unknown_name("reset option", name, offered))
            raise not_allowed(f"The reset option {name!r}", name)
        first = self._run("reset", options)
        if not self._is_seated:
            return first
        warnings = {"warnings": first.pop("warnings")} if "warnings" in first else {}
        return self._seat.begin(first, options.get("seed")) | warnings

    def _is_bridged(self) -> bool:
        return isinstance(self._runner.env, Bridge)

    def _operate(self, name: str, arguments: dict[str, Any]) -> Any:
        if name in ("reset", START_TOOL):
            return self._reset(arguments if name == "reset" else {})
        if name == "step" and self._is_seated:
            return self._seat.step(arguments, self._latest())
        return self._run(name, arguments)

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
            opening = dump_json(require_finite(self._reset({}))).decode()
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
        names = ["step"] if self._definition.production else ["reset", "step"]
        if not self._definition.production and self._rules.allows("state"):
            names.append("state")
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
        return {"tools": tools + self._own_tools()}

    def _own_tools(self) -> list[dict[str, Any]]:
        return [
            {"description": "", **tool.model_dump(mode="json", by_alias=True, exclude_none=True)}
            for tool in (self._tools.list_tools() if self._tools else ())
        ]

    def _schema_of(self, name: str) -> dict[str, Any]:
        if name == "reset":
            return self._rules.reset_options(self._run("describe"), self._is_bridged())
        if name == "state":
            return {"type": "object", "properties": {}}
        if self._is_seated:
            return action_schema(self._agents())
        schema = {"type": "object", **inline_root(schema_of(self._definition.action_cls))}
        if "metadata" not in schema.get("required", ()):
            schema.get("properties", {}).pop("metadata", None)  # Nothing for a model to fill in.
        return with_action_space(schema, self._runner.description().spaces)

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
        starts = name == START_TOOL and self._definition.production and self._latest() is None
        if starts or name in self._session_tools():
            value = require_finite(self._operate(name, arguments))
            content = [{"type": "text", "text": dump_json(value).decode()}]
            fields = {"structured_content": value, "meta": None, "data": value}
        elif self._tools is not None and name not in RESERVED_TOOL_NAMES:
            result = self._tools.call_tool(name, arguments)
            content = [
                block.model_dump(mode="json", by_alias=True, exclude_none=True)
                for block in result.content
            ]
            fields = {
                key: require_finite(to_plain(getattr(result, key)))
                for key in ("structured_content", "meta", "data")
            }
        elif name == "state" and not (self._definition.production or self._rules.allows(name)):
            raise not_allowed("The tool 'state'", name)
        else:
            offered = [tool["name"] for tool in self._list_tools({})["tools"]]
            raise InvalidRequest(unknown_name("tool", name, offered))
        return {"content": content, **fields, "is_error": False}
