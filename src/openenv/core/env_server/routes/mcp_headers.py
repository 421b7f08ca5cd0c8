"""The HTTP headers that name an MCP request's revision, and repeat parts of its body."""

from __future__ import annotations

from collections.abc import Mapping

from openenv.core.protocol import mcp_revisions
from openenv.core.protocol.jsonrpc import Call
from openenv.core.protocol.mcp_params import check_repeats, decoded

REVISION_HEADER = "MCP-Protocol-Version"


def check_headers(headers: Mapping[str, str], call: Call) -> bool:
    """Return whether a request is of the stateless revision, or raise what deserves a 400."""
    named, declared = headers.get(REVISION_HEADER), mcp_revisions.declared_revision(call)
    if declared is not None:
        check_repeats(REVISION_HEADER, named, declared)
    if named is not None:
        mcp_revisions.check_supported(named)
    if not mcp_revisions.is_stateless(call):
        opening = call.method == "initialize" or call.method.startswith("notifications/")
        if named == mcp_revisions.STATELESS and not opening:
            raise mcp_revisions.missing_from_meta("protocolVersion")
        return False
    if not call.method.startswith("notifications/"):
        check_repeats("Mcp-Method", headers.get("Mcp-Method"), call.method)
    if call.method == "tools/call":
        name = decoded("Mcp-Name", headers.get("Mcp-Name"))
        check_repeats("Mcp-Name", name, call.params.get("name"))
    return True
