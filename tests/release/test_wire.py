"""The released wire messages, written out by hand so that no code of ours shapes them."""

import json

import httpx
import msgspec
import pytest
from websockets.sync.client import connect

from tests.support.counter import TARGET
from tests.support.servers import running_server

GREETING = {
    "session_id",
    "label",
    "server",
    "mode",
    "busy",
    "max_message_bytes",
    "session_timeout_s",
}
ARRAY = msgspec.msgpack.Ext(1, b"\x03\x01<i2\x02\x00\x00\x00\x01\x00\x02\x00")
LARGE_INTEGER = msgspec.msgpack.Ext(3, (2**70).to_bytes(9, "big", signed=True))


def result(total, reward=None, **fields):
    return {"observation": {"total": total, **fields}, "reward": reward, "done": False}


BINARY = [
    ({"op": "result"}, {}),
    (
        {"op": "reset", "seq": 1, "data": {"seed": 0, "scale": 2}},
        {"seq": 1, "data": result(0), "settings": {"scale": 2}},
    ),
    ({"op": "step", "seq": 2, "data": {"add": 2}}, {"seq": 2, "data": result(4, 2.0)}),
    ({"op": "step", "seq": 2, "data": {"add": 2}}, {"seq": 2, "data": result(4, 2.0)}),
    ({"op": "step", "seq": 9, "data": {}}, {"error": {"code": "SEQUENCE_ERROR"}}),
    ({"op": "state", "seq": 3}, {"seq": 3, "data": {"step_count": 1, "total": 4}}),
    (
        {"op": "step", "lz4": True, "data": {"array": ARRAY, "echo": LARGE_INTEGER}},
        {"data": result(6, 1.0, array=ARRAY, echo=LARGE_INTEGER)},
    ),
    (
        {"op": "step", "plain": True, "data": {"array": ARRAY, "echo": [1, {"a": None}]}},
        {"data": result(8, 1.0, array=[1, 2], echo=[1, {"a": None}])},
    ),
    ({"op": "result", "plain": True, "pixels": True}, {"data": result(8, 1.0)}),
    ({"op": "describe"}, {"data": {"legal_actions": {"action_field": "add"}}}),
    ({"op": "metadata"}, {"data": {"name": "CounterEnvironment"}}),
    ({"op": "mcp", "data": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}, {"data": {"id": 1}}),
    ({"op": "tasks", "data": ["list_splits"]}, {"error": {"code": "UNSUPPORTED"}}),
    ({"op": "step", "data": {"nope": 1}}, {"error": {"code": "VALIDATION_ERROR"}}),
    (
        {"op": "step", "data": {"stunt": "raise"}},
        {"error": {"code": "EXECUTION_ERROR", "error_type": "ZeroDivisionError"}},
    ),
    ({"op": "nope"}, {"error": {"code": "UNKNOWN_TYPE"}}),
    ({"op": "reset", "data": {}, "settings": {"limit": 1}}, {"settings": {"limit": 1}}),
    ({"op": "step", "data": {}}, {"data": {"done": True, "truncated": True}}),
]
JSON = [
    ({"type": "reset"}, {"type": "observation", "data": result(0)}),
    ({"type": "step", "data": {"add": 2}}, {"type": "observation", "data": result(2, 2.0)}),
    ({"type": "state"}, {"type": "state", "data": {"episode_id": None, "step_count": 1}}),
    ({"type": "mcp", "data": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}, {"type": "mcp"}),
    ({"type": "step", "data": {"nope": 1}}, {"data": {"code": "VALIDATION_ERROR"}}),
    ({"type": "nope"}, {"type": "error", "data": {"code": "UNKNOWN_TYPE"}}),
]


def known_part(reply, expected):
    """Readers ignore keys that they do not know, so a later release may add some."""
    if isinstance(reply, dict) and isinstance(expected, dict):
        return {key: known_part(reply[key], expected[key]) for key in expected if key in reply}
    return reply


@pytest.fixture(scope="module")
def server():
    with running_server(TARGET) as running:
        yield running


def binary_socket(server, **headers):
    url = f"ws://127.0.0.1:{server.port}/ws"
    return connect(url, subprotocols=["openenv.v1"], additional_headers=headers)


def ask(sock, request):
    sock.send(msgspec.msgpack.encode(request))
    return msgspec.msgpack.decode(sock.recv())


def test_the_binary_wire(server):
    with binary_socket(server) as sock:
        assert set(msgspec.msgpack.decode(sock.recv())["data"]) >= GREETING
        for request, expected in BINARY:
            reply = ask(sock, request)
            assert ("error" in reply) == ("error" in expected), (request, reply)
            assert known_part(reply, expected) == expected, request


def test_branching_and_resuming(server):
    with binary_socket(server) as sock:
        sock.recv()
        ask(sock, {"op": "reset", "data": {"start": 5}})
        handle = ask(sock, {"op": "snapshot"})["data"]
        fork = ask(sock, {"op": "fork"})["data"]["session_id"]
        ask(sock, {"op": "step", "data": {}})
        assert ask(sock, {"op": "restore", "data": handle})["data"]["observation"]["total"] == 5
        assert ask(sock, {"op": "release", "data": handle}) == {}
    with binary_socket(server, **{"OpenEnv-Session": fork}) as sock:
        assert msgspec.msgpack.decode(sock.recv())["data"]["session_id"] == fork
        assert ask(sock, {"op": "step", "seq": 1, "data": {}})["data"]["observation"]["total"] == 6


def test_the_json_wire(server):
    with connect(f"ws://127.0.0.1:{server.port}/ws") as sock:
        for request, expected in JSON:
            sock.send(json.dumps(request))
            assert known_part(json.loads(sock.recv()), expected) == expected, request


def test_http(server):
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        assert http.get("/health").json()["status"] == "healthy"
        assert set(http.get("/schema").json()) >= {"action", "observation", "state"}
        assert set(http.get("/metadata").json()) >= {"name", "description", "version"}
        assert set(http.get("/description").json()) >= {"schemas", "settings_schema"}
        assert "openenv_" in http.get("/metrics").text
        greeting = http.post("/sessions").json()
        assert set(greeting) >= GREETING
        http.headers["OpenEnv-Session"] = greeting["session_id"]
        assert http.post("/reset", json={"start": 1}).json()["observation"]["total"] == 1
        assert http.post("/step", json={"action": {"add": 2}}).json()["reward"] == 2
        assert http.get("/state").json()["total"] == 3
        reply = http.post("/sessions/current/call", content=msgspec.msgpack.encode({"op": "state"}))
        assert msgspec.msgpack.decode(reply.content)["data"]["total"] == 3
        assert http.post("/step", json={"action": {"nope": 1}}).status_code == 422
        beat = {"session_ids": [greeting["session_id"]]}
        assert http.post("/sessions/heartbeat", json=beat).is_success
        assert http.get("/sessions/current").json()["busy"] is False
        assert http.delete("/sessions/current").is_success
        assert http.get("/state").json()["error"]["code"] == "SESSION_LOST"
