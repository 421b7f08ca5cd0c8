"""Seeded property tests of the codecs and of the session's state machine."""

import itertools
import socket
from unittest import mock

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from websockets.frames import Frame, Opcode

from openenv.core.env.definition import EnvDefinition
from openenv.core.protocol import codec, frames, parse_limits
from openenv.core.protocol.messages import Reply, Request
from openenv.core.protocol.plain import dump_json, parse_json
from openenv.core.worker.ipc.status_table import StatusTable
from openenv.core.worker.link import Link
from openenv.core.worker.session.dispatcher import Dispatcher
from openenv.core.worker.session.runner import Runner
from openenv.errors import InvalidRequest
from tests.support.counter import CounterAction, CounterEnvironment, CounterObservation

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
DECODER = codec.Decoder(Reply, 1 << 24)

JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)
DTYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
    arrays.complex_number_dtypes(),
)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=30)


@SEEDED
@given(JSON_VALUES | st.binary() | st.integers(-(2**200), 2**200))
def test_values_survive_messagepack(value):
    assert DECODER.decode(codec.encode(Reply(data=[value]))).data == [value]


@SEEDED
@given(JSON_VALUES)
def test_values_survive_json(value):
    assert parse_json(dump_json(value)) == value


@SEEDED
@given(
    arrays.arrays(DTYPES, SHAPES), st.booleans(), st.sampled_from(["whole", "turned", "strided"])
)
def test_arrays_survive_bit_for_bit(array, compress, view):
    if array.ndim:
        array = {"whole": array, "turned": array.T, "strided": array[::-2]}[view]
    back = DECODER.decode(codec.encode(Reply(data=array), compress)).data
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_a_masked_array_keeps_its_gaps():
    array = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    assert DECODER.decode(codec.encode(Reply(data=array))).data == [1.0, None, 3.0]


@SEEDED
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_message_decodes_or_is_refused(damage):
    data = {"a": np.zeros((100, 100), "<u2"), "b": [np.arange(3), "text", 2**70]}
    message = bytearray(codec.encode(Reply(data=data), compress=True))
    for position, value in damage:
        message[position % len(message)] = value
    try:
        assert isinstance(DECODER.decode(message), Reply)
    except InvalidRequest as error:
        assert error.code in ("VALIDATION_ERROR", "MESSAGE_TOO_LARGE")


@pytest.mark.parametrize("reads", ["pieces", "frames", "pairs of frames"])
@SEEDED
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 3, 125, 126, 65535, 65536]), min_size=1, max_size=3),
        max_size=4,
    ),
    st.booleans(),
    st.integers(1000, 100_000),
)
def test_frames_of_the_websockets_library_are_read_in_any_pieces(reads, messages, masked, piece):
    limit, sent, expected = 100_000, [], []
    for number, sizes in enumerate(messages):
        for index, size in enumerate(sizes):
            opcode = Opcode.CONT if index else Opcode.BINARY
            sent.append(Frame(Opcode.PING, b"hi"))
            sent.append(Frame(opcode, bytes([number]) * size, index == len(sizes) - 1))
            expected.append((frames.PING, b"hi"))
        whole = frames.BINARY, bytes([number]) * sum(sizes)
        expected.append(whole if sum(sizes) <= limit else (frames.OVERSIZED, b""))
    sent = [one.serialize(mask=masked) for one in sent]
    stream, ends = b"".join(sent), list(itertools.accumulate(map(len, sent)))
    cuts = {
        "pieces": [*range(1, 12), *range(12, len(stream), piece)],
        "frames": ends,
        "pairs of frames": ends[::2],
    }[reads]
    reader, read = frames.FrameReader(limit), []
    for start, end in itertools.pairwise([0, *cuts, len(stream) + 12]):
        if (payload := reader.feed(stream[start:end])) is not None:
            read.append((frames.BINARY, payload))
        read += iter(reader.next_message, None)
    assert read == expected


@pytest.mark.parametrize("limit", [100, 20])
def test_a_payload_that_looks_like_a_frame_is_not_taken_for_one(limit):
    inner = Frame(Opcode.BINARY, b"a small one").serialize(mask=False)
    outer = Frame(Opcode.BINARY, inner * 2).serialize(mask=False)
    reader = frames.FrameReader(limit)
    for data in (outer[:2], inner):
        assert (reader.feed(data), reader.next_message()) == (None, None)
    assert reader.feed(inner) is None
    whole = (frames.BINARY, inner * 2) if limit == 100 else (frames.OVERSIZED, b"")
    assert reader.next_message() == whole
    assert reader.feed(inner) == b"a small one"


def test_a_whole_frame_over_the_limit_is_refused():
    reader = frames.FrameReader(10)
    assert reader.feed(Frame(Opcode.BINARY, bytes(11)).serialize(mask=True)) is None
    assert reader.next_message() == (frames.OVERSIZED, b"")


