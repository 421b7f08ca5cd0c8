"""Reads, sets and calls the attributes of the environments behind members."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from openenv.core.env.plain_data import other_objects, with_scalars
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector.pool import Pool

Verb = Literal["has", "get", "set", "call"]

#: The client has its own copy of these, which are not data.
_SPACES = ("observation_space", "action_space")


class AttributeUnavailable(Unsupported, AttributeError):
    """An attribute is missing, is not exposed, or holds something that cannot travel."""


def ask(
    pool: Pool, verb: Verb, name: str, args: Mapping[int, Sequence[Any]], /, **kwargs: Any
) -> dict[int, Any]:
    """Return, by member, the outcome of one access to an attribute.

    Args:
        pool: Holds the members.
        verb: ``"has"``; ``"get"``, which gives a function for a method; ``"set"``; or ``"call"``,
            which gives the value of an attribute that is no method, as Gymnasium's vectors do.
        name: The attribute's name.
        args: For each member to ask, a call's arguments. For ``"set"``, the value.
        **kwargs: A call's keywords. For ``"set"``, Gymnasium's ``force``.

    Raises:
        AttributeUnavailable: It is missing or not exposed, or its value is not data.
        InvalidRequest: An argument is not data.
    """
    members, observer = pool.roster.members, pool.roster.observer
    if name in _SPACES and verb != "set":
        return {index: verb == "has" or getattr(members[index].layout, name) for index in args}
    if strange := other_objects([list(args.values()), kwargs]):
        raise InvalidRequest(
            f"A {type(strange[0]).__name__} is not data, so it cannot be sent to {name}. Pass "
            "numbers, text, arrays, or lists, tuples and dicts of these."
        )
    if observer is not None and verb in ("set", "call"):
        observer.check("attribute")
    force = [kwargs.pop("force", True)] if verb == "set" else []

    def call(index: int) -> tuple[str, Any]:
        request = {"verb": verb, "name": name, "args": [*args[index], *force], "kwargs": kwargs}
        return "attribute", request | {"settings": members[index].unsent}

    answers = pool.each(list(args), lambda one, ids: one.host.call({at: call(at) for at in ids}))
    for index, answer in answers.items():
        if isinstance(answer, Unsupported):
            answers[index] = False if verb == "has" else AttributeUnavailable(str(answer))
        elif isinstance(answer, Exception):
            continue
        elif "value" not in answer:
            answers[index] = functools.partial(_call, pool, index, name)
        else:
            answers[index] = with_scalars(answer["value"])
            if verb == "set" and answers[index]:
                members[index].assigned.pop(name, None)  # They are set again in this order.
                members[index].assigned[name] = copy.deepcopy(args[index][0])
    pool.raise_any(answers)
    return {index: answers[index] for index in args}


def _call(pool: Pool, index: int, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return ask(pool, "call", name, {index: args}, **kwargs)[index]
