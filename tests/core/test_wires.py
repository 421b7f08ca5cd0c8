"""Both wires as docs/reference/protocol.md states them, spoken by the ``websockets`` library."""

import json
import struct

import lz4.block
import msgspec
import numpy as np
import psutil
import pytest
from websockets.sync.client import connect

from openenv.errors import InvalidRequest, OpenEnvError
from tests.support.counter import TARGET, CounterEnv
from tests.support.servers import running_server


def dial(server, ours=True, **keywords):
    url = server.url.replace("http", "ws") + "/ws"
    return connect(url, subprotocols=["openenv.v1"] if ours else None, proxy=None, **keywords)


def ask(socket, message):
    socket.send(msgspec.msgpack.encode(message) if isinstance(message, dict) else message)
    return msgspec.msgpack.decode(socket.recv())


def array(code, dtype, shape, data):
    header = bytes([len(dtype), len(shape)]) + dtype + struct.pack(f"<{len(shape)}I", *shape)
    return msgspec.msgpack.Ext(code, header + data)


@pytest.fixture
def socket(server):
    with dial(server) as socket:
        socket.greeting = msgspec.msgpack.decode(socket.recv())["data"]
        yield socket


def test_the_front_lets_go_of_a_socket_that_it_hands_over(handover_server):
    with dial(handover_server) as socket:
        socket.recv()
        worker = ask(socket, {"op": "reset", "seq": 1})["data"]["observation"]["pid"]
        assert socket.ping().wait(30)

        def holds(pid):
            peers = [one.raddr for one in psutil.Process(pid).net_connections()]
            return socket.local_address in peers

        assert (holds(worker), holds(handover_server.pid)) == (True, False)


def test_a_repeat_after_resuming_is_answered_from_memory(server, socket):
    request = {"op": "step", "seq": 1, "data": {"add": 2}}
    first = ask(socket, request)
    with dial(
        server, additional_headers={"OpenEnv-Session": socket.greeting["session_id"]}
    ) as again:
        again.recv()
        assert ask(again, request) == first
        assert ask(again, {"op": "state", "seq": 3})["error"]["code"] == "SEQUENCE_ERROR"
        assert ask(again, {"op": "state", "seq": 2})["data"]["total"] == 2


def test_a_client_that_does_not_wait_for_the_greeting_loses_nothing(server):
    with dial(server) as socket:
        for seq in (1, 2, 3):
            socket.send(msgspec.msgpack.encode({"op": "step", "seq": seq, "data": {}}))
        replies = [msgspec.msgpack.decode(socket.recv()) for _ in range(4)]
    assert [reply["data"]["observation"]["total"] for reply in replies[1:]] == [1, 2, 3]


def test_fragments_and_arrays_follow_the_documented_layout(socket):
    sent = array(1, b"<u2", (2, 1), b"\x01\x00\x00\x01")
    message = msgspec.msgpack.encode({"op": "step", "data": {"array": sent}})
    assert ask(socket, [message[:5], message[5:]])["data"]["observation"]["array"] == sent
    plain = ask(socket, {"op": "step", "data": {"array": sent}, "plain": True})
    assert plain["data"]["observation"]["array"] == [[1], [256]]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\xc1", "Malformed"),
        ("text", "binary frames"),
        ({"op": "stpe"}, "Did you mean 'step'"),
        ({"op": "step", "extra": 1}, "unknown field `extra`"),
        ({"op": "reset", "data": [1]}, "must be an object"),
        (
            {"op": "step", "data": {"array": array(1, b"|O8", (1,), bytes(8))}},
            "not a numeric dtype",
        ),
        ({"op": "step", "data": {"array": array(1, b"|u1", (9,), bytes(8))}}, "takes 9 bytes"),
        ({"op": "step", "data": {"array": array(2, b"|u1", (9,), b"\xff")}}, "Malformed"),
        ({"op": "step", "data": {"array": array(2, b"<f8", (2**31, 4), b"\0")}}, "unpacked size"),
        ({"op": "step", "data": {"array": array(1, b"|u1", (2**31, 0), b"")}}, "unpacked size"),
        (b"\x82\xa2op\xa4step\xa4data" + b"\x91" * 200 + b"\x00", "nests deeper"),
        (b"\x82\xa2op\xa4step\xa4data" + b"\x91" * 200_000 + b"\x00", "nests deeper"),
        (b"\x82\xa2op\xa4step\xa4data\xdd\xff\xff\xff\xff", "Malformed"),
        (msgspec.msgpack.encode({"op": "step", "data": [[]] * 2_000_001}), "lists and objects"),
    ],
    ids=range(14),
)
def test_a_bad_binary_message_is_named_and_changes_nothing(socket, message, words):
    assert words in ask(socket, message)["error"]["message"]
    assert ask(socket, {"op": "step", "seq": 1, "data": {}})["data"]["observation"]["steps"] == 1


