import datetime
import hashlib
import json
import math
import zlib
from base64 import b64encode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from openenv.recording._values import Unpacker, digest, to_stored

_KEYS = st.text() | st.integers() | st.sampled_from(["$float", "$dict"])
_DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes()
_ARRAYS = arrays.arrays(
    _DTYPES | arrays.complex_number_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | _ARRAYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(_VALUES)
@settings(derandomize=True, deadline=None, max_examples=150)
def test_a_value_survives_strict_json(value):
    back = Unpacker().unpack(json.loads(json.dumps(to_stored(value), allow_nan=False)))
    assert repr(back) == repr(value)
    assert digest(back) == digest(value)


def test_a_digest_is_what_the_manual_says():
    pixels = hashlib.sha256(b"\x01\x00\x02\x00").hexdigest()
    array = f'{{"$array":{{"dtype":"int16","sha256":"{pixels}","shape":[2]}}}}'
    text = f'{{"a":[1,0.5,{{"$float":"nan"}},"\\u00e9"],"b":{array}}}'
    value = {"b": np.array([1, 2], np.int16), "a": [1.0, 0.5, math.nan, "é"]}
    assert digest(value) == hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": {1: 2, 3: 4}}, {"b": {3: 4, 1: 2}, "a": 1}),
        (np.arange(6).reshape(2, 3), np.asfortranarray(np.arange(6).reshape(2, 3))),
        (np.array([1, 2], "<i4"), np.array([1, 2], ">i4")),
        (np.array([np.nan], np.float32), -np.array([np.nan], np.float32)),
        (2**70, float(2**70)),
    ],
)
def test_equal_values_share_a_digest(one, other):
    assert digest(one) == digest(other)


def test_unequal_values_do_not():
    values = [
        *(None, False, True, 0, 1, "1", "", b"", [], {}, [None], 0.1, math.nextafter(0.1, 1)),
        *(math.nan, math.inf, -math.inf, {"$float": "nan"}, 2**63, 2**63 + 1, {1: 0}, {"1": 0}),
        *(np.zeros(4, kind) for kind in (np.uint8, np.int8, bool, np.float32, np.float64)),
        *(np.zeros((2, 2), np.uint8), [0, 0, 0, 0], np.array([1j]), np.array([1 + 0j])),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    ]
    assert len(set(map(digest, values))) == len(values)


@pytest.mark.parametrize(
    ("dtype", "shape", "problem"),
    [
        ("|O8", [1], "numeric dtype"),
        ("|u1", [2**20, 2**20], "over the limit"),
        ("|u1", [0, 2**40], "over the limit"),
        ("|u1", [8], "does not fit"),
    ],
)
def test_a_bad_array_is_refused_before_it_is_unpacked(dtype, shape, problem):
    data = b64encode(zlib.compress(bytes(10**6))).decode()
    with pytest.raises(ValueError, match=problem):
        Unpacker().unpack({"$array": {"dtype": dtype, "shape": shape, "zlib": data}})
