import numpy as np


def assert_same(ours, theirs, where="result"):
    """Equal in value, dtype and container, with NaN equal to itself."""
    if isinstance(theirs, dict):
        assert isinstance(ours, dict) and ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.dtype(object):
        assert type(ours) is type(theirs) and len(ours) == len(theirs), where
        for index, (left, right) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(left, right, f"{where}[{index}]")
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=where, strict=True)
