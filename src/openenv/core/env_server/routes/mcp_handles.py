"""Sessions for MCP's stateless revision, in which a client passes a handle to every tool."""

from __future__ import annotations

from typing import Any

from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.sessions.record import Session
from openenv.core.protocol import jsonrpc, mcp_revisions
from openenv.core.protocol.jsonrpc import Call, JsonRpcErrorCode, RpcError
from openenv.core.protocol.mcp_revisions import START_TOOL, STATELESS, tool_result
from openenv.core.protocol.plain import dump_json
from openenv.errors import InvalidRequest, OpenEnvError

# It is prefixed, as an author's tools may well have a "session_id".
_HANDLE = "openenv_session"
_CLOSE = "close"


def _opener(runtime: Runtime) -> str:
    """The tool that opens a session. Production mode has no reset, which could undo steps."""
    return START_TOOL if runtime.definition.production else "reset"


def _with_handle(tool: dict[str, Any], about: str, required: bool) -> dict[str, Any]:
    schema = dict(tool["inputSchema"])
    handle = {"type": "string", "description": about}
    schema["properties"] = {**schema.get("properties", {}), _HANDLE: handle}
    if required:
        schema["required"] = [*schema.get("required", ()), _HANDLE]
    return {**tool, "inputSchema": schema}


def _offered(runtime: Runtime, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Turn one session's tools into those of a client that has no session yet."""
    opens = (
        f"The result has {_HANDLE}, which every other tool needs. A session that has been idle "
        f"for {runtime.config.session_timeout:g} s may be ended to make room for another."
    )
    bare = {"type": "object", "properties": {}}
    if runtime.definition.production:
        about = f"Start an episode, and return its first observation. {opens}"
        first = {"name": START_TOOL, "description": about, "inputSchema": bare}
    else:
        reset, *tools = tools
        reset["description"] += f" {opens}"
        about = "Pass it to play again in the same session. Leave it out to open a session."
        first = _with_handle(reset, about, required=False)
    close = {"name": _CLOSE, "description": "End the session when you have finished with it."}
    about = f"As {first['name']} returned it."
    rest = [*tools, close | {"inputSchema": bare}]
    return [first, *(_with_handle(tool, about, required=True) for tool in rest)]


async def _forward(runtime: Runtime, session: Session, message: Any) -> dict[str, Any]:
    answer = (await runtime.call(session, "mcp", message)).data
    if "error" in answer:
        raise RpcError(**answer["error"])
    result: dict[str, Any] = answer["result"]
    return result


def _naming(session: Session, observed: dict[str, Any]) -> dict[str, Any]:
    value = {_HANDLE: session.id, **observed}
    return tool_result(dump_json(value).decode(), value)


async def _reset(runtime: Runtime, session: Session, message: Any) -> dict[str, Any]:
    result = await _forward(runtime, session, message)
    return result if result["isError"] else _naming(session, result["structuredContent"])


async def _open(runtime: Runtime, message: Any) -> dict[str, Any]:
    session, result = await runtime.open(http_only=True), None
    try:
        result = await _reset(runtime, session, message)
        return result
    finally:
        if result is None or result["isError"]:  # Its client never learns the handle.
            await runtime.close(session)


async def _call_tool(runtime: Runtime, message: Any, call: Call) -> dict[str, Any]:
    name, given = jsonrpc.read_tool_call(call.params)
    arguments, opener = dict(given), _opener(runtime)
    handle = arguments.pop(_HANDLE, None)
    message = {**message, "params": {**call.params, "arguments": arguments}}
    if name == opener and (handle in (None, "") or name == START_TOOL):
        return await _open(runtime, message)
    if not handle or not isinstance(handle, str):
        raise InvalidRequest(
            f"Pass {_HANDLE}, the string that {opener} returns: MCP's revision {STATELESS} has no "
            "sessions of its own. A client that begins with initialize needs none "
            '(in the Python SDK, mode="legacy").'
        )
    try:
        session = await runtime.find(handle)
    except OpenEnvError as error:
        raise InvalidRequest(f"{error} Call {opener} without {_HANDLE} to open another.") from None
    if name == _CLOSE:
        await runtime.close(session)
        return tool_result("The session has ended.")
    return await (_reset if name == opener else _forward)(runtime, session, message)


async def answer_by_handle(runtime: Runtime, message: Any) -> dict[str, Any]:
    """Answer a stateless request whose URL and headers name no session."""
    call = jsonrpc.read_call(message)
    if call.method == "tools/call":
        try:
            result = await _call_tool(runtime, message, call)
        except OpenEnvError as error:
            result = tool_result(str(error), failed=True)  # So that the model reads it.
        return jsonrpc.success(message, mcp_revisions.completed(result, runtime.definition.name))
    if call.method not in ("server/discover", "tools/list"):
        raise RpcError(
            JsonRpcErrorCode.METHOD_NOT_FOUND,
            f"Under revision {STATELESS}, the methods are server/discover, tools/list and "
            "tools/call.",
        )
    answer: dict[str, Any] = await runtime.ask("mcp", message)
    result = answer["result"]
    if call.method == "tools/list":
        result["tools"] = _offered(runtime, result["tools"])
    else:
        result["instructions"] += (
            f"\n\nPass the {_HANDLE} that {_opener(runtime)} returns to every other tool, and "
            f"call {_CLOSE} at the end."
        )
    return answer
