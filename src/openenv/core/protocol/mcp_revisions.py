"""MCP's revisions. The older ones begin with ``initialize``; the current one is stateless."""

from __future__ import annotations

from typing import Any

from openenv import __version__
from openenv.core.protocol.jsonrpc import Call, JsonRpcErrorCode, RpcError

WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS = "2026-07-28"
SUPPORTED = (STATELESS, *reversed(WITH_HANDSHAKE))

#: The tool that starts a stateless client's episode in production mode, which has no reset.
START_TOOL = "openenv_start"

HEADER_MISMATCH = -32020
UNSUPPORTED_REVISION = -32022

_PREFIX = "io.modelcontextprotocol/"


def check_supported(revision: Any) -> None:
    if revision not in SUPPORTED:
        asked = ascii(revision)[:100].strip("'")
        raise RpcError(
            UNSUPPORTED_REVISION,
            f"This server does not speak MCP's revision {asked}, only {', '.join(SUPPORTED)}.",
            {"supported": list(SUPPORTED), "requested": asked},
        )


def declared_revision(call: Call) -> Any:
    """Return the revision that a request names in its ``_meta``, or None."""
    meta = call.params.get("_meta")
    return meta.get(f"{_PREFIX}protocolVersion") if isinstance(meta, dict) else None


def is_stateless(call: Call) -> bool:
    """Whether a request is of the current revision. One that is so only in part is refused."""
    revision = declared_revision(call)
    if revision is None or revision in WITH_HANDSHAKE:
        return False
    check_supported(revision)
    if not isinstance(call.params["_meta"].get(f"{_PREFIX}clientCapabilities"), dict):
        raise missing_from_meta("clientCapabilities")
    return True


def missing_from_meta(name: str) -> RpcError:
    return RpcError(JsonRpcErrorCode.INVALID_PARAMS, f"params._meta needs {_PREFIX}{name}.")


def server_info(name: str) -> dict[str, str]:
    return {"name": name, "version": __version__}


def completed(result: dict[str, Any], server_name: str) -> dict[str, Any]:
    """Add what the current revision asks of every result."""
    meta = {f"{_PREFIX}serverInfo": server_info(server_name)}
    return {**result, "resultType": "complete", "_meta": meta}


def tool_result(text: str, structured: Any = None, *, failed: bool = False) -> dict[str, Any]:
    extra = {} if structured is None else {"structuredContent": structured}
    return {"content": [{"type": "text", "text": text}], "isError": failed, **extra}
