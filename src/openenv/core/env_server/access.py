"""Who may use the server: the token, and the Origin and Host that a browser reveals."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import logging
import os
import re
import secrets
import sys
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from openenv.core._util.addresses import is_loopback
from openenv.core.env_server.config import ServerConfig
from openenv.core.env_server.responses import error_response
from openenv.core.worker import server_port
from openenv.errors import Unauthorized

logger = logging.getLogger("openenv")

#: An import of the sandbox for more than its workspace, or a use of OpenEnv's interpreter.
_RUNS_CODE = re.compile(
    rb"from openenv\.sandbox import (?!workspace\s*(#.*)?$)|import openenv\.sandbox"
    rb"|from openenv import (\([^)]*|.*)\bsandbox\b|openenv\.sandbox\.run\(|\bPyExecutor\b",
    re.MULTILINE,
)
#: These define or describe those, and call neither.
_RUNTIME = ("openenv.core", "openenv.compat", "openenv.sandbox", "openenv._", "openenv_core")


def _is_local(name: str) -> bool:
    """Browsers keep ``NAME.localhost`` on loopback, so no other site can have such a name."""
    return is_loopback(name) or name.endswith(".localhost")


def protect_if_exposed(host: str, config: ServerConfig) -> None:
    """Beyond loopback and with no token, make one if clients can run code, and otherwise warn."""
    if config.token is not None or config.allow_anonymous or is_loopback(host):
        return
    if not _runs_submitted_code():
        logger.warning(
            "Listening on %s with no token: anyone who can reach it can use it. Set --token.", host
        )
        return
    config.token = secrets.token_hex(24)
    print(  # Not to the log, whose level may hide it and whose handlers may send it elsewhere.
        f"This environment runs submitted code and listens on {host}, so clients need this token:\n"
        f"    {config.token}\n"
        "Set OPENENV_TOKEN to choose your own, or --allow-anonymous true to need none.",
        file=sys.stderr,
        flush=True,
    )


def _runs_submitted_code() -> bool:
    """Read the loaded modules' sources, as a function may import the sandbox only when called."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in sys.stdlib_module_names or name.startswith(_RUNTIME):
            continue
        with contextlib.suppress(OSError, TypeError):
            if (file := vars(module).get("__file__") or "").endswith(".py"):
                source = Path(file).read_bytes()
                if b"openenv" in source and _RUNS_CODE.search(source):
                    return True
    return False


def offered_value(scope: Scope, name: str) -> str | None:
    """Read ``openenv.NAME.VALUE`` from the subprotocols, as a browser can set no other header."""
    prefix = f"openenv.{name}."
    offered: list[str] = scope.get("subprotocols", [])
    return next((one.removeprefix(prefix) for one in offered if one.startswith(prefix)), None)


def _hostname(address: str) -> str:
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _same(given: str, expected: str) -> bool:
    """Compare in a time that tells nothing about the token, not even its length."""
    digests = (hashlib.sha256(one.encode(errors="replace")).digest() for one in (given, expected))
    return hmac.compare_digest(*digests)


class Guarded(Protocol):
    """What the guard reads of a ``Runtime``."""

    bound_host: str | None
    open_paths: list[str]

    @property
    def config(self) -> ServerConfig: ...


class AccessGuard:
    """ASGI middleware, so that it also covers the routes that an author adds."""

    def __init__(self, app: ASGIApp, runtime: Guarded) -> None:
        self._app, self._runtime = app, runtime
        self._warned = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Under plain uvicorn, only a request tells the port.
        if port := (scope.get("server") or (None, None))[1]:
            server_port.known.add(port)
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        if refusal is None:
            await self._app(scope, receive, send)
            return
        status, message = refusal
        if scope["type"] == "http" or "websocket.http.response" in scope.get("extensions", {}):
            response = error_response(Unauthorized(message), status)
            if status == 401:
                response.headers["www-authenticate"] = "Bearer"
            await response(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        config, headers = self._runtime.config, Headers(scope=scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        # Plain uvicorn does not say where it listens, only where this request arrived.
        listening_on = self._runtime.bound_host or (scope.get("server") or ("",))[0]
        if self._runtime.bound_host is None and not self._warned and listening_on[:1].isdigit():
            self._warned = not is_loopback(listening_on)
            protect_if_exposed(listening_on, config)

        proxies = {_hostname(name) for name in config.allowed_hosts}
        proxies.update(os.environ.get("SPACE_HOST", "").lower().replace(",", " ").split())
        host = headers.get("host", "localhost").lower()
        name = _hostname(host)
        local = _is_local(name) or name in ("0.0.0.0", "::")
        if _is_local(listening_on) and not (local or name in proxies or "*" in proxies):
            return 403, (
                f"This server listens on loopback, and refuses the Host {host[:100]!r}. "
                "If that is your proxy, add its name to --allowed-hosts."
            )
        origin = headers.get("origin", "").lower()
        origins = {one.rstrip("/") for one in config.allowed_origins}
        if origin and not (
            origin.partition("://")[2] == host
            or _hostname(origin) in proxies - {"*", ""}
            or origins & {origin, "*"}
        ):
            return 403, (
                f"This server refuses pages from the Origin {origin[:100]!r}. "
                "If that page is yours, add it to --allowed-origins."
            )

        if config.token is None or any(
            path == one or (one.endswith("/") and path.startswith(one))
            for one in self._runtime.open_paths
        ):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(token.strip(), config.token):
            return None
        encoded = base64.urlsafe_b64encode(config.token.encode()).decode().rstrip("=")
        if _same(offered_value(scope, "token") or "", encoded):
            return None
        return 401, (
            "This server needs its token, which is missing or wrong. Pass token= to the client, "
            "or send the header Authorization: Bearer TOKEN."
        )
