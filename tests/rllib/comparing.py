"""What two runners' samples must agree on."""

import numpy as np
import tree


def contents(episodes):
    return [
        {
            "observations": one.get_observations(),
            "actions": one.get_actions(),
            "rewards": one.get_rewards(),
            "place": (one.t_started, one.t, one.is_terminated, one.is_truncated),
        }
        for one in episodes
    ]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    tree.map_structure(np.testing.assert_array_equal, ours, theirs)
