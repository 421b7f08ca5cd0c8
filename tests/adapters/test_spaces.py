"""Spaces as data, and as derived from models."""

import json

import numpy as np
import pytest
from gymnasium import spaces as gym
from pydantic import TypeAdapter, ValidationError, create_model

import openenv
from openenv.bridges.gym_spaces import from_gym, to_gym
from openenv.core import spaces
from openenv.core.env.description import ServedDescription
from openenv.core.env_server import Action, NDArray, Observation, Spaces
from openenv.errors import Unsupported
from openenv.vector.batching import join_some_infos
from openenv.vector.derived_spaces import derive_spaces
from tests.adapters.compare import assert_same
from tests.adapters.zoo import Drawn, every_space

LARGEST = np.finfo(np.float64).max
SPACES = {
    **every_space(),
    "widest": gym.Box(-LARGEST, LARGEST, (2,), np.float64),
    "exact": gym.Box(np.array([2**53 + 1, 0]), np.array([2**62 + 1, 5]), dtype=np.int64),
    "unsigned": gym.Box(0, 2**64 - 1, (1,), np.uint64),
    "far": gym.Box(-1e30, -1e20, (1,), np.float32),
    "point": gym.Box(3, 3, (2,), np.int8),
    "empty": gym.Box(0, 1, (0,), np.float32),
    "narrow": gym.Discrete(4, start=2, dtype=np.uint8),
}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_a_space_survives_strict_json_and_samples_its_members(space):
    text = json.dumps(from_gym(space).model_dump(mode="json"), allow_nan=False)
    ours = TypeAdapter(spaces.Space).validate_json(text)
    back = to_gym(ours)
    assert back == space and back.dtype == space.dtype
    for name in ("low", "high", "bounded_below", "bounded_above", "character_list"):
        assert_same(getattr(back, name, 0), getattr(space, name, 0))
    rng = np.random.default_rng(0)
    for _ in range(30):
        member = ours.sample(rng)
        assert member in space
        assert_same(ours.from_field(ours.to_field(member)), member)


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (Drawn(object()), "space is a Drawn, whose members are not plain data"),
        (gym.Tuple([gym.Discrete(2), gym.OneOf([Drawn(print)])]), r"space\[1\]\[0\] is a Drawn"),
        (gym.Graph(gym.Discrete(2), Drawn(print)), "edge is a Drawn"),
        (gym.Dict({(1, 2): gym.Discrete(2)}), "keys are not all str or all int"),
    ],
)
def test_other_spaces_are_refused_by_name(space, words):
    with pytest.raises(Unsupported, match=words):
        from_gym(space)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(shape=(2, 3)), np.zeros((3, 2))),
        (spaces.Box(shape=(1,), dtype="uint8"), [256]),
        (spaces.Box(shape=(1,), dtype="int32"), [np.nan]),
        (spaces.Box(shape=(1,)), ["1"]),
        (spaces.MultiDiscrete(nvec=[2, 3]), [1, 3]),
        (spaces.MultiDiscrete(nvec=[2, 3]), [0.5, 1]),
        (spaces.MultiBinary(n=2), [0, -1]),
        (spaces.Choice(values=["a"]), "b"),
        (spaces.Text(max_length=3), 5),
        (spaces.Tuple(spaces=[spaces.Discrete(n=2)]), [0, 0]),
        (spaces.Dict(spaces={"a": spaces.Discrete(n=2)}), {"b": 0}),
    ],
)
def test_a_value_that_does_not_fit_is_never_bent_to_fit(space, value):
    with pytest.raises(ValueError, match="expected"):
        space.from_field(value)


def test_a_contradictory_declaration_is_refused():
    two = spaces.Discrete(n=2)
    for build, words in [
        (lambda: spaces.Box(low=1, high=0, shape=(1,)), "above"),
        (lambda: spaces.Box(low=[0, 1], shape=(3,)), "do not fit"),
        (lambda: spaces.Box(shape=(1,), dtype="U3"), "real numbers"),
        (lambda: Spaces(observation=two, action=two, action_field="a"), "observation_field"),
    ]:
        with pytest.raises(ValidationError, match=words):
            build()


def test_spaces_are_derived_from_the_models(served, closing):
    env = closing(openenv.make(served("tests.adapters.plain_env:app")))
    assert env.observation_space["camera"] == gym.Box(0, 255, (2, 3), np.uint8)
    assert env.observation_space["controls"] == env.action_space
    assert env.action_space["turn"] == gym.Discrete(3)
    assert env.action_space["lane"] == gym.Discrete(3, start=1)
    assert env.action_space["throttle"] == gym.Box(0, 1, (1,), np.float64)
    assert env.action_space["dials"] == gym.MultiDiscrete([4, 4], start=[1, 1])
    env.reset()
    env.action_space.seed(0)
    for _ in range(10):
        action = env.action_space.sample()
        observation = env.step(action)[0]
        assert observation in env.observation_space
        assert_same(observation["controls"], action)


def test_the_caller_can_choose_other_spaces(served, closing):
    chosen = Spaces(
        observation=spaces.Box(shape=(2, 3)),
        observation_field="camera",
        action=spaces.Choice(values=["left", "right"]),
        action_field="turn",
    )
    env = closing(openenv.make(served("tests.adapters.plain_env:app"), spaces=chosen))
    env.reset()
    observation, *_, info = env.step(1)
    assert (observation.dtype, info["odometer"]) == (np.float32, 7)
    assert info["controls"]["turn"] == "right"


@pytest.mark.parametrize(
    ("action", "observation", "words"),
    [
        (int, float, "action.x is an integer without both bounds"),
        (NDArray, float, "action.x is an array of unknown shape"),
        (bool, str, "observation.x is text with no max_length"),
        (bool, list[float], "observation.x is a list whose length can vary"),
        (bool, float | None, "observation.x can hold more than one kind"),
    ],
)
def test_an_ambiguous_model_is_refused_by_field(action, observation, words):
    schemas = {
        "action": create_model("A", __base__=Action, x=action).model_json_schema(),
        "observation": create_model("O", __base__=Observation, x=observation).model_json_schema(),
    }
    with pytest.raises(Unsupported, match=words):
        derive_spaces(ServedDescription(schemas=schemas), {})


def test_joined_infos_keep_values_of_mixed_types_and_shapes():
    infos = {"x": 1, "y": np.ones(2), "z": 1}, {"x": 0.5, "y": np.ones(3), "z": None}
    joined = join_some_infos(dict(enumerate(infos)), 2)
    assert joined["x"].tolist() == [1, 0.5]
    assert [len(one) for one in joined["y"]] == [2, 3]
    assert joined["z"].tolist() == [1, None]
