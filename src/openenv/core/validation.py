"""Validates and dumps the models, on either side of the wire."""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from openenv.core.arrays import ArrayStash
from openenv.core.protocol.plain import from_numpy, to_plain
from openenv.errors import InvalidRequest, OpenEnvError

_LISTED_ERRORS = 10
_SIMPLE_TYPES = {"any", "none", "bool", "int", "float", "str", "bytes", "literal", "list", "dict"}
_SIMPLE_TYPES |= {"default", "nullable", "function-before", "function-after", "function-plain"}
_INNER_SCHEMAS = ("schema", "items_schema", "keys_schema", "values_schema")
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")


adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(maxsize=256)(TypeAdapter)


def validate(kind: Any, value: Any) -> Any:
    """Build a ``kind`` from ``value``, whose keys may be field names or their aliases."""
    return adapter_for(kind).validator.validate_python(value, by_name=True)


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


def _is_simple(schema: Any) -> bool:
    """Whether Pydantic would write a field of this schema out unchanged."""
    if schema.get("serialization", {"when_used": "json"}).get("when_used") != "json":
        return False
    inner = [schema[key] for key in _INNER_SCHEMAS if key in schema]
    return schema["type"] in _SIMPLE_TYPES and all(map(_is_simple, inner))


def _check_dumps_as_it_is(kind: type[Any]) -> bool:
    """Copying a simple model's fields is several times quicker than Pydantic's serializer."""
    schema: Any = adapter_for(kind).core_schema
    if schema["type"] != "model" or "serialization" in schema or schema.get("root_model"):
        return False
    config, fields = kind.model_config, schema["schema"]
    if config.get("extra") == "allow" or config.get("serialize_by_alias"):
        return False
    return (
        fields["type"] == "model-fields"
        and not fields.get("computed_fields")
        and not any(
            isinstance(one, functools.cached_property)
            for base in kind.__mro__
            for one in vars(base).values()
        )
        and all(
            _is_simple(field["schema"])
            and not (field.get("serialization_exclude") or field.get("serialization_exclude_if"))
            for field in fields["fields"].values()
        )
    )


_dumps_as_it_is: Callable[[Any], bool] = functools.lru_cache(maxsize=256)(_check_dumps_as_it_is)


def dump(model: Any, plain: bool = False) -> Any:
    """Return a model's fields, to be encoded at once. With ``plain``, in their JSON form."""
    if not plain and _dumps_as_it_is(model.__class__):
        return model.__dict__.copy()
    serializer = adapter_for(type(model)).serializer
    if not plain:
        return serializer.to_python(model, warnings=False)
    try:
        return serializer.to_python(model, mode="json", warnings=False, fallback=from_numpy)
    except UnicodeDecodeError:
        return to_plain(serializer.to_python(model, warnings=False))


def dump_keeping_pixels(model: Any) -> Any:
    """Return the JSON form, but with each field that is a uint8 array still an array.

    Turning a screen into Python integers costs many times what the step did.
    """
    stash, serializer = ArrayStash(), adapter_for(type(model)).serializer
    with contextlib.suppress(Exception):  # The usual way then reports what is wrong.
        fields = serializer.to_python(
            model, mode="json", warnings=False, fallback=from_numpy, context=stash
        )
        for name, value in fields.items():
            if type(value) is str and value in stash:
                fields[name] = stash.pop(value)
        if not stash:  # Otherwise an array is nested, or the model's own serializer reworked it.
            return fields
    return dump(model, plain=True)


def dump_action(action: Any) -> dict[str, Any]:
    """Return an action's fields, less the computed ones, which its model would refuse."""
    serializer = adapter_for(type(action)).serializer
    fields: dict[str, Any] = serializer.to_python(
        action, warnings=False, exclude_computed_fields=True
    )
    return fields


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
