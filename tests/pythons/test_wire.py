"""What passes between a worker and its child arrives with its types."""

import socket

import numpy as np
import pytest

from openenv.guest import wire

VALUES = [
    *(None, True, 2**70, float("inf"), "\ud800é", b"\0\xff", 1j, (), {1, 2}, {}, {(1, 2): [3]}),
    *(np.float32(0.1), np.bool_(True), np.array(3), np.zeros((0, 2)), np.array([True, False])),
    *(np.arange(12).reshape(3, 4)[::-1, ::2], np.ones(2, ">f4"), np.ones(3, "float16")),
    (np.ones(2, "uint8"), np.int32(1), False, {"lives": np.uint8(2), "name": "a"}),
]


def sent(value):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(wire.encode(value))
        return wire.receive(theirs)


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_alone_and_in_columns(value):
    assert repr(sent(value)) == repr(value)
    for items in ([value] * 3, [value, None], [(value,), (0,)], [{"a": value}, {"b": value}]):
        assert repr(sent(wire.Alike(items))) == repr(items)


def test_an_object_is_refused():
    with pytest.raises(wire.NotData, match="a function is not data"):
        wire.encode({"policy": sent})
