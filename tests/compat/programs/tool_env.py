"""A tool environment."""

import asyncio
import time
from typing import Literal

from fastmcp import Context, FastMCP

from openenv.core.env_server.http_server import create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Observation, State


class Shelf(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        server = FastMCP("shelf")
        self.items, self.steps = [], 0

        @server.tool
        def put(item: str, copies: int = 1) -> int:
            """Put an item on the shelf."""
            self.items += [item] * copies
            return len(self.items)

        @server.tool
        async def look(order: Literal["given", "sorted"] = "given") -> dict:
            """List the shelf."""
            return {"items": sorted(self.items) if order == "sorted" else self.items}

        @server.tool
        def shout(text):
            return text.upper()

        @server.tool
        def topple() -> str:
            """Fail."""
            raise ValueError("it fell over")

        @server.tool
        async def wait(seconds: float) -> None:
            """Wait."""
            await asyncio.sleep(seconds)

        @server.tool
        def doze(seconds: float) -> None:
            """Block."""
            time.sleep(seconds)

        @server.tool
        async def visit(context: Context) -> int:
            """Count this MCP session's visits."""
            visits = (await context.get_state("visits") or 0) + 1
            await context.set_state("visits", visits)
            return visits

        super().__init__(server)

        @self.tool(mode="simulation")
        def price(item: str, discount: float = 0) -> str:
            """Look up a price."""
            return f"pretend {item}"

        @self.tool(mode="production")
        def price(item: str, discount: float = 0) -> str:  # noqa: F811
            """Look up a price."""
            return f"real {item}"

    def reset(self, seed=None, episode_id=None, **kwargs):
        self.items, self.steps = [], 0
        return Observation(reward=0.0, metadata={"status": "ready"})

    def _step_impl(self, action, timeout_s=None, **kwargs):
        return Observation(done=True, metadata={"other": type(action).__name__})

    def step(self, action, timeout_s=None, **kwargs):
        self.steps += 1
        return super().step(action, timeout_s=timeout_s, **kwargs)

    async def step_async(self, action, timeout_s=None, **kwargs):
        self.steps += 100
        return await super().step_async(action, timeout_s=timeout_s, **kwargs)

    @property
    def state(self):
        return State(step_count=self.steps)


app = create_app(
    Shelf, CallToolAction, CallToolObservation, env_name="shelf", max_concurrent_envs=8
)
