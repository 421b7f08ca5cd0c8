"""``/reset``, ``/step`` and ``/state`` over plain HTTP, keeping the episode between requests."""

from __future__ import annotations

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from openenv._hints import unknown_name
from openenv.core.env.tool_models import tool_action_named_in
from openenv.core.env_server.responses import json_response, json_result, json_state, read_object
from openenv.core.env_server.routes.sessions import named_session
from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.sessions.record import Session
from openenv.core.env_server.sessions.supervisor import Supervisor
from openenv.core.protocol.messages import SEQUENCE_HEADER, Reply, error_from_wire
from openenv.errors import InvalidRequest


class _SharedSession:
    """The session of all requests that name none. After its loss, only a reset replaces it."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._owner: Supervisor | None = None
        self._opening = asyncio.Lock()
        self.loss: dict[str, Any] | None = None
        self.was_reset = False

    async def get(self, supervisor: Supervisor, op: str) -> Session:
        if self._owner is not supervisor:  # A test has run the app's lifespan again.
            self._owner, self._opening = supervisor, asyncio.Lock()
            self._session, self.loss, self.was_reset = None, None, False
        async with self._opening:
            if self._session is not None and self._session.ending is not None:
                self.loss = self._session.ending
                self._session = None
            if self.loss is not None and op != "reset":
                raise error_from_wire(self.loss | {"code": "SESSION_LOST"})
            if self._session is None:
                self._session = await supervisor.open(counted=False, http_only=True)
            return self._session


def _sequence_number(request: Request) -> int:
    text = request.headers.get(SEQUENCE_HEADER, "0")
    if not (text.isdecimal() and len(text) < 19):
        raise InvalidRequest(f"The header {SEQUENCE_HEADER} must be a whole number.")
    return int(text)


def _body(example: dict[str, Any]) -> dict[str, Any]:
    content = {"schema": {"type": "object"}, "example": example}
    return {"requestBody": {"content": {"application/json": content}}}


def episode_router(runtime: Runtime) -> APIRouter:
    router, shared = APIRouter(tags=["episode"]), _SharedSession()

    async def call(request: Request, op: str, data: Any, body_session: Any = None) -> Reply:
        seq = _sequence_number(request)
        session_id = named_session(request) if body_session is None else str(body_session)
        if session_id is not None:
            return await runtime.call(await runtime.find(session_id), op, data, seq)
        session = await runtime.run(lambda supervisor: shared.get(supervisor, op))
        # After a restart, a loop of plain requests would otherwise carry on in a new environment.
        if op == "step" and not shared.was_reset and tool_action_named_in(data) is None:
            raise InvalidRequest(
                "This server has no episode yet, or has restarted. POST /reset first."
            )
        reply = await runtime.call(session, op, data, seq)
        if op == "reset":
            shared.loss, shared.was_reset = None, True
        return reply

    @router.post("/reset", openapi_extra=_body({"seed": 1}))
    async def reset(request: Request) -> Response:
        """Start an episode. The body holds reset's options; `/description` lists them."""
        options = await read_object(request, runtime.config.max_message_bytes)
        session_id = options.pop("session_id", None)
        reply = await call(request, "reset", options, session_id)
        return json_response({"metadata": None} | json_result(reply))

    @router.post("/step", openapi_extra=_body({"action": {}}))
    async def step(request: Request) -> Response:
        """Apply `action`, whose fields `/schema` lists."""
        body = await read_object(request, runtime.config.max_message_bytes)
        for key in body.keys() - {"action", "session_id"}:
            if "session" in key.lower():  # OpenEnv allows other keys. This one is surely a slip.
                raise InvalidRequest(unknown_name("key", key, ["session_id"]))
        if "action" not in body:
            missing = {"type": "missing", "loc": ["body", "action"], "msg": "Field required"}
            raise InvalidRequest(
                'The body has no "action". Send {"action": {...}}.', details={"errors": [missing]}
            )
        reply = await call(request, "step", body["action"], body.get("session_id"))
        return json_response({"metadata": None} | json_result(reply))

    @router.get("/state")
    async def state(request: Request) -> Response:
        """Return the episode's state."""
        return json_response(json_state(await call(request, "state", None)))

    return router
