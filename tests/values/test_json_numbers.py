"""A NaN or an infinity is refused by name wherever JSON would make it null."""

import json
import math

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from openenv.core._util.finite import require_finite
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.errors import EnvError
from tests.support.servers import running_server


class Bet(Action):
    reward: str


class Casino(Environment):
    last = 0.0

    def reset(self, seed=None, start: str = "0"):
        return Observation(metadata={"odds": [1, float(start)]})

    def step(self, action):
        self.last = float(action.reward)
        return Observation(reward=self.last)

    @property
    def state(self):
        return State(last=self.last)


app = create_app(Casino, Bet, Observation, "casino")


@pytest.fixture(scope="module")
def casino():
    with running_server("tests.values.test_json_numbers:app") as server:
        yield server.url


@pytest.mark.parametrize("number", ["-inf", "inf", "nan"])
def test_over_http(casino, number):
    with httpx.Client(base_url=casino, trust_env=False) as http:
        replies = {
            "observation.metadata.odds[1]": http.post("/reset", json={"start": number}),
            "reward": http.post("/step", json={"action": {"reward": number}}),
            "state.last": http.get("/state"),
        }
        assert http.post("/step", json={"action": {"reward": "1e308"}}).json()["reward"] == 1e308
    for field, reply in replies.items():
        assert reply.status_code == 500
        assert f"its {field} is {number}," in reply.json()["detail"]


def test_on_the_json_wire(casino):
    with connect(casino.replace("http", "ws") + "/ws", proxy=None) as socket:

        def ask(kind, **data):
            socket.send(json.dumps({"type": kind, "data": data}))
            return json.loads(socket.recv(60))["data"]

        ask("reset")
        assert "its reward is -inf" in ask("step", reward="-inf")["message"]
        assert "its state.last is -inf" in ask("state")["message"]
        assert ask("step", reward="2")["reward"] == 2


def test_over_mcp(casino):
    with connect(casino.replace("http", "ws") + "/mcp", proxy=None) as socket:

        def ask(method, **params):
            socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            return json.loads(socket.recv(60))["result"]

        ask("initialize", protocolVersion="2025-06-18")
        ask("tools/call", name="reset", arguments={})
        result = ask("tools/call", name="step", arguments={"reward": "-inf"})
    assert result["isError"] and "its reward is -inf" in result["content"][0]["text"]


def test_arrays_and_large_numbers():
    require_finite({"a": [1e308, 1.7e308, 10**400], "b": np.zeros(3, np.uint8), "c": ["x", None]})
    with pytest.raises(EnvError, match=r"its a\[1\]\[0\] is nan"):
        require_finite({"a": np.array([[0], [math.nan]], np.float32)})
