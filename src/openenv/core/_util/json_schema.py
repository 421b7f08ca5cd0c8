"""Follows the references in a JSON Schema, as Pydantic and MCP servers write them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Reference(NamedTuple):
    """Where a ``$ref`` leads.

    Attributes:
        name: The definition's name, or ``""`` if the schema has no reference.
        target: The definition, or ``None`` if there is none of that name.
        remaining: The other definitions. Resolve the target's own references against these, and
            a walk through a model that contains itself comes to an end.
    """

    name: str
    target: dict[str, Any] | None
    remaining: dict[str, Any]


def resolve_ref(schema: Mapping[str, Any], definitions: object) -> Reference:
    """Look up the definition that a schema's ``$ref`` names. Nothing is fetched or raised.

    Args:
        schema: Any part of a schema. Keywords beside its ``$ref`` are left to the caller.
        definitions: The root schema's ``$defs``. Anything but a mapping counts as empty.
    """
    remaining = dict(definitions) if isinstance(definitions, Mapping) else {}
    name = str(schema.get("$ref", "")).rpartition("/")[2]
    target = remaining.pop(name, None) if name else None
    return Reference(name, target if isinstance(target, dict) else None, remaining)
