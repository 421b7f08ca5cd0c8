"""``/mcp``: finds each JSON-RPC message's session. The worker's ``McpSession`` answers it."""

from __future__ import annotations

import contextlib
from typing import Any

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from openenv.core.env.tool_models import RESERVED_TOOL_NAMES
from openenv.core.env_server.responses import json_response, read_body
from openenv.core.env_server.routes.mcp_handles import answer_by_handle
from openenv.core.env_server.routes.mcp_headers import REVISION_HEADER, check_headers
from openenv.core.env_server.routes.sessions import named_session, relaying
from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.sessions.record import Session
from openenv.core.protocol import jsonrpc, mcp_params, mcp_revisions
from openenv.core.protocol.jsonrpc import Call, JsonRpcErrorCode, RpcError
from openenv.core.protocol.messages import too_large
from openenv.core.protocol.plain import dump_json, parse_json
from openenv.errors import EnvError, InvalidRequest, OpenEnvError

_SESSION_HEADER = "mcp-session-id"
_SUBPROTOCOL = "mcp"


async def answer_mcp(runtime: Runtime, session: Session | None, message: Any) -> dict[str, Any]:
    """Answer a request in ``session``, unless it names another. Errors are answers too."""
    try:
        call = jsonrpc.read_call(message)
        if call.method == "openenv/session/create":
            created = session or await _open(runtime)
            return jsonrpc.success(message, {"session_id": created.id})
        if call.method == "openenv/session/close":
            return jsonrpc.success(message, await _close(runtime, call))
        if call.params.get("session_id") is not None:
            session = await _named_in(runtime, call)
        if session is None and mcp_revisions.is_stateless(call):
            return await answer_by_handle(runtime, message)
        if session is None and str(call.params.get("name")) in RESERVED_TOOL_NAMES:
            raise _needs_a_session()
        response: dict[str, Any] = (
            await runtime.ask("mcp", message)
            if session is None
            else (await runtime.call(session, "mcp", message)).data
        )
    except (RpcError, OpenEnvError) as error:
        return _failure(message, error)
    return response


def _needs_a_session() -> RpcError:
    return RpcError(
        JsonRpcErrorCode.INVALID_PARAMS,
        "An episode needs a session. Begin with initialize, and send back the header "
        "Mcp-Session-Id.",
    )


def _status_of(answer: dict[str, Any]) -> int:
    """The HTTP status that the stateless revision gives an answer."""
    statuses = {
        JsonRpcErrorCode.METHOD_NOT_FOUND: 404,
        JsonRpcErrorCode.INVALID_PARAMS: 400,
        mcp_revisions.HEADER_MISMATCH: 400,
    }
    return statuses.get(answer["error"]["code"], 200) if "error" in answer else 200


def _failure(message: Any, error: RpcError | OpenEnvError) -> dict[str, Any]:
    if isinstance(error, OpenEnvError):
        code = JsonRpcErrorCode.SERVER_ERROR
        if error.code == "INVALID_JSON":
            code = JsonRpcErrorCode.PARSE_ERROR
        elif isinstance(error, InvalidRequest):
            code = JsonRpcErrorCode.INVALID_REQUEST
        elif error.code == EnvError.code:
            code = JsonRpcErrorCode.INTERNAL_ERROR
        error = RpcError.caused_by(error, code)
    return jsonrpc.failure(message, error)


def _wants_no_answer(message: Any) -> bool:
    # OpenEnv answers any other request that lacks an id, so its users may leave that out.
    return isinstance(message, dict) and str(message.get("method")).startswith("notifications/")


async def _open(runtime: Runtime) -> Session:
    """Open a session whose environment has been built."""
    session = await runtime.open(http_only=True)
    try:
        await runtime.call(session, "mcp", {"jsonrpc": "2.0", "method": "ping"})
    except OpenEnvError:
        await runtime.close(session)
        raise
    return session


async def _named_in(runtime: Runtime, call: Call) -> Session:
    session_id = call.params.get("session_id")
    if not isinstance(session_id, str):
        raise RpcError(JsonRpcErrorCode.INVALID_PARAMS, "params needs a session_id, as a string.")
    try:
        return await runtime.find(session_id)
    except OpenEnvError as error:
        raise RpcError.caused_by(error, JsonRpcErrorCode.INVALID_PARAMS) from None


