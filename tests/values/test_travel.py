"""Values arrive as they were sent, or there is an error or a warning."""

import json
import math
import os
import signal
import threading
from pathlib import Path

import httpx
import msgspec
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from websockets.sync.server import serve

from openenv import GenericEnvClient
from openenv.core import EnvClient
from openenv.core.protocol import codec, parse_limits, values
from openenv.core.protocol.plain import parse_json
from openenv.errors import EnvError, InvalidRequest, Unsupported
from openenv.recording import record, replay
from tests.values.mirror import Colour, Grid, MirrorAction, MirrorObservation, Point

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = [
    (1, 1),
    (),
    [(1, [2, (3,)]), {"a": ((),)}],
    {(0, 1): (2, 3), 4: b"\xff", frozenset({1}): None},
    {tuple(range(16)): 1},
    {1, 2},
    frozenset({(1, 2)}),
    1 - 2j,
    (2**70, {(2**70, 1): 0}),
    (math.inf, -math.inf, math.nan, -0.0),
    (np.array([1, 2], np.int8), b"text"),
    [[index, (index,)] for index in range(5000)],
]


class MirrorEnv(EnvClient[MirrorAction, MirrorObservation, dict]):
    pass


@pytest.fixture
def env(mirror):
    with MirrorEnv(mirror.url).sync() as env:
        env.reset()
        yield env


@pytest.mark.parametrize("transport", ["ws", "http"])
def test_values_arrive_in_every_place(mirror, transport):
    with MirrorEnv(mirror.url, transport=transport).sync() as env:
        for value in VALUES:
            assert env.reset(start=value, goal=value).observation.seen == repr(
                [value, value, (2, 3)]
            )
            back = env.step(MirrorAction(value=value)).observation
            assert back.seen == repr(value)
            for found in (
                back.value,
                back.inner.value,
                back.metadata["value"],
                env.state()["goal"],
            ):
                assert repr(found) == repr(value)


def test_a_setting_is_a_tuple_in_a_fork_and_after_a_crash(mirror):
    before = {one.pid for one in mirror.descendants()}
    with GenericEnvClient(mirror.url).sync() as env:
        env.reset(goal=(1, 1))
        (worker,) = {one.pid for one in mirror.descendants()} - before
        with env.fork() as copy:
            assert copy.step({"value": (1, 1)}).reward == 1
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(Exception, match="SIGKILL"):
            env.step({})
        env.reset()
        assert env.step({"value": (1, 1)}).reward == 1
        assert env.step({"value": [1, 1]}).reward == 0


def test_anything_with_the_array_protocol_is_an_array(env, mirror):
    expected = repr(np.asarray(Grid()))
    back = env.step(MirrorAction(make="grid")).observation
    assert {repr(one) for one in (back.value, back.inner.value, back.metadata["value"])} == {
        expected
    }
    assert env.step(MirrorAction(value=(Grid(),))).observation.seen == f"({expected},)"
    with GenericEnvClient(mirror.url).sync() as plain:
        plain.reset()
        assert plain.step({"make": "grid"}).observation["value"] == [[1, 2], [3, 4]]


def test_the_json_form_keeps_infinities_and_flags_bytes(mirror):
    with GenericEnvClient(mirror.url).sync() as env:
        env.reset()
        with pytest.warns(UserWarning, match="value.* is bytes.*arrays=True"):
            env.step({"value": b"text"})
        back = env.step({"make": "infinities"}).observation
    for found in (back["value"], back["inner"]["value"], back["metadata"]["value"]):
        assert json.dumps(found) == "[Infinity, -Infinity, NaN]"


@pytest.mark.parametrize(
    ("make", "named"),
    [
        ("point", "Point, which arrives as a tuple"),
        ("enum", "Colour"),
        ("cells", "Cell, which arrives as a dict"),
        ("date", "date"),
        ("deque", "deque"),
    ],
)
def test_a_value_that_changes_is_flagged_once(env, make, named):
    for _ in range(2):
        assert env.step(MirrorAction()).observation.colour is Colour.RED  # Typed, so not flagged.
    with pytest.warns(UserWarning, match=f"observation's value.* is a {named}"):
        env.step(MirrorAction(make=make))
    for _ in range(4):
        env.step(MirrorAction(make=make))


