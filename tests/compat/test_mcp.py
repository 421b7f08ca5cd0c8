"""Any environment as a standard MCP server, and tool environments beyond what OpenEnv does."""

import base64
import contextlib
import json

import httpx
import httpx2
import jsonschema
import pytest
from fastmcp import FastMCP
from fastmcp.utilities.types import Image
from mcp import Client, ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS

from openenv.core import CallToolAction, GenericEnvClient, MCPEnvironment, MCPToolClient
from openenv.errors import EnvError, StepTimeout, Unsupported
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

COUNTER = "tests.support.counter:app"
STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"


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


def stateless(url, method, headers=None, revision=STATELESS, **params):
    """One request of the current revision. A header that is given as None is left out."""
    meta = {f"{META}protocolVersion": revision, f"{META}clientCapabilities": {}}
    sent = {"mcp-protocol-version": revision, "mcp-method": method, "mcp-name": params.get("name")}
    sent = {name: value for name, value in (sent | (headers or {})).items() if value is not None}
    return rpc(url, method, sent, **{"_meta": meta, **params})


def handle_in(result):
    return {"openenv_session": result.structured_content["openenv_session"]}


def test_we_accept_the_revisions_that_the_sdk_knows(chess):
    listed = stateless(chess, "server/discover").json()["result"]["supportedVersions"]
    assert sorted(listed) == list(KNOWN_PROTOCOL_VERSIONS)


@pytest.mark.parametrize("revision", KNOWN_PROTOCOL_VERSIONS)
async def test_the_official_client_plays_chess_to_the_end(chess, revision, monkeypatch):
    if revision != STATELESS:  # The SDK has no argument that pins a handshake.
        monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", revision)
    mode = revision if revision == STATELESS else "legacy"
    async with Client(f"{chess}/mcp", mode=mode) as client:
        assert client.protocol_version == revision
        result = await client.call_tool("reset", {"opponent": "random", "seed": 1})
        handle, played = handle_in(result) if revision == STATELESS else {}, []
        while not result.structured_content["done"]:
            played.append(result.structured_content["observation"]["legal_moves"][0])
            result = await client.call_tool("step", {"move": played[-1], **handle})
        state = (await client.call_tool("state", handle)).structured_content
        if handle:
            await client.call_tool("close", handle)
    last = result.structured_content
    assert json.loads(result.content[0].text) == last
    assert last["observation"]["result"] in ("1-0", "0-1", "1/2-1/2")
    assert state["pgn"].rstrip().endswith(last["observation"]["result"])
    assert state["move_history"][::2] == played


async def test_one_stateless_client_keeps_its_sessions_apart(chess):
    async with Client(f"{chess}/mcp") as client:
        assert client.protocol_version == STATELESS and "openenv_session" in client.instructions
        required = {name: one.get("required") for name, one in (await tools_of(client)).items()}
        only = ["openenv_session"]
        assert required == {"reset": None, "step": ["move", *only], "state": only, "close": only}
        first = handle_in(await client.call_tool("reset", {"opponent": None}))
        second = handle_in(await client.call_tool("reset", {"opponent": None}))
        await client.call_tool("step", {"move": "e2e4", **first})
        assert handle_in(await client.call_tool("reset", second)) == second
        await client.call_tool("step", {"move": "d2d4", **second})
        for handle, history in ((first, ["e2e4"]), (second, ["d2d4"])):
            state = await client.call_tool("state", handle)
            assert state.structured_content["move_history"] == history
            assert not (await client.call_tool("close", handle)).is_error
        for handle, hint in [
            ({}, "Pass openenv_session"),
            ({"openenv_session": 7}, "Pass openenv_session"),
            ({"openenv_session": "typo"}, "does not know"),
            (first, "closed it"),
        ]:
            result = await client.call_tool("step", {"move": "e7e5", **handle})
            assert result.is_error and hint in result.content[0].text


