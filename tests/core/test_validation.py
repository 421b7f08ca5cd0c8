import functools

import numpy as np
import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    computed_field,
    field_serializer,
    model_serializer,
)

from openenv.core.arrays import equal
from openenv.core.env_server import NDArray, Observation
from openenv.core.validation import dump


class Simple(Observation):
    names: list[str] = Field(default=["a"])
    pixels: NDArray | None = Field(default_factory=lambda: np.eye(2))


class Hidden(Simple):
    answer: int = Field(default=7, exclude=True)


class HiddenWhenEmpty(Simple):
    hint: str = Field(default="", exclude_if=lambda hint: not hint)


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


@pytest.mark.parametrize("kind", [Simple, *Simple.__subclasses__()])
def test_the_quick_dump_equals_pydantics(kind):
    assert equal(dump(kind()), kind().model_dump())
