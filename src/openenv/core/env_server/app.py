"""Assembles the front's FastAPI app: its runtime, access guard and routes."""

from __future__ import annotations

import contextlib
import os
import typing
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect

from openenv.core.env.definition import EnvDefinition
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, Observation, State
from openenv.core.env_server.access import AccessGuard
from openenv.core.env_server.responses import error_response
from openenv.core.env_server.routes.copying import copy_routes
from openenv.core.env_server.routes.episodes import episode_router
from openenv.core.env_server.routes.info import info_router
from openenv.core.env_server.routes.json_wire import serve_json
from openenv.core.env_server.routes.mcp import mcp_router
from openenv.core.env_server.routes.sessions import serve_binary, session_router
from openenv.core.env_server.routes.tasks import task_router
from openenv.core.env_server.runtime import Runtime
from openenv.core.env_server.types import ConcurrencyConfig
from openenv.core.protocol.messages import SUBPROTOCOL
from openenv.errors import InvalidRequest, OpenEnvError


def declared_state(factory: Callable[[], Any]) -> type[Any]:
    """Read the state's model from ``Environment[Action, Observation, State]``."""
    for base in getattr(factory, "__orig_bases__", ()):
        if typing.get_origin(base) is Environment:
            declared = typing.get_args(base)[-1]
            if isinstance(declared, type) and issubclass(declared, State):
                return declared
    return State


def default_name(factory: Callable[[], Any]) -> str:
    return getattr(factory, "__name__", "environment")


def check_arguments(
    factory: object, capacity: int | None, config: ConcurrencyConfig | None
) -> None:
    if not callable(factory):
        name = type(factory).__name__
        raise TypeError(f"Each session needs its own {name}: pass the class, not an instance.")
    if capacity is not None and config is not None:
        raise ValueError("Pass max_concurrent_envs or concurrency_config, not both.")


def _is_production(mode: str | None) -> bool:
    chosen = (mode or os.environ.get("OPENENV_MODE") or "simulation").strip().lower()
    if chosen not in ("simulation", "production"):
        source = "mode" if mode else "OPENENV_MODE"
        raise InvalidRequest(f"{source} must be simulation or production, not {chosen!r}.")
    return chosen == "production"


def build_app(
    factory: Callable[[], Any],
    action_cls: type[Any],
    observation_cls: type[Any],
    env_name: str | None = None,
    max_concurrent_envs: int | None = None,
    *,
    concurrency_config: ConcurrencyConfig | None = None,
    state_cls: type[Any] | None = None,
    reset_observation_cls: type[Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    isolation: str | None = None,
    session_timeout: float | None = None,
    mode: str | None = None,
    app: FastAPI | None = None,
) -> FastAPI:
    """Return the app without the playground. ``create_app`` documents arguments and errors."""
    check_arguments(factory, max_concurrent_envs, concurrency_config)
    if concurrency_config is not None:
        if "max_concurrent_envs" in concurrency_config.model_fields_set:
            max_concurrent_envs = concurrency_config.max_concurrent_envs
        if session_timeout is None:
            session_timeout = concurrency_config.session_timeout
    definition = EnvDefinition(
        factory,
        action_cls or Action,  # OpenEnv takes None for either model.
        observation_cls or Observation,
        state_cls or declared_state(factory),
        reset_observation_cls,
        env_name or default_name(factory),
        _is_production(mode),
    )
    authored = {
        "max_sessions": max_concurrent_envs,
        "settings": settings,
        "isolation": isolation,
        "session_timeout": session_timeout,
    }
    runtime = Runtime(definition, {key: one for key, one in authored.items() if one is not None})

    # The version is that of OpenEnv's HTTP interface, which its validator reads.
    app = app or FastAPI(title=definition.name, version="1.0.0")
    app.state.openenv = runtime
    _add_lifespan(app, runtime)
    app.middleware_stack = None  # An app that calls this as it starts has built its stack.
    app.add_middleware(AccessGuard, runtime=runtime)
    if not definition.production:
        copy_routes(episode_router(runtime), app.router)
    for router in (session_router, info_router, mcp_router, task_router):
        copy_routes(router(runtime), app.router)

    @app.exception_handler(OpenEnvError)
    async def report(request: Request, error: OpenEnvError) -> Response:
        return error_response(error)

    @app.websocket("/ws")
    async def play(websocket: WebSocket) -> None:
        ours = SUBPROTOCOL in websocket.scope.get("subprotocols", ())
        with contextlib.suppress(WebSocketDisconnect):
            await (serve_binary if ours else serve_json)(runtime, websocket)

    return app


def _add_lifespan(app: FastAPI, runtime: Runtime) -> None:
    """Wrap the default lifespan, which runs the startup handlers that an author adds."""
    authors = app.router.lifespan_context

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> typing.AsyncIterator[Any]:
        async with runtime.lifespan(app), authors(app) as state:
            yield state

    app.router.lifespan_context = lifespan
