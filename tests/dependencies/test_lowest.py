"""Every lower bound of pyproject.toml is installed, and put to use."""

import json
import os
import sys

import av
import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.dependencies.support import EXTRAS, pins_in, requirements, run, uv
from tests.support.endpoint import running_endpoint, says
from tests.support.reference import QUIET
from tests.support.servers import ROOT, running_command

#: What the bounds pull in is not pinned, so later releases are hidden. Move this to raise a bound.
RELEASED_BY = "2026-12-29T00:00:00Z"
#: The larger extras need more than some of the base's bounds, so the games go without them too.
SETS = {"games": ["atari", "chess"], "everything": EXTRAS}


class Venv:
    def __init__(self, folder, extras):
        self.folder, self.python = folder, folder / "bin" / "python"
        uv("venv", "--python", sys.executable, folder)
        lowest = ("--resolution", "lowest-direct", "--exclude-newer", RELEASED_BY)
        uv("pip", "install", "-p", folder, *lowest, "--editable", f".[{','.join(extras)}]")
        self.versions = pins_in(uv("pip", "freeze", "-p", folder))

    def run(self, *arguments, cwd=ROOT):
        return run(self.python, *arguments, cwd=cwd, env={**os.environ, **QUIET})

    def openenv(self, *arguments):
        return self.run("-m", "openenv", *arguments, cwd=self.folder)


@pytest.fixture(scope="module")
def venvs(tmp_path_factory):
    return {name: Venv(tmp_path_factory.mktemp(name), extras) for name, extras in SETS.items()}


def test_each_bound_is_installed_somewhere(venvs):
    untried = []
    for one in requirements(*EXTRAS):
        bounds = [Version(part.version) for part in one.specifier if part.operator in (">=", "==")]
        found = {venv.versions.get(canonicalize_name(one.name)) for venv in venvs.values()} - {None}
        if not bounds or bounds[0] not in map(Version, found):
            untried.append(f"{one} gave {', '.join(sorted(found))}")
    assert not untried


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("game", [("atari_env",), ("chess_env", "--set", "opponent=random")])
def test_a_game_plays_to_its_end(venvs, name, game):
    assert "terminated" in venvs[name].openenv("run", *game, "--seed", "0")


def test_a_new_project_validates(venvs):
    venvs["games"].openenv("init", "guess_env")
    venvs["games"].openenv("validate", "guess_env")


def test_a_bridge_records_films_and_exports(venvs):
    venv = venvs["everything"]
    venv.openenv("run", "gym:CartPole-v1", "--seed", "0", "--record", "poles")
    venv.openenv("export", "poles", "--format", "minari", "--out", "poles-v0")
    assert "terminated" in venv.openenv("run", "openspiel:tic_tac_toe")
    venv.openenv("run", "atari_env", "--max-steps", "5", "--video", "pong.mp4")
    with av.open(venv.folder / "pong.mp4") as film:
        assert len(list(film.decode(video=0))) == 6


def test_a_model_is_evaluated_past_an_abort(venvs):
    replies = iter([says("0", finish_reason="abort"), says("1")])
    with running_endpoint(lambda request: next(replies)) as endpoint:
        flags = ["--model", "m", "--model-url", endpoint.url, "--max-steps", "1", "--out", "run"]
        printed = venvs["everything"].openenv("eval", "gym:CartPole-v1", *flags, "--json")
    assert json.loads(printed)["mean_return"] == 1


FIRST_SDK = """
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from openenv.core import CallToolAction, MCPToolClient

async def visit(url):
    async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as mcp:
        await mcp.initialize()
        return [(await mcp.call_tool("visit")).structuredContent["result"] for _ in range(2)]

with MCPToolClient(sys.argv[1]).sync() as env:
    stepped = [env.step(CallToolAction(tool_name="visit")).observation for _ in range(2)]
print([asyncio.run(visit(f"{sys.argv[1]}/mcp")), [one.result["data"] for one in stepped]])
"""


def test_fastmcp_3_keeps_context_state_for_the_first_sdk(venvs):
    venv, target = venvs["everything"], "tests.compat.programs.tool_env:app"
    command = [venv.python, "-m", "openenv", "serve", target, "--port", "0"]
    with running_command(command, QUIET, ROOT) as server:
        assert json.loads(venv.run("-c", FIRST_SDK, server.url)) == [[1, 2], [1, 2]]
