"""``MCPEnvironment``: an environment whose actions are the tools of a FastMCP server.

The methods named ``_handle_*`` and ``_async_*`` are OpenEnv's, and its authors override them.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from openenv._hints import missing_extra
from openenv.core._util.awaiting import Awaiter
from openenv.core._util.threads import in_event_loop, in_thread
from openenv.core.env.environment import Environment, default_async
from openenv.core.env.grading import settled
from openenv.core.env.models import Observation
from openenv.core.env.tool_models import (
    RESERVED_TOOL_NAMES,
    CallToolAction,
    CallToolObservation,
    ListToolsAction,
    ListToolsObservation,
    Tool,
    ToolError,
    ToolErrorType,
)
from openenv.core.env.tools import HasTools
from openenv.errors import Unsupported

if importlib.util.find_spec("fastmcp") is None:
    raise ImportError(missing_extra("MCPEnvironment", "mcp"))

from fastmcp import Client, FastMCP
from fastmcp.server.server import default_lifespan

__all__ = ["MCP_TOOL_CALL_TIMEOUT", "MCPEnvironment", "get_server_tools"]

T = TypeVar("T")
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

#: Seconds that a tool has in `step`, unless `timeout_s` says otherwise.
MCP_TOOL_CALL_TIMEOUT = 30.0
_MODES = ("simulation", "production")


def _run_apart(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a loop of its own, whatever loop this thread has."""
    return in_thread(lambda: asyncio.run(work)).result()


def _client_of(server: Any) -> Any:
    client: Any = Client(server)
    # FastMCP 4 would otherwise choose the revision with no sessions, and so no Context state.
    client.mode = "legacy"
    return client


def get_server_tools(mcp_server: Any) -> dict[str, Any]:
    """Return a FastMCP server's tools by name."""
    return {tool.name: tool for tool in _run_apart(mcp_server.list_tools())}


async def _remembers_its_session(server: Any) -> bool:
    """FastMCP has no public way to ask this. The tests of forking cover each case."""
    if server._lifespan is not default_lifespan or len(server.providers) > 1:
        return True
    store = server._state_storage
    if not hasattr(store, "collections"):
        return True
    return any([await store.keys(name) for name in await store.collections()])


def _refuse_reserved(names: Iterable[str]) -> None:
    if taken := sorted(RESERVED_TOOL_NAMES.intersection(names)):
        raise ValueError(
            f"Rename the tool {taken[0]!r}. These names are reserved for the session: "
            f"{', '.join(sorted(RESERVED_TOOL_NAMES))}."
        )


def _kind_of(message: str) -> ToolErrorType:
    """FastMCP's client raises one class for every failure, so only its text tells them apart."""
    if message.startswith("Unknown tool"):
        return ToolErrorType.TOOL_NOT_FOUND
    if "validation error" in message.partition("\n")[0] and " for call[" in message:
        return ToolErrorType.INVALID_ARGS
    return ToolErrorType.EXECUTION_ERROR