@pytest.mark.parametrize("size", [9, 124, 125, 126, 127, 65535, 65536, 65537, 200_000])
def test_a_frames_length_and_its_header_give_each_other(size):
    sent = Frame(Opcode.BINARY, bytes(size)).serialize(mask=False)
    assert frames.header_of(len(sent)) == sent[:-size]
    assert frames.announced(sent[:10]) == len(sent)
    assert not sent.startswith(frames.header_of(len(sent) - 1))
    assert frames.announced(Frame(Opcode.TEXT, bytes(size)).serialize(mask=False)) == 0


def test_masks_are_not_reused():
    masks = [frames.masked_frame(frames.BINARY, b"")[2:] for _ in range(1000)]
    assert {len(mask) for mask in masks} == {4}
    assert len(set(masks)) > 990


@pytest.mark.parametrize("taken", [None, 1, 3, 4, 5, 303, 304])
def test_a_link_sends_the_rest_of_a_frame_from_wherever_the_socket_stopped(taken):
    class Slow(socket.socket):
        def sendmsg(self, parts):
            if taken is None:
                raise BlockingIOError
            return self.send(b"".join(parts)[:taken])

    ours, theirs = socket.socketpair()
    payload = bytes(range(100)) * 3
    with Slow(fileno=ours.detach()) as sock, theirs:
        link = Link(sock, limit=1000)
        link.send(frames.BINARY, payload)
        link.drain(5)
        assert theirs.recv(1000) == Frame(Opcode.BINARY, payload).serialize(mask=False)


@pytest.mark.parametrize("size", [0, 125, 126, 65535, 65536])
def test_our_frames_equal_those_of_the_websockets_library(size):
    ours = frames.header(frames.BINARY, size) + bytes(size)
    assert ours == Frame(Opcode.BINARY, bytes(size)).serialize(mask=False)


@SEEDED
@given(JSON_VALUES, st.binary(max_size=300))
def test_the_census_counts_exactly_the_containers(value, blob):
    def count(item):
        inner = item.values() if isinstance(item, dict) else item
        return 1 + sum(map(count, inner)) if isinstance(item, dict | list) else 0

    value = [value, "[{" * 200]
    binary = [*value, blob, np.frombuffer(blob, np.uint8)]
    for check, message in (
        (parse_limits.check_json, dump_json(value)),
        (parse_limits.check_messagepack, codec.encode(binary)),
    ):
        with mock.patch.object(parse_limits, "MAX_CONTAINERS", count(value)):
            check(message)
        with (
            mock.patch.object(parse_limits, "MAX_CONTAINERS", count(value) - 1),
            pytest.raises(InvalidRequest),
        ):
            check(message)


class SessionMachine(RuleBasedStateMachine):
    """Whatever is sent, repeated or skipped, the episode is that of the requests taken once."""

    def __init__(self):
        super().__init__()
        self.status_table = StatusTable(1)
        runner = Runner(EnvDefinition(CounterEnvironment, CounterAction, CounterObservation), {})
        self.dispatcher = Dispatcher(
            runner, {}, self.status_table.row(0), label="test", max_message_bytes=999
        )
        self.history = []
        self.total, self.scale = 0, 1

    def teardown(self):
        self.status_table.close()

    def send(self, op, data):
        request = codec.encode(Request(op, len(self.history) + 1, data))
        self.history.append((request, self.dispatcher.answer(request)))
        reply = DECODER.decode(self.history[-1][1])
        assert reply.seq == len(self.history)
        return reply

    def assert_out_of_sequence(self, request):
        reply = DECODER.decode(self.dispatcher.answer(request))
        assert (reply.seq, reply.error["code"]) == (0, "SEQUENCE_ERROR")

    @rule(add=st.integers(-9, 9))
    def step(self, add):
        self.total += add * self.scale
        assert self.send("step", {"add": add}).data["observation"]["total"] == self.total

    @rule(start=st.integers(-2, 5), scale=st.none() | st.integers(1, 3))
    def reset(self, start, scale):
        reply = self.send("reset", {"start": start} | ({"scale": scale} if scale else {}))
        assert (reply.error is None) == (start >= 0)
        if start >= 0:
            self.total, self.scale = start, scale or self.scale

    @rule(
        action=st.sampled_from(
            [{"add": "x"}, {"stunt": "raise"}, None, msgspec.msgpack.Ext(9, b"")]
        )
    )
    def fail(self, action):
        assert self.send("step", action).error

    @precondition(lambda self: self.history)
    @rule()
    def repeat(self):
        request, reply = self.history[-1]
        assert self.dispatcher.answer(request) == reply

    @precondition(lambda self: len(self.history) > 1)
    @rule(data=st.data())
    def deliver_late(self, data):
        self.assert_out_of_sequence(data.draw(st.sampled_from(self.history[:-1]))[0])

    @rule(offset=st.sampled_from([0, 2, 50]))
    def misnumber(self, offset):
        if seq := len(self.history) + offset:
            self.assert_out_of_sequence(codec.encode(Request("step", seq, {"add": 1000})))

    @invariant()
    def the_episode_matches(self):
        state = DECODER.decode(self.dispatcher.answer(codec.encode(Request("state")))).data
        assert (state["total"], state["scale"]) == (self.total, self.scale)


TestSession = SessionMachine.TestCase
TestSession.settings = settings(SEEDED, max_examples=40, stateful_step_count=25)
