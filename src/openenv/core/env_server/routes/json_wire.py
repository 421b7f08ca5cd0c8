"""OpenEnv's JSON WebSocket, translated into our operations.

It stays in the front: its clients hang up unless pings are answered during a long step.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import WebSocket

from openenv._hints import unknown_name
from openenv.core.env_server.responses import json_result, json_state
from openenv.core.env_server.routes.mcp import answer_mcp
from openenv.core.env_server.routes.sessions import named_session, relaying
from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.sessions.record import Session
from openenv.core.protocol.messages import error_to_wire, too_large
from openenv.core.protocol.plain import dump_json, parse_json
from openenv.errors import InvalidRequest, OpenEnvError

#: Turns a message's `data` into the `type` and `data` of its reply.
Handler = Callable[[Runtime, Session, Any], Awaitable[tuple[str, Any]]]


async def _reset(runtime: Runtime, session: Session, data: Any) -> tuple[str, Any]:
    return "observation", json_result(await runtime.call(session, "reset", data))


async def _step(runtime: Runtime, session: Session, data: Any) -> tuple[str, Any]:
    return "observation", json_result(await runtime.call(session, "step", data))


async def _state(runtime: Runtime, session: Session, data: Any) -> tuple[str, Any]:
    return "state", json_state(await runtime.call(session, "state"))


async def _mcp(runtime: Runtime, session: Session, data: Any) -> tuple[str, Any]:
    return "mcp", await answer_mcp(runtime, session, data)


HANDLERS: dict[str, Handler] = {"reset": _reset, "step": _step, "state": _state, "mcp": _mcp}


def _read(message: Mapping[str, Any], limit: int) -> tuple[str, Any]:
    text = message.get("text")
    if text is None:
        raise InvalidRequest("Send JSON in text frames, or offer the subprotocol openenv.v1.")
    if len(text) > limit:
        raise too_large(limit)
    envelope = parse_json(text)
    if not isinstance(envelope, dict):
        raise InvalidRequest('A message must be a JSON object, such as {"type": "reset"}.')
    kind = envelope.get("type")
    known = [*HANDLERS, "close"]
    if kind not in known:
        raise InvalidRequest(unknown_name("message type", str(kind), known), code="UNKNOWN_TYPE")
    for key in envelope.keys() - {"type", "data"}:
        raise InvalidRequest(unknown_name("message key", key, ("type", "data")))
    return kind, envelope.get("data")


async def _send(websocket: WebSocket, kind: str, data: Any) -> None:
    await websocket.send_text(dump_json({"type": kind, "data": data}).decode())


async def serve_json(runtime: Runtime, websocket: WebSocket) -> None:
    await websocket.accept()
    session_id = named_session(websocket)
    try:
        session = await (runtime.open() if session_id is None else runtime.find(session_id))
        if session.relays:
            raise InvalidRequest(
                "Another socket is attached to that session.", code="SESSION_ERROR"
            )
    except OpenEnvError as error:
        await _send(websocket, "error", error_to_wire(error))
        await websocket.close()
        return
    try:
        async with relaying(session):
            closing = await _answer_messages(runtime, session, websocket)
    finally:
        # This wire has no sequence numbers, so a session of its own cannot be resumed safely.
        if session_id is None:
            await runtime.close(session, "Its WebSocket closed.")
    if closing:
        await websocket.close()


async def _answer_messages(runtime: Runtime, session: Session, websocket: WebSocket) -> bool:
    """Answer messages. Return whether it falls to us to close the socket."""
    while (message := await websocket.receive())["type"] == "websocket.receive":
        try:
            kind, data = _read(message, runtime.config.max_message_bytes)
            if kind == "close":
                return True
            reply = await HANDLERS[kind](runtime, session, data)
        except OpenEnvError as error:
            reply = "error", error_to_wire(error)
        await _send(websocket, *reply)
        if session.ending is not None:
            return True
    return False
