"""Plays a seat by every route that a player has, and returns all that it was sent.

Each route takes a server's URL, a seat, seeds, the others and the player's ``moves``, which it
tries in order and over again. For each seed it returns the text received, and the return.
"""

import itertools
import json
import tempfile
from pathlib import Path

import httpx

from openenv.adapters.trl import environment_factory
from openenv.cli import main
from openenv.core.protocol.plain import to_plain
from openenv.errors import InvalidRequest
from openenv.evaluation import Model, connect, evaluate, play_episodes, read_rollouts
from tests.support.endpoint import calls, running_endpoint

STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"


def field(move):
    return {"text" if isinstance(move, str) else "action": move}


def listening(moves):
    heard, moves = [], itertools.cycle(moves)

    def policy(observation):
        heard.append(json.dumps(to_plain(observation)))
        return next(moves)

    return policy, heard


def by_run(url, seat, seeds, others, moves):
    with connect(url).sync() as env:
        for seed in seeds:
            policy, heard = listening(moves)
            (one,) = play_episodes(env, 1, seed=seed, policy=policy, seat=seat, others=others)
            yield "".join(heard), one.total_reward


def by_policy(url, seat, seeds, others, moves):
    for seed in seeds:
        policy, heard = listening(moves)
        with tempfile.TemporaryDirectory() as out:
            summary = evaluate(url, out, policy, seat=seat, others=others, seed=seed)
        yield "".join(heard), summary["mean_return"]


def by_model(url, seat, seeds, others, moves):
    """The endpoint's requests, and the export from which a model would learn."""
    requests = []

    def answer(request):
        requests.append(json.dumps(request))
        turn = sum(one["role"] == "assistant" for one in request["messages"])
        return calls(("step", field(moves[turn % len(moves)])))

    with running_endpoint(answer) as endpoint:
        for seed in seeds:
            requests.clear()
            with tempfile.TemporaryDirectory() as out:
                model = Model("m", endpoint.url, api_key="none")
                evaluate(url, out, model, seat=seat, others=others, seed=seed)
                (row,) = read_rollouts(out)
                exported = Path(out, "sft.jsonl")
                if row["status"] == "ok" and row["turns"] and not row.get("forfeit"):
                    assert main(["export", out, "--format", "sft", "--out", str(exported)]) == 0
                    requests.append(exported.read_text())
            yield "".join(requests) + json.dumps(row["messages"]), row["return"]


def by_trl(url, seat, seeds, others, moves):
    factory = environment_factory(url, seat=seat, others=others, reward_on_error=-9)
    try:
        rollout = factory()
        for seed in seeds:
            heard = [rollout.step.__doc__, rollout.reset(seed=seed)]
            for move in itertools.cycle(moves):
                if heard[-1].endswith("The episode is over."):
                    break
                try:
                    heard.append(rollout.step(**field(move)))
                except InvalidRequest as error:  # TRL shows a model whatever a tool raises.
                    heard.append(str(error))
            yield "".join(heard), rollout.get_reward()
    finally:
        factory.close()


class McpClient:
    """Keeps the body of each response. ``handshake`` chooses between MCP's two kinds."""

    def __init__(self, http, handshake):
        self.http, self.heard, self.session, self.handshake = http, [], None, handshake
        self.ask("initialize" if handshake else "server/discover")
        self.ask("tools/list")

    def ask(self, method, **params):
        headers = {"mcp-session-id": self.session} if self.handshake and self.session else {}
        if not self.handshake:
            params["_meta"] = {f"{META}protocolVersion": STATELESS, f"{META}clientCapabilities": {}}
            headers = {"mcp-protocol-version": STATELESS, "mcp-method": method}
            headers["mcp-name"] = params.get("name", "")
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = self.http.post("/mcp", json=message, headers=headers)
        self.session = response.headers.get("mcp-session-id", self.session)
        self.heard.append(response.text)
        return response.json()["result"]

    def call(self, name, **arguments):
        if self.session and not self.handshake:
            arguments["openenv_session"] = self.session
        result = self.ask("tools/call", name=name, arguments=arguments).get("structuredContent", {})
        self.session = result.get("openenv_session", self.session)
        return result

    def close(self):
        self.http.delete("/mcp", headers={"mcp-session-id": self.session})
        return "".join(self.heard).replace(self.session, "")


def by_mcp(url, seat, seeds, others, moves, handshake=False):
    """The server has the others. A session's episodes take the seats in turn."""
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
        for seed in seeds:
            client = McpClient(http, handshake)
            while (result := client.call("reset", seed=seed))["observation"]["seat"] != seat:
                client.heard.pop()
            total = result["reward"]
            assert not client.call("state")
            for move in itertools.islice(itertools.cycle(moves), 8):
                if result.get("done"):
                    break
                result = client.call("step", **field(move))
                total += result.get("reward", 0)
            yield client.close(), total


def by_mcp_with_a_handshake(*arguments):
    return by_mcp(*arguments, handshake=True)


ROUTES = [by_run, by_policy, by_model, by_trl, by_mcp, by_mcp_with_a_handshake]
