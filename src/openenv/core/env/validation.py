"""Validates the models on either side of the wire, and words the refusals."""

from __future__ import annotations

import copy
import functools
import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from openenv.errors import InvalidRequest, OpenEnvError

_LISTED_ERRORS = 10
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")


adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(maxsize=256)(TypeAdapter)


def _overrides(kind: Any, method: str) -> bool:
    """Whether a model has its own ``model_validate``, say. OpenEnv calls those, so they count."""
    bases = getattr(kind, "__mro__", ())
    return BaseModel in bases and any(
        method in vars(one) for one in bases[: bases.index(BaseModel)]
    )


overrides: Callable[[Any, str], bool] = functools.lru_cache(maxsize=1024)(_overrides)


@functools.lru_cache(maxsize=256)
def _validator_for(kind: Any) -> Callable[[Any], Any]:
    if overrides(kind, "model_validate"):
        own: Callable[[Any], Any] = kind.model_validate
        return own
    return functools.partial(adapter_for(kind).validator.validate_python, by_name=True)


@functools.lru_cache(maxsize=256)
def _derived_schema(kind: Any) -> dict[str, Any]:
    """Deriving it takes as long as many steps, and MCP checks each call against it."""
    return adapter_for(kind).json_schema()


def schema_of(kind: Any) -> dict[str, Any]:
    """Return the JSON Schema of a model, which is the caller's to change."""
    own = overrides(kind, "model_json_schema")
    return dict(kind.model_json_schema()) if own else copy.deepcopy(_derived_schema(kind))


def validate(kind: Any, value: Any) -> Any:
    """Build a ``kind`` from ``value``, whose keys may be field names or their aliases."""
    return _validator_for(kind)(value)


def read_reply(kind: Any, fields: Any, subject: str) -> Any:
    """Validate what a server sent. A field that only a newer server knows is left out."""
    try:
        return validate(kind, fields)
    except ValidationError as error:
        failure = error
    if all(item["type"] in _UNKNOWN_FIELD for item in failure.errors()):
        return adapter_for(kind).validator.validate_python(fields, by_name=True, extra="ignore")
    raise OpenEnvError(
        f"The server's reply does not fit {getattr(kind, '__name__', kind)}. Is this the right "
        f"client for it? {refusal(subject, failure)}",
        code="INVALID_REPLY",
    )


def _brief(value: Any) -> Any:
    """Echo a short, simple input as it is, and describe any other."""
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 64 else "a very large integer"
    if isinstance(value, str) and len(value) <= 200:
        return value
    try:
        return reprlib.repr(value)
    except ValueError:
        return type(value).__name__


def refusal(subject: str, error: ValidationError, field: str | None = None) -> InvalidRequest:
    """Turn Pydantic's error into one line that names each field, with the items attached."""
    items, problems = [], []
    for item in error.errors(include_context=False)[:_LISTED_ERRORS]:
        path = [_brief(part) for part in ((field,) if field else ()) + item["loc"]]
        given = _brief(item["input"])
        items.append({**item, "loc": path, "input": given})
        problem = item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("missing", "value_error", "extra_forbidden"):
            problem += f", not {given!r}"
        problems.append(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
    return InvalidRequest(f"Invalid {subject}: {'; '.join(problems)}", details={"errors": items})