def test_an_action_or_option_that_changes_is_flagged(env):
    with pytest.warns(UserWarning, match="action's value is a Colour") as caught:
        assert env.step(MirrorAction(value=Colour.RED)).observation.seen == "1"
    assert len(caught) == 1  # The typed field `colour` holds one too, and is not flagged.
    with pytest.warns(UserWarning) as caught:
        env.reset(goal=Point(1, 2), start=[Colour.RED])
    assert [str(one.message).partition(",")[0] for one in caught] == [
        "The reset option goal is a Point",
        "The reset option start[...] is a Colour",
    ]


def test_what_is_not_data_is_refused(env):
    with pytest.raises(EnvError, match="object cannot be sent"):
        env.step(MirrorAction(make="object"))
    with pytest.raises(InvalidRequest, match="object cannot be sent"):
        env.step({"value": (object(),)})
    loop, deep = [], ()
    loop += [loop] * 10
    for _ in range(101):
        deep = (deep,)
    for value in (loop, deep):
        with pytest.raises(InvalidRequest, match="nests deeper"):
            env.step({"value": value})


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.binary()
)
KEYS = st.recursive(
    SCALARS | st.text(), lambda inner: st.tuples(inner) | st.frozensets(inner), max_leaves=3
)
DATA = st.recursive(
    KEYS | st.sets(KEYS) | st.complex_numbers(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(DATA)
@settings(derandomize=True, max_examples=40, deadline=None, database=None, phases=[Phase.generate])
def test_any_nesting_comes_back(value):
    sent = value if values.needs_no_marks(value) else values.mark(value, [])
    back = codec.Decoder(object, 0).decode(codec.encode(sent))
    assert back == value
    assert type(back) is type(value)


def test_a_bad_marker_is_refused():
    def marker(name):
        return msgspec.msgpack.Ext(values.MARKER, name)

    for bad in (marker(b"t"), [1, marker(b"t")], [marker(b"?")], [marker(b"s"), []]):
        with pytest.raises(InvalidRequest, match="Malformed"):
            codec.Decoder(object, 0).decode(msgspec.msgpack.encode(bad))


def test_a_flood_of_strings_is_refused(monkeypatch):
    monkeypatch.setattr(parse_limits, "MAX_STRINGS", 100)
    monkeypatch.setattr(parse_limits, "MAX_CONTAINERS", 100)
    for fine in (["ab"] * 100, ['"' * 500], [1.5] * 500):
        assert parse_json(json.dumps(fine)) == fine
        parse_limits.check_messagepack(msgspec.msgpack.encode(fine))
    for flood in (["ab"] * 101, ["a" * 40] * 101, {f"k{n}": 0 for n in range(101)}):
        with pytest.raises(InvalidRequest, match="more than 100 strings"):
            parse_json(json.dumps(flood))
        with pytest.raises(InvalidRequest, match="more than 100 strings"):
            parse_limits.check_messagepack(msgspec.msgpack.encode(flood))


@pytest.mark.extended
def test_four_million_strings_do_not_swell_the_front(mirror):
    def peak():
        with open(f"/proc/{mirror.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    before, body = peak(), b'{"start": [%s""]}' % (b'"ab",' * 4_000_000)
    reply = httpx.post(f"{mirror.url}/reset", content=body, trust_env=False, timeout=120)
    assert "2,000,000 strings" in reply.json()["error"]["message"]
    assert peak() - before < 100


@pytest.mark.parametrize("arrays", [False, True])
def test_a_recording_keeps_and_replays_them(mirror, tmp_path, arrays):
    with GenericEnvClient(mirror.url, arrays=arrays).sync() as env, record(env, tmp_path):
        env.reset(start=(1, {2}))
        assert env.step({"value": (0, 0)}).reward == 1
        env.reset(goal=(1, 1), wall={(1, 2)})
        for value in [(1, 1), *(VALUES[:-1] if arrays else VALUES[:3])]:
            env.step({"value": value})
    report = replay(tmp_path, mirror.url)
    assert (report.difference, report.edited_line, report.episodes) == (None, None, 2)


@pytest.mark.parametrize(("folder", "steps"), [("recorded", 4), ("recorded_as_lists", 2)])
def test_a_kept_recording_replays(mirror, folder, steps):
    report = replay(Path(__file__).with_name(folder), mirror.url)
    assert (report.difference, report.edited_line, report.steps) == (None, None, steps)


def test_a_server_that_reads_no_tuples_is_refused():
    def greet(link):
        link.send(msgspec.msgpack.encode({"data": {"session_id": "one", "mode": "relay"}}))

    with serve(greet, "127.0.0.1", 0, subprotocols=["openenv.v1"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        with pytest.raises(Unsupported, match=r"too old.*Upgrade openenv-runtime"):
            GenericEnvClient(url).sync().reset()