class MCPEnvironment(Environment[Any, Any, Any], HasTools):
    """Implement ``reset`` and ``state``, and pass a ``FastMCP`` server to this constructor.

    ``step`` answers the two tool actions, and gives any other action to ``_step_impl``.
    """

    def __init__(self, mcp_server: Any, transform: Any = None) -> None:
        super().__init__(transform)
        _refuse_reserved(get_server_tools(mcp_server))
        self.mcp_server: Any = mcp_server
        self.mcp_client: Any = _client_of(mcp_server)
        #: A server for the tools that only one mode has, by mode.
        self._mode_servers: dict[str, Any] = {}
        self._worker: tuple[Awaiter, int] | None = None
        self._holding = False

    def tool(self, mode: str | None = None) -> Callable[[FunctionT], FunctionT]:
        """Return a decorator that adds a tool, in one ``mode`` of the server or in both."""
        if mode is not None and mode not in _MODES:
            raise ValueError(f"mode must be simulation, production or None, not {mode!r}.")

        def add(function: FunctionT) -> FunctionT:
            _refuse_reserved([function.__name__])
            if mode is None:
                self.mcp_server.tool(function)
            else:
                self._mode_servers.setdefault(mode, FastMCP(mode)).tool(function)
            return function

        return add

    def step(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> Any:
        """List the tools, call one within ``timeout_s``, or pass the action to ``_step_impl``."""
        if isinstance(action, ListToolsAction):
            return self._handle_list_tools()
        if isinstance(action, CallToolAction):
            return self._handle_call_tool(action, timeout_s=timeout_s)
        return self._step_impl(action, timeout_s=timeout_s, **kwargs)

    @default_async
    async def step_async(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> Any:
        if isinstance(action, ListToolsAction):
            return await self._async_handle_list_tools()
        if isinstance(action, CallToolAction):
            return await self._async_handle_call_tool(action, timeout_s=timeout_s)
        return await settled(self._step_impl(action, timeout_s=timeout_s, **kwargs))

    def _step_impl(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> Any:
        """Apply an action that is not a tool action."""
        raise NotImplementedError(f"{type(self).__name__} takes only tool actions")

    def close(self) -> None:
        if self._holding and self._is_worker_thread() and not in_event_loop():
            self._holding = False
            self._finish(self.mcp_client.close())  # Lets the server's lifespan clean up.
        self.mcp_client = self.mcp_server = None

    @contextlib.asynccontextmanager
    async def mcp_session(self) -> AsyncIterator[Any]:
        """Yield a connected FastMCP client. Calls made meanwhile share its MCP session."""
        if self.mcp_client is None:
            raise RuntimeError("This environment is closed.")
        client = self.mcp_client
        if self._is_worker_thread():
            if not self._holding:
                # Held to the end, so that a lifespan and a tool's Context last as the session does.
                await client.__aenter__()
                self._holding = True
        elif self._worker is not None:
            client = client.new()  # The held one belongs to another thread's loop.
        async with client:
            yield client

    # Code mode

    @property
    def supports_code_mode(self) -> bool:
        """Whether ``execute_code`` works, which it always does."""
        return True

    def get_callables(self) -> dict[str, Callable[..., Any]]:
        """Return the Python function behind each tool."""
        tools = get_server_tools(self.mcp_server)
        if server := self._mode_server():
            tools |= get_server_tools(server)
        return {name: tool.fn for name, tool in tools.items() if hasattr(tool, "fn")}

    def execute_code(self, code: str) -> Observation:
        """Run Python that may call the tools, with no sandbox, and report its ``result``."""
        names: dict[str, Any] = self.get_callables()
        try:
            exec(code, names)
        except Exception as error:
            prefix = "Syntax error: " if isinstance(error, SyntaxError) else ""
            return Observation(reward=0.0, metadata={"error": f"{prefix}{error}"})
        return Observation(reward=0.0, metadata={"result": names.get("result")})

    # Tool actions

    def _handle_list_tools(self) -> ListToolsObservation:
        return self._finish(self._async_handle_list_tools())

    def _handle_call_tool(
        self, action: CallToolAction, timeout_s: float | None = None
    ) -> CallToolObservation:
        return self._finish(self._async_handle_call_tool(action, timeout_s=timeout_s))

    async def _async_handle_list_tools(self) -> ListToolsObservation:
        # Versions 1 and 2 of the SDK name their attributes differently, but not the wire's fields.
        listed = [one.model_dump(by_alias=True) for one in await self._async_list_tools()]
        return ListToolsObservation(
            tools=[
                Tool(
                    name=one["name"],
                    description=one["description"] or "",
                    input_schema=one["inputSchema"],
                )
                for one in listed
            ]
        )

    async def _async_handle_call_tool(
        self, action: CallToolAction, timeout_s: float | None = None
    ) -> CallToolObservation:
        name = action.tool_name
        seconds = MCP_TOOL_CALL_TIMEOUT if timeout_s is None else timeout_s
        try:
            async with asyncio.timeout(seconds):
                result = await self._async_call_tool(name, action.arguments)
        except TimeoutError:
            message = f"The tool {name!r} gave no result within {seconds:g} s."
            error = ToolError(error_type=ToolErrorType.TIMEOUT, message=message)
        except Exception as failure:
            error = ToolError(error_type=_kind_of(str(failure)), message=str(failure))
        else:
            return CallToolObservation(tool_name=name, result=result)
        return CallToolObservation(tool_name=name, error=error)

    async def _async_list_tools(self) -> list[Any]:
        async with self.mcp_session() as client:
            tools = {tool.name: tool for tool in await client.list_tools()}
        if server := self._mode_server():
            tools |= {tool.name: tool.to_mcp_tool() for tool in await server.list_tools()}
        return list(tools.values())

    async def _async_call_tool(self, tool_name: str, arguments: dict[str, Any]) -> Any:
        server = self._mode_server()
        of_mode = server is not None and await server.get_tool(tool_name) is not None
        async with _client_of(server) if of_mode else self.mcp_session() as client:
            return await client.call_tool(tool_name, arguments)

    # Life in a worker

    def _serve_with(self, awaiter: Awaiter, production: bool) -> None:
        self._worker = awaiter, threading.get_ident()
        vars(self).setdefault("_mode", "production" if production else "simulation")

    def before_fork(self) -> None:
        """Leave the MCP session, which the next tool call opens again, unless that would show."""
        if self._holding:
            if self._finish(_remembers_its_session(self.mcp_server)):
                raise Unsupported(
                    "This environment cannot be copied, because its FastMCP server has a "
                    "lifespan, a mounted server or Context state, which a copy would lose."
                )
            self._holding = False
            self._finish(self.mcp_client.__aexit__(None, None, None))
        for thread in threading.enumerate():
            if thread.name == "AnyIO worker thread":  # It ran a tool, and is on its way out.
                thread.join(5)

    def _mode_server(self) -> Any:
        return self._mode_servers.get(getattr(self, "_mode", ""))

    def _is_worker_thread(self) -> bool:
        return self._worker is not None and self._worker[1] == threading.get_ident()

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        if self._worker is None or not self._is_worker_thread() or in_event_loop():
            return _run_apart(work)
        result: T = self._worker[0].finish(work)
        return result
