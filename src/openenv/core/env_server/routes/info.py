"""The routes that say what the server is and how it is doing."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from pathlib import Path

from fastapi import APIRouter, Response

from openenv.core._util.text_files import read_text
from openenv.core.env_server.responses import json_response
from openenv.core.env_server.runtime import Runtime

logger = logging.getLogger("openenv")


def _readme() -> str | None:
    """Read the file that OpenEnv's images name in ``ENV_README_PATH``."""
    if path := os.environ.get("ENV_README_PATH"):
        try:
            return read_text(Path(path))
        except OSError as error:
            logger.warning("ENV_README_PATH cannot be read: %s", error)
    return None


def info_router(runtime: Runtime) -> APIRouter:
    router = APIRouter(tags=["information"])
    reading = threading.Lock()

    @router.get("/health")
    async def health() -> Response:
        """`mode` is `handover`, `relay` or `in-process`. This route needs no token."""
        if runtime.supervisor is not None and runtime.supervisor.stopping:
            return json_response({"status": "stopping", "mode": runtime.step_path}, 503)
        return json_response({"status": "healthy", "mode": runtime.step_path})

    @router.get("/schema")
    async def schema() -> Response:
        """The JSON Schemas of the action, the observation and the state."""
        return json_response(runtime.definition.schemas())

    @router.get("/metadata")
    async def metadata() -> Response:
        """The environment's name, description and version."""
        facts = await runtime.ask_once("metadata")
        return json_response(facts | {"readme_content": facts.get("readme_content") or _readme()})

    @router.get("/description")
    async def description() -> Response:
        """The environment's settings, legal actions and so on, for a new session."""
        return json_response(await runtime.ask_once("describe"))

    @router.get("/description/code")
    async def code() -> Response:
        """One digest of the environment's code, or null if that is in no file."""
        from openenv.core.loading.digests import served_digest

        def read() -> str | None:
            with reading:
                return served_digest(runtime.origin, runtime.definition, runtime.started)

        return json_response({"digest": await asyncio.to_thread(read)})

    @router.get("/metrics")
    async def metrics() -> Response:
        """Sessions, steps, latency, reconnects and crashes, for Prometheus."""
        # Imported here to keep it out of the template, whose memory every worker maps.
        from openenv.core.env_server.metrics import exposition

        text = await runtime.apply(exposition)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    return router
