"""A tool whose arguments a client must repeat in ``Mcp-Param-*`` headers."""

from typing import Annotated

from fastmcp import FastMCP
from pydantic import Field

from openenv.core.env_server import (
    CallToolAction,
    CallToolObservation,
    MCPEnvironment,
    Observation,
    State,
    create_app,
)


def header(name):
    return Field(json_schema_extra={"x-mcp-header": name})


class Routed(MCPEnvironment):
    def __init__(self):
        super().__init__(FastMCP("routed"))
        self.sent = 0

        @self.tool()
        def send(
            region: Annotated[str, header("Region")] = "",
            size: Annotated[int, header("Size")] = 0,
            dry: Annotated[bool, header("Dry")] = False,
        ) -> str:
            self.sent += 1
            return region

    def reset(self, seed=None, episode_id=None):
        return Observation()

    @property
    def state(self):
        return State(step_count=self.sent)


app = create_app(Routed, CallToolAction, CallToolObservation)
