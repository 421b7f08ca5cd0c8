"""Sequence, Graph, OneOf, numbered keys, and spaces of an environment's own class."""

import json

import gymnasium
import numpy as np
import pytest
from pydantic import TypeAdapter

import openenv
from openenv.bridges.gym_spaces import from_gym, to_gym
from openenv.core import spaces
from openenv.core.protocol.plain import to_plain
from openenv.errors import Unsupported
from tests.adapters.compare import assert_same
from tests.adapters.zoo import PREFIX, Drawn, RareMirror, rare_spaces

SPACE = TypeAdapter(spaces.Space)


@pytest.mark.parametrize("name", rare_spaces())
def test_a_space_and_its_members_survive_json(name):
    theirs = rare_spaces()[name]
    ours = SPACE.validate_json(SPACE.dump_json(from_gym(theirs)))
    assert to_gym(ours) == theirs
    rng = np.random.default_rng(0)
    for _ in range(20):
        field = json.loads(json.dumps(to_plain(ours.to_field(ours.sample(rng)))))
        assert ours.from_field(field) in theirs


def test_an_empty_batch_keeps_its_shape():
    graph = from_gym(rare_spaces()["graph"]).from_field([[], [], []])
    assert [part.shape for part in graph] == [(0, 2), (0,), (0, 2)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("graph", [[[0, 0]], None]),
        ("graph", [[[0, 0, 0]], None, None]),
        ("bare_graph", [[1], [1], [[0, 0]]]),
        ("queue", 3),
        ("stacked", {"at": 1, "pair": [[], []]}),
        ("either", [2, 0]),
        ("numbered", {3: [0, 0]}),
    ],
)
def test_what_is_no_member_is_refused(name, value):
    with pytest.raises(ValueError, match="expected"):
        from_gym(rare_spaces()[name]).from_field(value)


def test_a_custom_space_of_text_is_text_unless_it_has_to_be_sampled():
    words = Drawn("left", "right")
    assert "any words at all" in to_gym(from_gym(words))
    acted = to_gym(from_gym(words, acted=True))
    acted.seed(0)
    assert {acted.sample() for _ in range(30)} == {"left", "right"}


def test_a_custom_space_that_cannot_sample_is_served_and_says_so():
    served = to_gym(from_gym(gymnasium.Space()))
    assert {"a": [1]} in served and object() not in served
    with pytest.raises(Unsupported, match="no examples"):
        served.sample()


def test_the_members_travel_both_ways_as_in_process(served, closing):
    ours, theirs = closing(openenv.make(served(PREFIX + "RareMirror-v0"))), RareMirror()
    assert ours.observation_space == theirs.observation_space
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for _ in range(5):
        action = theirs.action_space.sample()
        assert_same(ours.step(action)[0], action)
