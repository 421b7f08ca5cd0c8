"""Any environment as a standard MCP server, and tool environments beyond what OpenEnv does."""

import contextlib
import json

import httpx
import httpx2
import jsonschema
import pytest
from fastmcp import FastMCP
from fastmcp.utilities.types import Image
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from openenv.core import CallToolAction, GenericEnvClient, MCPEnvironment, MCPToolClient
from openenv.errors import EnvError, StepTimeout, Unsupported
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

COUNTER = "tests.support.counter:app"


@contextlib.asynccontextmanager
async def connected(url, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120) as http,
        streamable_http_client(f"{url}/mcp", http_client=http) as (read, write),
        ClientSession(read, write) as session,
    ):
        session.greeting = await session.initialize()
        yield session


async def tools_of(session):
    return {tool.name: tool.input_schema for tool in (await session.list_tools()).tools}


def rpc(url, method, headers=None, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(f"{url}/mcp", json=message, headers=headers, timeout=120)


@pytest.fixture(scope="module")
def production():
    flags = ("--max-sessions", "1", "--step-timeout", "5", "--token", "secret")
    with running_server(COUNTER, *flags, env={"OPENENV_MODE": "production"}) as server:
        yield server.url


async def test_the_official_client_plays_chess_to_the_end(chess):
    async with connected(chess) as session:
        result = await session.call_tool("reset", {"opponent": "random", "seed": 1})
        while not result.structured_content["done"]:
            move = result.structured_content["observation"]["legal_moves"][0]
            result = await session.call_tool("step", {"move": move})
        state = (await session.call_tool("state")).structured_content
    last = result.structured_content
    assert json.loads(result.content[0].text) == last
    assert last["observation"]["result"] in ("1-0", "0-1", "1/2-1/2")
    assert state["pgn"].rstrip().endswith(last["observation"]["result"])


async def test_the_tools_schemas_come_from_the_models(chess):
    async with connected(chess) as session:
        schemas = await tools_of(session)
    assert list(schemas) == ["reset", "step", "state"]
    assert list(schemas["step"]["properties"]) == schemas["step"]["required"] == ["move"]
    assert schemas["reset"]["properties"].keys() >= {"seed", "fen", "opponent"}
    jsonschema.validate({"opponent": None, "seed": 1}, schemas["reset"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"opponent": "nobody"}, schemas["reset"])


async def test_each_client_has_a_session_that_survives_its_mistakes(chess):
    async with connected(chess) as first, connected(chess) as second:
        for session, move in ((first, "e2e4"), (second, "d2d4")):
            await session.call_tool("reset", {"opponent": None})
            await session.call_tool("step", {"move": move})
        mistakes = [("step", {"mvoe": "e7e5"}), ("reset", {"opponnent": None}), ("stepp", {})]
        for (name, arguments), hint in zip(mistakes, ("move", "'opponent'", "'step'"), strict=True):
            result = await first.call_tool(name, arguments)
            assert result.is_error and hint in result.content[0].text
        states = [(await one.call_tool("state")).structured_content for one in (first, second)]
    assert [state["move_history"] for state in states] == [["e2e4"], ["d2d4"]]


async def test_production_mode_offers_only_step(production):
    for _ in range(2):  # The server has room for one, so leaving must free it.
        async with connected(production, "secret") as session:
            assert list(await tools_of(session)) == ["step"]
            assert '"total":0' in session.greeting.instructions
            for name in ("reset", "state"):
                assert (await session.call_tool(name)).is_error
            stepped = await session.call_tool("step", {"add": 2})
            assert stepped.structured_content["observation"]["total"] == 2
    token = {"authorization": "Bearer secret"}
    assert httpx.post(f"{production}/reset", headers=token).status_code == 404
    assert rpc(production, "initialize").status_code == 401


def test_a_lost_session_is_reported_and_never_replaced(production):
    headers = {"authorization": "Bearer secret"}
    headers["mcp-session-id"] = rpc(production, "initialize", headers).headers["mcp-session-id"]
    assert "full" in rpc(production, "initialize", headers).json()["error"]["message"]
    crash = rpc(production, "tools/call", headers, name="step", arguments={"stunt": "exit"})
    assert "exited with status 3" in crash.json()["error"]["message"]
    later = rpc(production, "tools/call", headers, name="step")
    assert later.status_code == 404 and "status 3" in later.json()["error"]["message"]


def test_the_step_timeout_covers_tool_calls(production):
    with MCPToolClient(production, token="secret") as env, pytest.raises(StepTimeout):
        env.call_tool("step", sleep=600)


def test_a_step_with_no_session_is_refused(chess):
    error = rpc(chess, "tools/call", name="step", arguments={"move": "e2e4"}).json()["error"]
    assert error["code"] == -32602 and "initialize" in error["message"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"\xff{", -32700),
        (b"[]", -32600),
        (b"[" * 5000 + b"]" * 5000, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":5}', -32600),
        (b'{"jsonrpc":"2.0","method":"tools/list","params":[1]}', -32602),
        (b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":[]}}', -32602),
        (b'{"jsonrpc":"2.0","method":"tools/list","params":{"session_id":""}}', -32602),
        (b'{"jsonrpc":"2.0","method":"openenv/session/close"}', -32602),
        (b'{"jsonrpc":"2.0","id":"\\ud800","method":"ping"}', -32600),
    ],
    ids=lambda value: str(value)[:60],
)
def test_bad_messages_get_json_rpc_errors(chess, body, code):
    response = httpx.post(f"{chess}/mcp", content=body, timeout=120)
    assert (response.status_code, response.json()["error"]["code"]) == (200, code)


async def test_a_standard_client_gets_a_tool_environments_own_tools(shelf):
    async with connected(shelf) as session:
        assert list(await tools_of(session))[:3] == ["reset", "state", "put"]
        assert (await session.call_tool("put", {"item": "a"})).structured_content == {"result": 1}
        toppled = await session.call_tool("topple")
        assert toppled.is_error and "it fell over" in toppled.content[0].text
        await session.call_tool("reset")
        assert (await session.call_tool("look")).structured_content == {"items": []}


@pytest.mark.parametrize("direct", [True, False])
def test_tool_calls_return_values_or_raise(shelf, direct):
    with MCPToolClient(shelf) as env:
        env.use_production_mode = direct
        assert env.call_tool("shout", text="a") == "A"
        assert env.call_tool(name="price", item="tea") == "pretend tea"
        with pytest.raises(EnvError, match="Missing required argument"):
            env.call_tool("put")
        assert env.state().step_count == (0 if direct else 300)


def test_a_picture_has_the_same_fields_under_every_sdk():
    env = MCPEnvironment(FastMCP("camera"))
    env.mcp_server.tool(lambda: Image(data=b"abc", format="png"), name="snap")
    observation = env.step(CallToolAction(tool_name="snap"))
    assert observation.result.content[0].data == "YWJj"
    block = {"type": "image", "data": "YWJj", "mimeType": "image/png"}
    for fields in (observation.model_dump(), json.loads(observation.model_dump_json())):
        assert fields["result"]["content"] == [block | {"annotations": None, "meta": None}]


def test_tools_are_listed_before_any_reset(shelf):
    with GenericEnvClient(shelf) as env:
        assert env.step({"type": "list_tools"}).observation["tools"][0]["name"] == "put"


def test_a_tool_environment_forks_unless_the_copy_would_differ(shelf):
    with MCPToolClient(shelf) as env:
        env.call_tool("put", item="a")
        with env.fork() as copy:
            assert copy.call_tool("put", item="b", copies=2) == 3
        assert env.call_tool("put", item="c") == 2
        env.call_tool("visit")
        with pytest.raises(Unsupported, match="Context state"):
            env.fork()
        assert env.call_tool("visit") == 2


@pytest.mark.slow
def test_a_lifespan_lasts_the_session_and_an_overridden_step_runs(tmp_path):
    app = "tests.compat.lifespan_env:app"
    with MCPToolClient.local(app, env_vars={"DIARY": str(tmp_path / "diary")}) as env:
        assert [env.step(CallToolAction(tool_name="greet")).reward for _ in range(2)] == [1, 1]
        assert env.call_tool("greet", name="Ada") == "Hello, Ada"
        with pytest.raises(Unsupported, match="lifespan"):
            env.fork()
    assert (tmp_path / "diary").read_text() == "opened closed "
