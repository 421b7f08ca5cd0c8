import functools
import json

import numpy as np
import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    computed_field,
    field_serializer,
    model_serializer,
)

from atari_env import AtariObservation
from openenv.core.env.arrays import equal
from openenv.core.env_server import NDArray, Observation
from openenv.core.protocol.dumping import dump, dump_keeping_pixels
from openenv.core.protocol.plain import dump_json


class Simple(Observation):
    names: list[str] = Field(default=["a"])
    pixels: NDArray | None = Field(default_factory=lambda: np.eye(2))


class Hidden(Simple):
    answer: int = Field(default=7, exclude=True)


class HiddenWhenEmpty(Simple):
    hint: str = Field(default="", exclude_if=lambda hint: not hint)


class ShownWhenFilled(Simple):
    hint: str = Field(default="go on", exclude_if=lambda hint: not hint)


class Rewritten(Simple):
    @field_serializer("names")
    def shout(self, names):
        return [name.upper() for name in names]


class Replaced(Simple):
    @model_serializer
    def replace(self):
        return {"only": 1}


class Computed(Simple):
    @computed_field
    def count(self) -> int:
        return 1


class Cached(Simple):
    @functools.cached_property
    def secret(self):
        return 7

    def model_post_init(self, context):
        assert self.secret


class Extra(Simple):
    model_config = ConfigDict(extra="allow")

    def model_post_init(self, context):
        self.added = 1


class Part(BaseModel):
    answer: int = Field(default=7, exclude=True)


class Nested(Simple):
    parts: list[Part] = Field(default=[Part()])


class Seat(BaseModel):
    score: int = 1
    hint: str = Field(default="", exclude_if=lambda hint: not hint)


class SeatWithSecret(Seat):
    secret: int = 7


class ByName(Simple):
    seats: dict[str, Seat] = Field(default={"a": Seat(), "b": Seat(hint="go on")})


class ByNameWithASubclass(Simple):
    seats: dict[str, Seat] = Field(default={"a": Seat(), "b": SeatWithSecret()})


class ByNameWithAHiddenField(Simple):
    parts: dict[str, Part] = Field(default={"a": Part()})


class ByNameOrNone(Simple):
    seats: dict[str, Seat] = None


@pytest.mark.parametrize("kind", [Simple, *Simple.__subclasses__()])
def test_the_quick_dump_equals_pydantics(kind):
    assert equal(dump(kind()), kind().model_dump())


class Table(Observation):
    seats: dict[str, Seat]  # With a default, the whole model would be left to Pydantic.
    parts: dict[str, Simple]


@pytest.mark.parametrize(
    "seats", [{}, {"a": Seat(), "b": Seat(hint="go on")}, {"a": SeatWithSecret()}, None]
)
def test_so_does_that_of_models_by_name(seats):
    model = Table.model_construct(seats=seats, parts={"a": Simple(), "b": Simple(names=[])})
    assert equal(dump(model), model.model_dump(warnings=False))


class Pictures(Observation):
    flat: NDArray
    others: list[NDArray]


class Mirrored(Pictures):
    @field_serializer("flat", when_used="json")
    def mirror(self, flat, info):
        return TypeAdapter(NDArray).dump_python(flat, mode="json", context=info.context)[::-1]


@pytest.mark.parametrize("kind", [Pictures, Mirrored])
@pytest.mark.parametrize("shape", [(256,), (0,), (16, 16)])
@pytest.mark.parametrize("nested", [0, 1])
def test_pixels_written_quickly_equal_pydantics_json(kind, shape, nested):
    pixels = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    model = kind(flat=pixels, others=[pixels] * nested)
    assert json.loads(dump_json(dump_keeping_pixels(model))) == json.loads(model.model_dump_json())


def test_ataris_screen_takes_the_quick_way_and_is_flat_either_way():
    screen = np.arange(6, dtype=np.uint8).reshape(2, 3)
    observation = AtariObservation(screen=screen, screen_shape=[2, 3], legal_actions=[0])
    assert dump_keeping_pixels(observation)["screen"].shape == (6,)
    assert json.loads(observation.model_dump_json())["screen"] == [0, 1, 2, 3, 4, 5]