def test_the_json_wire_has_openenvs_shapes_and_keeps_its_socket(server):
    with dial(server, ours=False) as socket:

        def say(message):
            socket.send(json.dumps(message) if isinstance(message, dict) else message)
            return json.loads(socket.recv())

        assert say({"type": "reset", "data": {"start": 1}})["data"]["reward"] is None
        for message, code in [
            ("{", "INVALID_JSON"),
            ("[]", "VALIDATION_ERROR"),
            (b"binary", "VALIDATION_ERROR"),
            ({"type": ["step"]}, "UNKNOWN_TYPE"),
            ({"type": "state", "id": 1}, "VALIDATION_ERROR"),
            ({"type": "reset", "data": {"strat": 1}}, "VALIDATION_ERROR"),
            ({"type": "step", "data": {"add": "x"}}, "VALIDATION_ERROR"),
            ({"type": "step", "data": {"stunt": "raise"}}, "EXECUTION_ERROR"),
        ]:
            reply = say(message)
            assert (reply["type"], reply["data"]["code"]) == ("error", code)
        reply = say({"type": "step", "data": {"add": "3", "metadata": {"k": 1}}})
        observation = reply["data"].pop("observation")
        assert reply == {
            "type": "observation",
            "data": {"reward": 3, "done": False, "metadata": {"k": 1}},
        }
        assert observation["total"] == 4
        assert observation.keys().isdisjoint({"reward", "done", "truncated"})
        assert say({"type": "state"})["data"]["step_count"] == 1
        assert say({"type": "step", "data": {"stunt": "abort"}})["data"]["code"] == "SESSION_LOST"


def test_a_message_of_64_mib_goes_both_ways(route):
    noise = np.frombuffer(np.random.default_rng(0).bytes(64 << 20), np.uint8)
    with CounterEnv(route[0].url, **route[1]).sync() as env:
        assert np.array_equal(env.step({"array": noise}).observation.array, noise)
        assert env.step({}).observation.steps == 2


def test_past_the_size_limits_the_episode_carries_on():
    noise = np.frombuffer(np.random.default_rng(0).bytes(1 << 19), np.uint8)
    with running_server(TARGET, "--max-message-mb", "1") as server:
        for transport in ("ws", "http"):
            with CounterEnv(server.url, transport=transport, max_message_size_mb=0.25) as env:
                for too_much in ("x" * (2 << 20), np.zeros(2 << 20, np.uint8)):
                    with pytest.raises(InvalidRequest, match="limit of 1 MiB"):
                        env.step({"echo": too_much})
                for reply in (noise, noise * 0):
                    with pytest.raises(OpenEnvError, match=r"call ran.*max_message_size_mb"):
                        env.step({"array": reply})
                assert env.step({}).observation.steps == 3
        with dial(server) as socket:
            socket.recv()
            worker = psutil.Process(ask(socket, {"op": "reset"})["data"]["observation"]["pid"])
            before = worker.memory_info().rss
            bomb = array(
                2, b"|u1", (1 << 27,), lz4.block.compress(bytes(1 << 27), store_size=False)
            )
            for message in (bytes(50 << 20), [bytes(1 << 19)] * 9, {"op": "step", "data": bomb}):
                assert ask(socket, message)["error"]["code"] == "MESSAGE_TOO_LARGE"
            assert worker.memory_info().rss - before < 10 << 20
            assert ask(socket, {"op": "state", "seq": 1})["data"]["step_count"] == 0
