"""What an MCP client may see and choose. It is taken to be a model, and so a player."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from openenv.core.env.bridge import is_exposed
from openenv.errors import InvalidRequest


class McpRules(msgspec.Struct, frozen=True):
    """The owner's ``--mcp-allow``, ``--seat`` and ``--others``."""

    #: The tool ``state``, and reset options, by name.
    allowed: list[str] = []
    seat: str | None = None
    others: str = "random"

    def allows(self, name: str) -> bool:
        return is_exposed(name, self.allowed)

    def reset_options(self, description: Mapping[str, Any], bridged: bool) -> dict[str, Any]:
        """Return the JSON Schema of the reset options that a client may give.

        An episode's own options say which episode it is. So can any argument of another library's
        environment, or of a game with hidden cards. That leaves the settings an author wrote.
        """
        settings = description["settings_schema"] or {}
        authored = not bridged and description["agents"] is None
        definitions = dict(settings.get("$defs", {}))
        properties = {
            name: schema | {"default": description["settings"].get(name)}
            for name, schema in settings.get("properties", {}).items()
            if self.allows(name) or (authored and "seed" not in name.lower())
        }
        for name, schema in description["episode_options"].items():
            if self.allows(name):
                definitions |= schema.pop("$defs", {})
                properties[name] = schema
        shared = {"$defs": definitions} if definitions else {}
        return {"type": "object", "properties": properties, **shared}


def not_allowed(what: str, name: str) -> InvalidRequest:
    return InvalidRequest(
        f"{what} is not offered to MCP clients. The server's owner can allow it with "
        f"--mcp-allow {name}."
    )
