"""What the clients see of a server."""

import asyncio
import importlib
import json
import urllib.error
import urllib.request

from websockets.sync.client import connect

from openenv import GenericEnvClient
from openenv.core import CallToolAction, EnvClient, ListToolsAction, MCPToolClient
from openenv.core.client_types import StepResult


def http(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        return error.code


def seen(result):
    return [result.observation, result.reward, result.done, result.metadata]


def play_generic(url, options, actions):
    with GenericEnvClient(base_url=url).sync() as env:
        results = [env.reset(**options), *map(env.step, actions)]
        return {"results": list(map(seen, results)), "state": env.state()}


def play_guessing(url):
    words = [{"word": word} for word in ("dog", "giraffe", "cat")]
    base = f"{url}/guessing"
    return [
        play_generic(url, {"seed": 3, "level": "easy"}, words),
        http(f"{url}/metadata"),
        http(f"{url}/list_environments"),
        http(f"{base}/splits"),
        http(f"{base}/tasks", {"split": "dev"}),
        http(f"{base}/num_tasks", {"split": "dev"}),
        [http(f"{base}/task", {"split": "dev", "index": index}) for index in (1, 9, "x")],
        http(f"{base}/task_range", {"split": "dev", "start": 1}),
        http(f"{url}/other/splits"),
    ]


def play_generated(url):
    """Play the project that ``openenv init parrot_env`` wrote, with its own client."""
    project = importlib.import_module("parrot_env")

    async def play():
        async with project.ParrotEnv(base_url=url) as env:
            results = [await env.reset(), await env.step(project.ParrotAction(message="hello"))]
            steps = (await env.state()).step_count
        return [[one.observation.model_dump(exclude={"truncated"}) for one in results], steps]

    return asyncio.run(play())


class Chess(EnvClient):
    """A typed client with a constructor and an async method of its own."""

    def __init__(self, base_url, opponent="random", **kwargs):
        super().__init__(base_url=base_url, **kwargs)
        self.opponent = opponent

    async def play(self, seed):
        result = await self.reset(seed=seed, opponent=self.opponent, max_moves=20)
        while not result.done:
            result = await self.step(result.observation[0])
        return await self.state()

    def _step_payload(self, action):
        return {"move": action}

    def _parse_result(self, payload):
        moves = payload["observation"]["legal_moves"]
        return StepResult(observation=moves, reward=payload["reward"], done=payload["done"])

    def _parse_state(self, payload):
        return payload["move_history"]


def play_chess(url):
    with Chess(url).sync() as env:
        return env.play(seed=1)


def play_chess_by_tools(url):
    with MCPToolClient(base_url=url).sync() as env:
        names = [tool.name for tool in env.list_tools()]
        env.call_tool("reset", opponent=None)
        return names, env.call_tool("step", move="e2e4")["observation"]["fen"]


def play_shelf(url):
    def failure(name):
        try:
            env.call_tool(name)
        except RuntimeError as error:
            return str(error)

    with MCPToolClient(base_url=url).sync() as env:
        facts = [env.reset().observation.metadata]
        facts += [env.call_tool("put", item="b", copies=2), env.call_tool("put", item="a")]
        facts += [env.call_tool("look", order="sorted"), env.call_tool("wait", seconds=0)]
        facts += [env.call_tool("visit"), env.call_tool("visit")]
        facts += [failure("topple"), failure("nothing")]
        called = env.step(CallToolAction(tool_name="visit")).observation
        missed = env.step(CallToolAction(tool_name="nothing")).observation
        facts += [type(called).__name__, called.result, missed.error.error_type.value]
        facts += [env.step(ListToolsAction()).observation.tools[0].model_dump()]
        return [*facts, env.state().step_count]


def list_shelf(url):
    with MCPToolClient(base_url=url).sync() as env:
        names = [tool.name for tool in env.list_tools()]
        return names, env.has_tool("put"), env.has_tool("reset"), env.get_tool("look").description


def speak_json_rpc(url):
    def request(method, **params):
        return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}

    def gist(reply):
        if "error" in reply:
            return reply["id"], reply["error"]["code"]
        return reply["id"], reply["result"].get("data", reply["result"].get("closed"))

    def post(method, **params):
        return gist(http(f"{url}/mcp", request(method, **params)))

    put = {"name": "put", "arguments": {"item": "a"}}
    session = http(f"{url}/mcp", request("openenv/session/create"))["result"]
    facts = [gist(http(f"{url}/mcp", {})), http(f"{url}/mcp"), post("dance"), post("tools/call")]
    facts += [post("tools/call", **put) for _ in range(2)]
    facts += [post("tools/call", **put, **session) for _ in range(2)]
    facts += [post("tools/call", name="topple", **session)]
    facts += [post("openenv/session/close", **session), post("tools/call", **put, **session)]
    with connect(f"{url.replace('http', 'ws')}/mcp") as socket:
        for text in ("{", *[json.dumps(request("tools/call", **put))] * 2):
            socket.send(text)
            facts.append(gist(json.loads(socket.recv())))
    return facts
