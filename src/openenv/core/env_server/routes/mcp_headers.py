"""The HTTP headers that name an MCP request's revision, and repeat parts of its body."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Mapping

from openenv.core.protocol import mcp_revisions
from openenv.core.protocol.jsonrpc import Call, RpcError

REVISION_HEADER = "MCP-Protocol-Version"


def _decoded(value: str | None) -> str | None:
    if value is not None and value.startswith("=?base64?") and value.endswith("?="):
        with contextlib.suppress(ValueError):
            return base64.b64decode(value[9:-2], validate=True).decode()
    return value


def _check_repeats(name: str, found: str | None, expected: object) -> None:
    if found != expected:
        problem = "is missing" if found is None else f"is {found[:100]!r}"
        raise RpcError(
            mcp_revisions.HEADER_MISMATCH,
            f"The header {name} {problem}, and the body has {repr(expected)[:100]}.",
        )


def check_headers(headers: Mapping[str, str], call: Call) -> bool:
    """Return whether a request is of the stateless revision, or raise what deserves a 400."""
    named, declared = headers.get(REVISION_HEADER), mcp_revisions.declared_revision(call)
    if declared is not None:
        _check_repeats(REVISION_HEADER, named, declared)
    if named is not None:
        mcp_revisions.check_supported(named)
    if not mcp_revisions.is_stateless(call):
        opening = call.method == "initialize" or call.method.startswith("notifications/")
        if named == mcp_revisions.STATELESS and not opening:
            raise mcp_revisions.missing_from_meta("protocolVersion")
        return False
    if not call.method.startswith("notifications/"):
        _check_repeats("Mcp-Method", headers.get("Mcp-Method"), call.method)
    if call.method == "tools/call":
        _check_repeats("Mcp-Name", _decoded(headers.get("Mcp-Name")), call.params.get("name"))
    return True
