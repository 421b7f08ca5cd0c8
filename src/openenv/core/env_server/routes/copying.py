"""Adds one router's routes to another, one by one."""

from __future__ import annotations

from fastapi.routing import APIRoute, APIRouter, APIWebSocketRoute


def copy_routes(source: APIRouter, target: APIRouter, prefix: str = "", shown: bool = True) -> None:
    """Authors replace a route by its path in ``app.routes``, where ``include_router`` hides it."""
    for route in source.routes:
        if isinstance(route, APIWebSocketRoute):
            target.add_api_websocket_route(prefix + route.path, route.endpoint)
            continue
        assert isinstance(route, APIRoute)
        target.add_api_route(
            prefix + route.path,
            route.endpoint,
            methods=route.methods,
            tags=route.tags,
            openapi_extra=route.openapi_extra,
            include_in_schema=shown and route.include_in_schema,
        )
