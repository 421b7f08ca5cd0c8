"""Turns models into the fields that travel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from openenv.core.env.arrays import ArrayStash
from openenv.core.env.validation import adapter_for
from openenv.core.protocol.plain import from_numpy, to_plain

_SIMPLE_TYPES = {"any", "none", "bool", "int", "float", "str", "bytes", "literal", "list", "dict"}
_SIMPLE_TYPES |= {"default", "nullable", "function-before", "function-after", "function-plain"}
_INNER_SCHEMAS = ("schema", "items_schema", "keys_schema", "values_schema")


def _is_simple(schema: Any) -> bool:
    """Whether Pydantic would write a field of this schema out unchanged."""
    if schema.get("serialization", {"when_used": "json"}).get("when_used") != "json":
        return False
    inner = [schema[key] for key in _INNER_SCHEMAS if key in schema]
    return schema["type"] in _SIMPLE_TYPES and all(map(_is_simple, inner))


def _simple_fields(kind: type[Any]) -> dict[str, Any] | None:
    """Return the fields' schemas, if an instance's ``__dict__`` is what Pydantic would write."""
    schema: Any = adapter_for(kind).core_schema
    if schema["type"] != "model" or "serialization" in schema or schema.get("root_model"):
        return None
    config, inner = kind.model_config, schema["schema"]
    if config.get("extra") == "allow" or config.get("serialize_by_alias"):
        return None
    if inner["type"] != "model-fields" or inner.get("computed_fields"):
        return None
    members = (one for base in kind.__mro__ for one in vars(base).values())
    if any(isinstance(one, functools.cached_property) for one in members):
        return None
    fields: dict[str, Any] = inner["fields"]
    for field in fields.values():
        if field.get("serialization_exclude") or not _is_simple(field["schema"]):
            return None
    return fields


def _make_dumper(kind: type[Any]) -> Callable[[Any], Any]:
    """Copying a simple model's fields is several times quicker than Pydantic's serializer."""
    schemas = _simple_fields(kind)
    if schemas is None:
        return functools.partial(adapter_for(kind).serializer.to_python, warnings=False)
    conditions = [
        (name, excluded)
        for name, schema in schemas.items()
        if (excluded := schema.get("serialization_exclude_if"))
    ]

    def copy_fields(model: Any) -> Any:
        fields = model.__dict__.copy()
        for name, excluded in conditions:
            if name in fields and excluded(fields[name]):
                del fields[name]
        return fields

    return copy_fields


_dumper_for: Callable[[Any], Callable[[Any], Any]] = functools.lru_cache(256)(_make_dumper)


def dump(model: Any, plain: bool = False) -> Any:
    """Return a model's fields, to be encoded at once. With ``plain``, in their JSON form."""
    if not plain:
        return _dumper_for(model.__class__)(model)
    serializer = adapter_for(type(model)).serializer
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