async def test_a_stateless_client_keeps_a_tool_environments_state(shelf):
    async with Client(f"{shelf}/mcp", mode=STATELESS) as client:
        assert (await client.call_tool("put", {"item": "a"})).is_error
        for _ in range(9):  # It has room for eight, so a refused reset must hold none.
            refused = await client.call_tool("reset", {"seed": "x"})
            assert refused.is_error and "seed" in refused.content[0].text
        handle = handle_in(await client.call_tool("reset"))
        for count in (1, 2):
            for name, arguments in (("put", {"item": "a"}), ("visit", {})):
                result = await client.call_tool(name, arguments | handle)
                assert result.structured_content == {"result": count}
        await client.call_tool("close", handle)


async def test_a_session_in_the_url_needs_no_handle(shelf):
    session = rpc(shelf, "openenv/session/create").json()["result"]
    for count in (1, 2):
        async with Client(f"{shelf}/mcp?session_id={session['session_id']}") as client:
            assert client.protocol_version == STATELESS
            assert (await tools_of(client))["put"]["required"] == ["item"]
            result = await client.call_tool("put", {"item": "a"})
            assert result.structured_content == {"result": count}
    dialect = rpc(shelf, "tools/call", name="put", arguments={"item": "a"}, **session).json()
    assert dialect["result"]["data"] == 3
    rpc(shelf, "openenv/session/close", **session)


