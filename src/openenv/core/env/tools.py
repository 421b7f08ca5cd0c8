"""How a worker lists and calls the tools of an environment that has some."""

from __future__ import annotations

from typing import Any

from openenv.core._util.awaiting import Awaiter


class HasTools:
    """The base by which a worker knows an ``MCPEnvironment`` without importing FastMCP.

    The hooks are private so that they take no name from an author's subclass.
    """

    def _serve_with(self, awaiter: Awaiter, production: bool) -> None:
        """Run tools on the session's event loop from now on, and offer those of this mode."""
        raise NotImplementedError

    async def _async_list_tools(self) -> list[Any]:
        raise NotImplementedError

    async def _async_call_tool(self, tool_name: str, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError


class SessionTools:
    """An environment's tools as blocking calls, which run on the loop of ``awaiter``."""

    def __init__(self, env: HasTools, awaiter: Awaiter, production: bool) -> None:
        self._env, self._awaiter = env, awaiter
        env._serve_with(awaiter, production)

    def list_tools(self) -> Any:
        """Return the tools, as a list of MCP's ``Tool`` models."""
        return self._awaiter.finish(self._env._async_list_tools())

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Return FastMCP's result for one call, or raise the error that FastMCP raised."""
        return self._awaiter.finish(self._env._async_call_tool(name, arguments))
