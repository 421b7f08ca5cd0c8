"""A tool environment with a lifespan, which overrides ``step`` and not ``step_async``."""

import contextlib
import os

from fastmcp import FastMCP

from openenv.core import CallToolAction, CallToolObservation, MCPEnvironment, create_app


@contextlib.asynccontextmanager
async def lifespan(server):
    with open(os.environ["DIARY"], "a") as diary:
        diary.write("opened ")
        try:
            yield
        finally:
            diary.write("closed ")


class Greeter(MCPEnvironment):
    def __init__(self):
        super().__init__(FastMCP("greeter", lifespan=lifespan))

        @self.tool()
        def greet(name: str = "you") -> str:
            return f"Hello, {name}"

    def step(self, action, timeout_s=None, **kwargs):
        observation = super().step(action, timeout_s=timeout_s, **kwargs)
        observation.reward = float(observation.error is None)
        return observation


app = create_app(Greeter, CallToolAction, CallToolObservation)
