"""The page's codec and samplers, against the Python that they must agree with."""

import json

import numpy as np
import pytest

from openenv.core import spaces
from openenv.core.protocol import codec


@pytest.fixture
def run(visitor, showcase):
    """Call a JavaScript function with one of the page's modules and an argument."""
    page = visitor.open(showcase.url)
    return lambda module, function, argument: page.evaluate(
        f"async argument => ({function})(await import('./{module}'), argument)", argument
    )


def test_values_survive_the_pages_decoder_and_encoder(run):
    edges = [sign * 2**bits + step for bits in range(130) for sign in (1, -1) for step in (-1, 0)]
    lengths = (0, 15, 16, 31, 32, 255, 256, 65536)
    value = {
        "integers": edges,
        "others": [None, True, False, 0.1, -1e300, float("inf"), "\ufeffé🎲", {"__proto__": 1}],
        "sized": [["x" * n, b"y" * n, [1] * n, {f"k{i}": i for i in range(n)}] for n in lengths],
    }
    returned = run(
        "wire/msgpack.js",
        """({encode, decode}, hex) => {
            const bytes = Uint8Array.from(hex.match(/../g), pair => parseInt(pair, 16));
            return Array.from(encode(decode(bytes)), b => b.toString(16).padStart(2, "0")).join("");
        }""",
        codec.encode(value).hex(),
    )
    assert codec.Decoder(dict, 0).decode(bytes.fromhex(returned)) == value


def test_arrays_of_every_dtype_raw_and_compressed(run):
    rng = np.random.default_rng(0)
    # Runs, repeats and noise, for LZ4's overlapping matches, plain matches and long literals.
    mixed = np.concatenate([np.zeros(5000), np.tile([1, 2, 3], 2000), rng.integers(0, 99, 1000)])
    names = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", ">i4", ">f8"]
    arrays = [mixed.astype(name).reshape(3, -1) for name in names]
    arrays += [np.array(-7), np.zeros((0, 3)), np.array([-1.5, 6e-8, 65504], "f2")]
    for compress in (False, True):
        read = run(
            "wire/msgpack.js",
            """({decode}, hex) => JSON.stringify(
                decode(Uint8Array.from(hex.match(/../g), pair => parseInt(pair, 16))).map(
                    ({dtype, shape, data}) => [dtype, shape, Array.from(data, Number)]))""",
            codec.encode(arrays, compress).hex(),
        )
        assert json.loads(read) == [
            [array.dtype.name, list(array.shape), array.ravel().tolist()] for array in arrays
        ]


def test_random_actions_belong_to_their_space(run):
    parts = {
        "box": spaces.Box(low=[-1, 2], high=[1, float("inf")], shape=(2, 1)),
        "bytes": spaces.Box(low=3, high=4, shape=(2,), dtype="uint8"),
        "choice": spaces.Choice(values=["a", None]),
        "pair": spaces.Tuple(spaces=[spaces.Discrete(n=3, start=-1), spaces.MultiBinary(n=(2, 2))]),
        "several": spaces.MultiDiscrete(nvec=[[2, 3]], start=[[5, 0]]),
    }
    space = spaces.Dict(spaces=parts)
    drawn = run(
        "random.js",
        "({spaceSampler}, space) => Array.from({length: 200}, spaceSampler(space))",
        space.model_dump(mode="json"),
    )
    members = [space.from_field(value) for value in drawn]
    boxes = np.array([member["box"].ravel() for member in members])
    assert (boxes >= [-1, 2]).all()
    assert (boxes[:, 0] <= 1).all()
    assert {member["pair"][0] for member in members} == {-1, 0, 1}
    assert {int(item) for member in members for item in member["bytes"]} == {3, 4}
