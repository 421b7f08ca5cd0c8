"""Checks the HTTP headers that repeat parts of an MCP request, since a gateway may act on them."""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from openenv.core.protocol.jsonrpc import RpcError
from openenv.core.protocol.mcp_revisions import HEADER_MISMATCH

PARAM_PREFIX = "mcp-param-"
#: Under this key of a message, the front lists its headers for the worker, which has the schemas.
PARAM_HEADERS = "openenv/param_headers"


def _mismatch(name: str, found: str | None, expected: object) -> RpcError:
    problem = "is missing" if found is None else f"is {found[:100]!a}"
    return RpcError(
        HEADER_MISMATCH, f"The header {name} {problem}, and the body has {ascii(expected)[:100]}."
    )


def check_repeats(name: str, found: str | None, expected: object) -> None:
    if found != expected:
        raise _mismatch(name, found, expected)


def decoded(name: str, value: str | None) -> str | None:
    """Return a header's text. What is not plain ASCII must come in the protocol's Base64 form."""
    if value is None:
        return None
    if wrapped := re.fullmatch(r"=\?base64\?(.*)\?=", value):
        with contextlib.suppress(ValueError):
            return base64.b64decode(wrapped[1], validate=True).decode()
    elif re.fullmatch(r"[\t -~]*", value):
        return value
    raise RpcError(HEADER_MISMATCH, f"The header {name} is neither plain ASCII nor valid Base64.")


def _marked(schema: Mapping[str, Any], arguments: Any) -> Iterator[tuple[str, Any]]:
    """Yield each header that a tool's schema asks for, and its argument or None."""
    for name, field in schema.get("properties", {}).items():
        if isinstance(field, dict):
            value = arguments.get(name) if isinstance(arguments, dict) else None
            if isinstance(token := field.get("x-mcp-header"), str):
                yield f"Mcp-Param-{token}", value
            yield from _marked(field, value)


def _agrees(found: str | None, value: Any) -> bool:
    if isinstance(value, bool):
        return found == str(value).lower()
    if isinstance(value, int | float):
        number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", found or "")
        return number is not None and Decimal(number[0]) == Decimal(str(value))
    return found == (value if isinstance(value, str) else None)


def check_params(
    schema: Mapping[str, Any], arguments: Mapping[str, Any], headers: Sequence[Sequence[str]]
) -> None:
    """Raise unless each argument that ``schema`` marks with ``x-mcp-header`` equals its header."""
    for name, value in _marked(schema, arguments):
        sent = [text for key, text in headers if key == name.lower()]
        if len(sent) > 1:
            raise RpcError(HEADER_MISMATCH, f"The header {name} came more than once.")
        found = decoded(name, sent[0] if sent else None)
        if not _agrees(found, value):
            raise _mismatch(name, found, value)
