"""Runs an app under uvicorn, with sockets handed to the workers."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import errno
import logging
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import uvicorn
from fastapi import FastAPI

from openenv.core._util import polling, unix_sockets
from openenv.core._util.addresses import http_url
from openenv.core.env_server.access import AccessGuard, protect_if_exposed
from openenv.core.env_server.config import add_flags, read_flags, resolve_config
from openenv.core.env_server.handover import DeadlineProtocol, HandoverProtocol
from openenv.core.env_server.runtime import Runtime
from openenv.core.worker.ipc.channel import MORE_DESCRIPTORS
from openenv.core.worker.template import early_fork
from openenv.errors import InvalidRequest, OpenEnvError

_ABOUT_ACCESS = ("host", "port", "token", "allow_anonymous", "allowed_hosts", "allowed_origins")


def serve(app: FastAPI, argv: Sequence[str] | None = None) -> None:
    """Serve ``app`` until interrupted, with the flags of ``openenv serve``.

    Args:
        app: What ``create_app`` returned.
        argv: The flags. By default they are read from the command line.

    Raises:
        SystemExit: A flag is wrong, or the server cannot start.
    """
    parser = argparse.ArgumentParser(description=f"Serve {app.title}.")
    add_flags(parser)
    try:
        run_server(app, read_flags(parser.parse_args(argv)))
    except OpenEnvError as error:
        sys.exit(f"error: {error}")


def run_server(app: FastAPI, flags: Mapping[str, Any]) -> None:
    if not hasattr(app.state, "openenv"):
        _run_own_routes(app, flags)
        return
    runtime: Runtime = app.state.openenv
    runtime.flags = dict(flags)
    config = runtime.config
    # Sessions could read the token in that copy of this process. One that was piped in with the
    # environment reaches any template, so a fresh one would only start more slowly.
    if config.token and config.token.encode() not in runtime.origin.piped:
        early_fork.discard()
    # Uvicorn comes first: a worker's import of an unguarded script stops here.
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            http=DeadlineProtocol,
            ws=HandoverProtocol,
            ws_per_message_deflate=False,
            # Leave room to answer a message that is somewhat too large, and keep its session.
            ws_max_size=max(2 * config.max_message_bytes, 1 << 24),
            # A client whose event loop is blocked sends no pong. TCP notices one that is gone.
            ws_ping_timeout=None,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=int(config.shutdown_timeout) + 1,
        )
    )
    with _listen(config.host, config.port) as listener:
        runtime.bound_host = listener.getsockname()[0]
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(_run(server, runtime, listener))


def _run_own_routes(app: FastAPI, flags: Mapping[str, Any]) -> None:
    """Serve an app that keeps its environment by itself. Only the access checks are ours."""
    early_fork.discard()
    config = resolve_config(getattr(app.state, "openenv_defaults", {}), flags)
    if idle := [name for name in flags if flags[name] and name not in _ABOUT_ACCESS]:
        flag = "set" if idle[0] == "settings" else idle[0].replace("_", "-")
        raise InvalidRequest(f"--{flag} needs an app that create_app returned, and this is none.")
    with _listen(config.host, config.port) as listener:
        host, port = listener.getsockname()[:2]
        access = SimpleNamespace(config=config, bound_host=host, open_paths=["/health"])
        guarded = AccessGuard(app, access)
        server = uvicorn.Server(uvicorn.Config(guarded, log_level="warning", access_log=False))
        protect_if_exposed(host, config)
        listener.listen(server.config.backlog)
        how = "its own routes, without this runtime's sessions"
        print(f"Serving {app.title} at {http_url(host, port)} ({how})", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
        if not server.started:
            raise InvalidRequest(f"{app.title} failed as it started. Its traceback is above.")


class _LoopErrors:
    """Says once a minute that connections cannot be accepted. asyncio says it for each attempt."""

    def __init__(self) -> None:
        self._quiet_until = 0.0

    def __call__(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not isinstance(error, OSError) or error.errno not in (errno.EMFILE, errno.ENFILE):
            loop.default_exception_handler(context)
        elif time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + 60
            logging.getLogger("openenv").error(
                "New connections wait: %s. %s", error, MORE_DESCRIPTORS
            )


async def _run(server: uvicorn.Server, runtime: Runtime, listener: socket.socket) -> None:
    asyncio.get_running_loop().set_exception_handler(_LoopErrors())
    try:
        await runtime.start()
        if runtime.config.settings:
            await runtime.ask_once("describe")  # Refuses a bad default now, not at each reset.
        host, port = listener.getsockname()[:2]
        protect_if_exposed(host, runtime.config)
        listener.listen(server.config.backlog)
        url, beside = http_url(host, port), unix_sockets.listen_beside(listener)
        lines = [f"Serving {runtime.definition.name} at {url} ({runtime.step_path})"]
        if "/web" in runtime.open_paths:
            lines.append(f"Open {url}/web in a browser")
        print("\n".join(lines), flush=True)
        await server.serve([listener, *beside])
    finally:
        await runtime.stop()


def _listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda one: one[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InvalidRequest(f"Port {port} is in use. Choose another with --port.") from None
        raise InvalidRequest(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
        ) from None
    polling.tune(listener)  # Accepted sockets inherit these options.
    return listener