def test_a_stateless_client_cannot_reset_in_production_mode(production):
    token = {"authorization": "Bearer secret"}

    def call(name, **arguments):
        response = stateless(production, "tools/call", token, name=name, arguments=arguments)
        return response.json()["result"]

    tools = stateless(production, "tools/list", token).json()["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["openenv_start", "step", "close"]
    handle = {"openenv_session": call("openenv_start")["structuredContent"]["openenv_session"]}
    assert "full" in call("openenv_start")["content"][0]["text"]
    for total in (2, 4):
        assert call("step", add=2, **handle)["structuredContent"]["observation"]["total"] == total
        again = {"mcp-session-id": handle["openenv_session"], **token}
        assert stateless(production, "tools/call", again, name="openenv_start").json()["result"][
            "isError"
        ]
        assert call("reset", **handle)["isError"] and call("state", **handle)["isError"]
    for arguments in ({"stunt": "exit"}, {}):
        lost = call("step", **arguments, **handle)
        assert lost["isError"] and "status 3" in lost["content"][0]["text"]


@pytest.mark.parametrize(
    ("method", "keywords", "status", "code"),
    [
        ("tools/list", {"revision": "2099-01-01"}, 400, -32022),
        ("tools/list", {"revision": "2099-01-01", "_meta": {}}, 400, -32022),
        ("tools/list", {"headers": {"mcp-protocol-version": None}}, 400, -32020),
        ("tools/list", {"headers": {"mcp-protocol-version": "2025-11-25"}}, 400, -32020),
        ("tools/list", {"headers": {"mcp-method": None}}, 400, -32020),
        ("tools/call", {"name": "put", "headers": {"mcp-name": "look"}}, 400, -32020),
        ("tools/call", {"name": "put", "headers": {"mcp-name": "=?base64?!?="}}, 400, -32020),
        ("tools/call", {"name": "put", "headers": {"mcp-name": "=?base64?cHV0?="}}, 200, None),
        ("tools/call", {"name": "put", "arguments": []}, 400, -32602),
        ("tools/list", {"_meta": {}}, 400, -32602),
        ("tools/list", {"_meta": {f"{META}protocolVersion": STATELESS}}, 400, -32602),
        ("tools/call", {"name": "put", "revision": "2025-11-25", "_meta": {}}, 400, -32602),
        ("ping", {}, 404, -32601),
        ("initialize", {}, 404, -32601),
    ],
    ids=str,
)
def test_a_request_is_held_to_its_revision(shelf, method, keywords, status, code):
    response = stateless(shelf, method, **keywords)
    error = response.json().get("error", {})
    assert (response.status_code, error.get("code")) == (status, code)
    if code == -32022:
        assert error["data"]["requested"] == "2099-01-01"
        assert STATELESS in error["data"]["supported"]


@pytest.fixture(scope="module")
def routed():
    with running_server("tests.compat.routed_env:app", "--mcp-allow", "state") as server:
        yield server.url


def wrapped(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@pytest.mark.parametrize(
    ("arguments", "headers", "agrees"),
    [
        ({"region": "eu"}, [("Mcp-Param-Region", "eu")], True),
        ({"region": "eu"}, [("mcp-param-region", "eu"), ("Mcp-Param-Unknown", "x")], True),
        ({"region": " é"}, [("Mcp-Param-Region", wrapped(" é"))], True),
        ({"size": 42, "dry": True}, [("Mcp-Param-Size", "42.0"), ("Mcp-Param-Dry", "true")], True),
        ({}, [], True),
        ({"region": "eu"}, [], False),
        ({"region": "eu"}, [("Mcp-Param-Region", "EU")], False),
        ({"region": "eu"}, [("Mcp-Param-Region", "eu"), ("Mcp-Param-Region", "us")], False),
        ({"region": "é"}, [("Mcp-Param-Region", b"\xe9")], False),
        ({"region": "=?base64?!?="}, [("Mcp-Param-Region", "=?base64?!?=")], False),
        ({}, [("Mcp-Param-Region", "eu")], False),
        ({"size": 42}, [("Mcp-Param-Size", "4_2")], False),
        ({"dry": True}, [("Mcp-Param-Dry", "1")], False),
    ],
    ids=str,
)
def test_a_call_runs_only_if_its_parameters_headers_agree(routed, arguments, headers, agrees):
    opened = stateless(routed, "tools/call", name="reset").json()["result"]["structuredContent"]
    handle = {"openenv_session": opened["openenv_session"]}
    meta = {f"{META}protocolVersion": STATELESS, f"{META}clientCapabilities": {}}
    params = {"_meta": meta, "name": "send", "arguments": arguments | handle}
    named = {"mcp-protocol-version": STATELESS, "mcp-method": "tools/call", "mcp-name": "send"}
    response = rpc(routed, "tools/call", [*named.items(), *headers], **params)
    code = response.json().get("error", {}).get("code")
    assert (response.status_code, code) == ((200, None) if agrees else (400, -32020))
    state = stateless(routed, "tools/call", name="state", arguments=handle).json()["result"]
    assert state["structuredContent"]["step_count"] == agrees
    stateless(routed, "tools/call", name="close", arguments=handle)


async def test_the_official_client_sends_the_headers_that_we_check(routed):
    async with Client(f"{routed}/mcp") as client:
        assert (await tools_of(client))["send"]["properties"]["region"]["x-mcp-header"] == "Region"
        handle = handle_in(await client.call_tool("reset"))
        sent = await client.call_tool("send", {"region": "é\n", "size": 7, "dry": False, **handle})
        assert sent.structured_content == {"result": "é\n"}


@pytest.mark.parametrize(
    ("target", "offered", "withheld"),
    [
        ("chess_env", {"opponent": "random"}, {"seed": 1, "fen": "8/8", "pgn": "e4"}),
        ("gym:FrozenLake-v1", {}, {"seed": 1, "desc": ["SG"], "options": {}}),
    ],
)
async def test_state_and_the_choice_of_an_episode_are_the_owners_to_allow(
    target, offered, withheld
):
    with running_server(target) as server:
        async with connected(server.url) as session:
            schemas = await tools_of(session)
            assert list(schemas) == ["reset", "step"]
            assert not withheld.keys() & schemas["reset"]["properties"].keys()
            for name, value in withheld.items():
                refused = await session.call_tool("reset", {name: value})
                assert refused.is_error and f"--mcp-allow {name}" in refused.content[0].text
            assert not (await session.call_tool("reset", offered)).is_error
            refused = await session.call_tool("state")
            assert refused.is_error and "--mcp-allow state" in refused.content[0].text
        with MCPToolClient(server.url).sync() as env, pytest.raises(EnvError, match="allow seed"):
            env.call_tool("reset", seed=1)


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
        assert list(await tools_of(session))[:2] == ["reset", "put"]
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


async def test_an_infinite_reward_is_an_error_that_names_it(tmp_path):
    (tmp_path / "pit.py").write_text(
        "import gymnasium\n"
        "class Pit(gymnasium.Env):\n"
        "    action_space = observation_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, float('-inf'), True, False, {}\n"
    )
    with running_server("gym:pit:Pit", cwd=tmp_path) as server:
        async with connected(server.url) as session:
            await session.call_tool("reset")
            result = await session.call_tool("step", {"action": 0})
    assert result.is_error and "reward is -inf" in result.content[0].text
