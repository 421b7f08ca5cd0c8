"""The result of a session's latest reset or step, which a restore gives again."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from openenv.core.env.models import Observation
from openenv.core.protocol import codec
from openenv.core.protocol.dumping import dump, dump_keeping_pixels
from openenv.core.protocol.messages import Request
from openenv.core.protocol.plain import to_plain


@functools.cache
def has_own_truncated(kind: type[Any]) -> bool:
    """A model may declare a ``truncated`` of its own, about cut-off text say."""
    return any(
        "truncated" in getattr(base, "__annotations__", {})
        for base in kind.__mro__
        if base is not Observation
    )


def result_of(observation: Any, request: Request) -> dict[str, Any]:
    """Return the data of the reply to a reset or a step."""
    fields = dump_keeping_pixels(observation) if request.plain else dump(observation)
    if request.plain and not request.pixels:  # Pydantic would look at each pixel in the list.
        for name, value in fields.items():
            if type(value) is np.ndarray:
                fields[name] = value.tolist()
    result = {
        "observation": fields,
        "reward": fields.pop("reward", None),
        "done": fields.pop("done", False),
    }
    if has_own_truncated(observation.__class__):
        if fields.get("truncated") is True and result["done"]:
            result["truncated"] = True
    elif fields.pop("truncated", False):
        result["truncated"] = result["done"] = True
    return result


class LatestResult:
    """An observation, and the replies that have carried it.

    A reply counts for more, since the environment may have reused its buffers since.
    """

    __slots__ = ("bypassed", "observation", "plain_reply", "reply")

    def __init__(self) -> None:
        self.set(None)

    def set(
        self, observation: Any, reply: bytes | None = None, plain_reply: bytes | None = None
    ) -> None:
        """Hold a new result: as a model, or as encoded replies in the exact and the JSON form."""
        self.observation, self.reply, self.plain_reply = observation, reply, plain_reply
        #: A vector has stepped the environment since, with no model.
        self.bypassed = False

    def data(self, request: Request) -> dict[str, Any] | None:
        """Return the result in the form that ``request`` asks for, or None if there is none."""
        if self.bypassed:
            return None
        sent = self.plain_reply if request.plain else self.reply
        if sent is None and self.observation is not None:
            return result_of(self.observation, request)
        if (sent := sent or self.reply) is None:
            return None
        data = codec.decode_own(sent).get("data")
        result: dict[str, Any] | None = to_plain(data) if request.plain else data
        return result
