"""Reads, sets and calls the attributes of the environment behind a member."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from openenv.adapters.member import Member
from openenv.core.client import flow
from openenv.core.env.plain_data import other_objects, with_scalars
from openenv.errors import InvalidRequest, Unsupported

Verb = Literal["has", "get", "set", "call"]

#: The client has its own copy of these, which are not data.
_SPACES = ("observation_space", "action_space")


class AttributeUnavailable(Unsupported, AttributeError):
    """An attribute is missing, is not exposed, or holds something that cannot travel."""


def ask(member: Member, verb: Verb, name: str, /, *args: Any, **kwargs: Any) -> flow.Flow[Any]:
    """Return the outcome of one access to an attribute.

    Args:
        member: The session whose environment has it.
        verb: ``"has"``; ``"get"``, which gives a function for a method; ``"set"``; or ``"call"``,
            which gives the value of an attribute that is no method, as Gymnasium's vectors do.
        name: The attribute's name.
        *args: A call's arguments. For ``"set"``, the value.
        **kwargs: A call's keywords. For ``"set"``, Gymnasium's ``force``.

    Raises:
        AttributeUnavailable: It is missing or not exposed, or its value is not data.
        InvalidRequest: An argument is not data.
    """
    if name in _SPACES and verb != "set":
        return verb == "has" or getattr(member.layout, name)
    if strange := other_objects([args, kwargs]):
        raise InvalidRequest(
            f"A {type(strange[0]).__name__} is not data, so it cannot be sent to {name}. Pass "
            "numbers, text, arrays, or lists, tuples and dicts of these."
        )
    if verb == "set":
        args = (*args, kwargs.pop("force", True))
    request = {"verb": verb, "name": name, "args": list(args), "kwargs": kwargs}
    try:
        answer = yield from member.flows.ask("attribute", request | {"settings": member.unsent})
    except Unsupported as error:
        if verb == "has":
            return False
        raise AttributeUnavailable(str(error)) from None
    return with_scalars(answer["value"]) if "value" in answer else _method(member, name)


def _method(member: Member, name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: flow.run(ask(member, "call", name, *args, **kwargs))
