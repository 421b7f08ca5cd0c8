"""Writing an observation of several parts into its places."""

import numpy as np
import pytest

from openenv.core import spaces
from openenv.core.protocol.fitting import write_observation
from openenv.errors import OpenEnvError
from tests.adapters.compare import assert_same

HAND = spaces.Tuple(spaces=[spaces.Discrete(n=3), spaces.Box(shape=(2,))])
SPACE = spaces.Dict(spaces={"hand": HAND, "turn": spaces.Discrete(n=2)})


def places():
    return {"hand": (np.zeros((), int), np.zeros(2, np.float32)), "turn": np.zeros((), int)}


def test_parts_are_found_by_key_and_take_their_spaces_types():
    write_observation(SPACE, {"turn": np.uint8(1), "hand": (2, [0.5, 1])}, out := places())
    assert_same(out, {"hand": (np.array(2), np.float32([0.5, 1])), "turn": np.array(1)})


@pytest.mark.parametrize(("field", "named"), [("seen", "seen: hand: 0"), (None, "hand: 0")])
def test_a_part_that_does_not_fit_is_named(field, named):
    with pytest.raises(OpenEnvError, match=f"field {named} does not fit"):
        write_observation(SPACE, {"hand": (3, [0, 0]), "turn": 0}, places(), field)
