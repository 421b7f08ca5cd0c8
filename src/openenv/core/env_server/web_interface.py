"""The playground: a page at ``/web`` on which people play an environment."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from starlette.types import Receive, Scope, Send

from openenv._openenv_paths import names_from
from openenv.core.env_server._openenv_arguments import AppOptions, takes_openenv_arguments
from openenv.core.env_server.app import build_app
from openenv.core.env_server.types import ConcurrencyConfig

__all__ = ["add_playground", "create_web_interface_app"]

_PAGE = Path(__file__).with_name("web")
_VIEW_ENTRY = "view.js"

# Only these are served, so that a view's folder never gives away Python source. They are not
# taken from `mimetypes`, which on Windows may call a script plain text.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".gif": "image/gif",
    ".html": "text/html",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".js": "text/javascript",
    ".json": "application/json",
    ".mjs": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
    ".woff2": "font/woff2",
}

# There is no `frame-ancestors`, as Hugging Face Spaces and notebooks show the page in a frame.
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


@takes_openenv_arguments
def create_web_interface_app(
    factory: Callable[[], Any],
    action_cls: type[Any],
    observation_cls: type[Any],
    env_name: str | None = None,
    max_concurrent_envs: int | None = None,
    *,
    view: str | os.PathLike[str] | None = None,
    concurrency_config: ConcurrencyConfig | None = None,
    state_cls: type[Any] | None = None,
    **options: Unpack[AppOptions],
) -> FastAPI:
    """Return the app of ``create_app``, with the playground at ``/web``.

    It takes every argument of ``create_app``, and raises the same errors.

    Args:
        view: A folder whose ``view.js`` draws the environment in its own way.

    Raises:
        FileNotFoundError: ``view`` holds no ``view.js``.
    """
    app = build_app(
        factory,
        action_cls,
        observation_cls,
        env_name,
        max_concurrent_envs,
        concurrency_config=concurrency_config,
        state_cls=state_cls,
        **options,
    )
    add_playground(app, view)
    return app


def add_playground(app: FastAPI, view: str | os.PathLike[str] | None = None) -> None:
    """Serve the playground at ``/web`` of an app from ``create_app``.

    Its files, those of ``view`` too, need no token. A second call only sets the view.

    Args:
        app: An app that ``create_app`` returned.
        view: A folder whose ``view.js`` draws the environment in its own way.

    Raises:
        TypeError: ``app`` did not come from ``create_app``.
        FileNotFoundError: ``view`` holds no ``view.js``.
    """
    if not hasattr(app.state, "openenv"):
        raise TypeError("The playground needs an app that create_app returned.")
    folder = None if view is None else Path(view).resolve()
    if folder is not None and not (folder / _VIEW_ENTRY).is_file():
        raise FileNotFoundError(f"A view is a folder that holds {_VIEW_ENTRY}; {folder} is not.")
    if not hasattr(app.state, "openenv_view"):
        app.state.openenv_view = None
        _add_routes(app)
    if folder is not None:
        app.state.openenv_view = folder


def _add_routes(app: FastAPI) -> None:
    runtime = app.state.openenv
    runtime.open_paths += ["/web", "/web/"]

    @app.get("/web", include_in_schema=False)
    async def enter() -> Response:
        return _to_page()

    @app.get("/web/config.json", include_in_schema=False)
    async def config() -> Response:
        view = app.state.openenv_view
        facts = {
            "has_view": view is not None,
            "has_view_style": view is not None and (view / "view.css").is_file(),
            "is_recording": getattr(app.state, "openenv_shows_recording", False),
            "needs_token": runtime.config.token is not None,
        }
        return JSONResponse(facts, headers=_HEADERS)

    @app.api_route("/web/{name:path}", methods=["GET", "HEAD"], include_in_schema=False)
    def file(name: str) -> Response:
        if name.startswith("view/") and app.state.openenv_view is not None:
            return _file_in(app.state.openenv_view, name.removeprefix("view/"))
        return _file_in(_PAGE, name or "index.html")

    not_found = app.router.default

    # A fallback and not a route, so that a `/` which the author adds later still wins.
    async def home(scope: Scope, receive: Receive, send: Send) -> None:
        at_root = scope["path"].removeprefix(scope.get("root_path", "")) == "/"
        if at_root and scope["type"] == "http" and Request(scope).method == "GET":
            await _to_page()(scope, receive, send)
        else:
            await not_found(scope, receive, send)

    app.router.default = home


def _to_page() -> Response:
    # Relative, so that it holds behind a proxy that strips a prefix without saying so.
    return RedirectResponse("web/")


def _file_in(folder: Path, name: str) -> Response:
    parts = name.split("/")
    path = folder.joinpath(*parts)
    media_type = _MEDIA_TYPES.get(path.suffix.lower())
    # A leading dot covers hidden files and `..`; the rest are separators on Windows.
    leaves = any(part.startswith(".") or "\\" in part or ":" in part for part in parts)
    if media_type is None or leaves or not os.path.isfile(path):
        raise HTTPException(404)
    return FileResponse(path, media_type=media_type, headers=_HEADERS)


if not TYPE_CHECKING:
    __getattr__ = names_from(__name__, "openenv.compat.metadata")
