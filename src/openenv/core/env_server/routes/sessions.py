"""Our own wire: the WebSocket's binary side, and the HTTP routes that manage sessions."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response, WebSocket
from starlette.requests import HTTPConnection

from openenv.core._util import polling
from openenv.core.env_server import handover
from openenv.core.env_server.access import offered_value
from openenv.core.env_server.responses import json_response, read_body, read_object
from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.sessions.record import Session
from openenv.core.env_server.sessions.supervisor import Supervisor
from openenv.core.protocol import codec
from openenv.core.protocol.messages import (
    HEARTBEAT_HEADER,
    MEDIA_TYPE,
    MIB,
    NONCE_HEADER,
    SESSION_HEADER,
    SUBPROTOCOL,
    Reply,
    too_large,
)
from openenv.core.worker.loop import text_refusal
from openenv.core.worker.session.dispatcher import error_reply
from openenv.errors import InvalidRequest, OpenEnvError

_NONCE_LENGTHS = range(22, 129)


def named_session(connection: HTTPConnection) -> str | None:
    """Return the id of the session that a request names, if it names one."""
    for named in (
        connection.headers.get(SESSION_HEADER),
        offered_value(connection.scope, "session"),
        connection.query_params.get("session_id"),
    ):
        # An empty id, from an unset shell variable say, must not reach some other session.
        if named is not None:
            return named
    return None


@contextlib.asynccontextmanager
async def relaying(session: Session) -> AsyncIterator[None]:
    session.relays += 1
    try:
        yield
    finally:
        session.relays -= 1
        if session.ending is None:
            session.touch()


async def _open(runtime: Runtime, connection: HTTPConnection) -> Session:
    nonce = connection.headers.get(NONCE_HEADER)
    if nonce is not None and len(nonce) not in _NONCE_LENGTHS:
        raise InvalidRequest(f"The header {NONCE_HEADER} takes 22 to 128 random characters.")
    heartbeats = connection.headers.get(HEARTBEAT_HEADER) == "1"
    http_only = connection.scope["type"] == "http" and not heartbeats
    return await runtime.open(nonce=nonce, heartbeats=heartbeats, http_only=http_only)


async def serve_binary(runtime: Runtime, websocket: WebSocket) -> None:
    """Greet the client, then hand its socket to the worker, or else relay."""
    session_id = named_session(websocket)
    try:
        if session_id is None:
            session = await _open(runtime, websocket)
        else:
            session = await runtime.find(session_id)
    except OpenEnvError as error:
        await websocket.accept(SUBPROTOCOL)
        await websocket.send_bytes(error_reply(error))
        await websocket.close()
        return
    if session_id is not None and session.used:
        await runtime.apply(lambda supervisor: supervisor.events.update(["reconnects"]))
    await websocket.accept(SUBPROTOCOL)
    await websocket.send_bytes(codec.encode(Reply(data=runtime.greeting(session))))

    extension = websocket.scope.get("extensions", {}).get(handover.EXTENSION)
    if extension and runtime.step_path == "handover" and (sock := extension["take"]()):
        with contextlib.suppress(OSError):  # The client has gone, which the worker will see.
            polling.tune(sock)
        await runtime.apply(lambda supervisor: supervisor.attach(session, sock))
        return
    limit = runtime.config.max_message_bytes
    async with relaying(session):
        while (message := await websocket.receive())["type"] == "websocket.receive":
            request = message.get("bytes")
            if request is None or len(request) > limit:
                reply = error_reply(text_refusal() if request is None else too_large(limit))
            else:
                reply = await runtime.relay(session, request)
            await websocket.send_bytes(reply)
            if session.ending is not None:
                await websocket.close()
                return


def session_router(runtime: Runtime) -> APIRouter:
    router = APIRouter(tags=["sessions"])

    async def required(request: Request) -> Session:
        session_id = named_session(request)
        if session_id is None:
            raise InvalidRequest(f"Name the session in the header {SESSION_HEADER}.")
        return await runtime.find(session_id)

    @router.post("/sessions")
    async def open_session(request: Request) -> Response:
        """Open a session. Pass its `session_id` in the header `OpenEnv-Session`."""
        return json_response(runtime.greeting(await _open(runtime, request)))

    @router.get("/sessions/current")
    async def session_status(request: Request) -> Response:
        """Say whether the session lives, and whether it is working on a call."""
        return json_response(runtime.greeting(await required(request)))

    @router.delete("/sessions/current")
    async def close_session(request: Request) -> Response:
        """End the session and close its environment."""
        await runtime.close(await required(request))
        return json_response({"closed": True})

    @router.post("/sessions/current/call")
    async def call(request: Request) -> Response:
        """Send one MessagePack request, as on the WebSocket, and get its reply."""
        body = await read_body(request, runtime.config.max_message_bytes)
        return Response(await runtime.relay(await required(request), body), media_type=MEDIA_TYPE)

    @router.post("/sessions/heartbeat")
    async def heartbeat(request: Request) -> Response:
        """Tell the server that the clients of `session_ids` are alive."""
        session_ids = (await read_object(request, 16 * MIB)).get("session_ids")
        if not isinstance(session_ids, list):
            raise InvalidRequest('The body must be {"session_ids": [...]}.')

        def touch(supervisor: Supervisor) -> None:
            for session_id in session_ids:
                with contextlib.suppress(OpenEnvError):
                    supervisor.find(str(session_id))

        await runtime.apply(touch)
        return json_response({})

    return router