async def _close(runtime: Runtime, call: Call) -> dict[str, Any]:
    session = await _named_in(runtime, call)
    await runtime.close(session)
    return {"session_id": session.id, "closed": True}


async def _initialize(runtime: Runtime, message: Any) -> Response:
    session = await runtime.open(http_only=True)
    answer = await answer_mcp(runtime, session, message)
    response = json_response(answer)
    if "error" in answer:
        await runtime.close(session)
    else:
        response.headers[_SESSION_HEADER] = session.id
    return response


async def _answer_messages(runtime: Runtime, session: Session, websocket: WebSocket) -> None:
    limit = runtime.config.max_message_bytes
    while (frame := await websocket.receive())["type"] == "websocket.receive":
        text = frame.get("text") or frame.get("bytes") or ""
        try:
            if len(text) > limit:
                raise too_large(limit)
            message = parse_json(text)
        except InvalidRequest as error:
            answer = _failure(None, error)
        else:
            if _wants_no_answer(message):
                continue
            answer = await answer_mcp(runtime, session, message)
        await websocket.send_text(dump_json(answer).decode())
        if session.ending is not None:
            await websocket.close()
            return


def mcp_router(runtime: Runtime) -> APIRouter:
    router = APIRouter(tags=["MCP"])

    async def session_of(request: Request) -> Session | None:
        session_id = request.headers.get(_SESSION_HEADER, named_session(request))
        return None if session_id is None else await runtime.find(session_id)

    @router.post("/mcp")
    async def post(request: Request) -> Response:
        """Send one JSON-RPC message, as in MCP's Streamable HTTP or in OpenEnv's dialect."""
        message, standard = None, REVISION_HEADER in request.headers
        try:
            message = parse_json(await read_body(request, runtime.config.max_message_bytes))
            call = jsonrpc.read_call(message)
        except (RpcError, OpenEnvError) as error:
            return json_response(_failure(message, error), 400 if standard else 200)
        try:
            stateless = check_headers(request.headers, call)
            if call.method == "initialize" and not stateless:
                return await _initialize(runtime, message)
        except RpcError as error:
            return json_response(_failure(message, error), 400)
        except OpenEnvError as error:
            return json_response(_failure(message, error))
        try:
            session = await session_of(request)
        except OpenEnvError as error:
            # The status by which an MCP client learns that it must initialize again.
            return json_response(_failure(message, error), 404)
        if _wants_no_answer(message):
            return Response(status_code=202)
        unnamed = session is None and call.params.get("session_id") is None
        if standard and not stateless and unnamed and call.method == "tools/call":
            # In OpenEnv's dialect it would run on a new environment, and seem to succeed.
            return json_response(_failure(message, _needs_a_session()), 400)
        if stateless:
            message[mcp_params.PARAM_HEADERS] = [
                one for one in request.headers.items() if one[0].startswith(mcp_params.PARAM_PREFIX)
            ]
        answer = await answer_mcp(runtime, session, message)
        return json_response(answer, _status_of(answer) if stateless else 200)

    @router.delete("/mcp")
    async def delete(request: Request) -> Response:
        """End the session that the header `Mcp-Session-Id` names."""
        try:
            session = await session_of(request)
        except OpenEnvError as error:
            return json_response(_failure(None, error), 404)
        if session is None:
            raise InvalidRequest("Name the session in the header Mcp-Session-Id.")
        await runtime.close(session)
        return Response(status_code=204)

    @router.websocket("/mcp")
    async def socket(websocket: WebSocket) -> None:
        offered = websocket.scope.get("subprotocols", ())
        await websocket.accept(_SUBPROTOCOL if _SUBPROTOCOL in offered else None)
        with contextlib.suppress(WebSocketDisconnect):
            try:
                session = await runtime.open()
            except OpenEnvError as error:
                await websocket.send_text(dump_json(_failure(None, error)).decode())
                await websocket.close()
                return
            try:
                async with relaying(session):
                    await _answer_messages(runtime, session, websocket)
            finally:
                await runtime.close(session, "Its WebSocket closed.")

    return router
