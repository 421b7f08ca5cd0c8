"""The operation ``attribute``: reads, sets and calls what the server's owner has exposed."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from openenv.core.env.bridge import OWN_OPERATIONS, AttributeHolder, Bridge, is_exposed
from openenv.core.env.plain_data import to_data
from openenv.core.env.validation import refusal
from openenv.core.worker.session.options import ResetOptions
from openenv.errors import InvalidRequest, Unsupported


class _Access(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    verb: Literal["has", "get", "set", "call"]
    name: str = Field(max_length=255)
    #: A call's arguments. For ``set``: the value, and whether to create a missing attribute.
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    #: Settings that no reset has brought yet, and that decide what a bridge builds.
    settings: dict[str, Any] = {}


class _OwnAttributes:
    """An environment that has no wrappers, behind Gymnasium's three methods."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self._env, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self._env, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if wanted := force or hasattr(self._env, name):
            setattr(self._env, name, value)
        return wanted


def access_attribute(env: Any, options: ResetOptions, exposed: Collection[str], data: Any) -> Any:
    """Answer one request. The answer to ``get`` and ``call`` has ``value`` unless it is a method.

    Raises:
        InvalidRequest: The request is malformed, or its settings are refused.
        Unsupported: The name is not exposed or does not exist, or its value is not data.
    """
    try:
        access = _Access.model_validate(data)
    except ValidationError as error:
        raise refusal("attribute request", error) from None
    name = access.name
    if not is_exposed(name, exposed):
        if access.verb == "has":
            return {"value": False}
        raise Unsupported(
            f"The server does not expose {name!r}. Its owner can allow it with --expose {name}, "
            "or OPENENV_EXPOSE."
        )
    holder: AttributeHolder = _OwnAttributes(env)
    if isinstance(env, Bridge):
        plan = options.plan(access.settings, None)
        holder = env.real_environment(plan.arguments)
        options.keep(plan.chosen)
    if access.verb == "has":
        return {"value": holder.has_wrapper_attr(name)}
    if access.verb == "set":
        if len(access.args) != 2:
            raise InvalidRequest("To set an attribute, send its value and whether to create it.")
        return {"value": holder.set_wrapper_attr(name, access.args[0], force=bool(access.args[1]))}
    return _read(holder, access)


def _read(holder: AttributeHolder, access: _Access) -> dict[str, Any]:
    def refuse(other: Any) -> None:
        raise Unsupported(
            f"{access.name} gives a {type(other).__name__}, which is not data and stays on the "
            "server. Add a method or a wrapper that returns numbers, text or arrays."
        )

    if not holder.has_wrapper_attr(access.name):
        raise Unsupported(f"The environment has no attribute {access.name!r}.")
    value = holder.get_wrapper_attr(access.name)
    if callable(value):
        if access.verb == "get":
            return {}
        if access.name in OWN_OPERATIONS:
            raise InvalidRequest(f"Call the client's own {access.name}, not the attribute.")
        value = value(*access.args, **access.kwargs)
    return {"value": to_data(value, refuse)}
