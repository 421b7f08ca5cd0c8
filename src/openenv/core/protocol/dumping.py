"""Turns models into the fields that travel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import SchemaSerializer

from openenv.core.env.arrays import ArrayStash
from openenv.core.env.models import Observation
from openenv.core.env.validation import adapter_for, overrides
from openenv.core.protocol.plain import from_numpy, to_plain
from openenv.core.protocol.values import conversions

_SIMPLE_TYPES = {"any", "none", "bool", "int", "float", "str", "bytes", "literal", "list", "dict"}
_SIMPLE_TYPES |= {"default", "nullable", "function-before", "function-after", "function-plain"}
_INNER_SCHEMAS = ("schema", "items_schema", "keys_schema", "values_schema")


def _is_simple(schema: Any) -> bool:
    """Whether Pydantic would write a field of this schema out unchanged."""
    if schema.get("serialization", {"when_used": "json"}).get("when_used") != "json":
        return False
    inner = [schema[key] for key in _INNER_SCHEMAS if key in schema]
    return schema["type"] in _SIMPLE_TYPES and all(map(_is_simple, inner))


def _copier(schema: Any) -> Callable[[Any], dict[str, Any] | None] | None:
    """Return what copies a model's fields, if those are what Pydantic would write.

    It returns None where a field holds a subclass of the model that it declares.
    """
    if schema["type"] != "model" or "serialization" in schema or schema.get("root_model"):
        return None
    kind, inner = schema["cls"], schema["schema"]
    config = kind.model_config
    if config.get("extra") == "allow" or config.get("serialize_by_alias"):
        return None
    if inner["type"] != "model-fields" or inner.get("computed_fields"):
        return None
    members = (one for base in kind.__mro__ for one in vars(base).values())
    if any(isinstance(one, functools.cached_property) for one in members):
        return None
    conditions, by_name = [], []
    for name, field in inner["fields"].items():
        if field.get("serialization_exclude"):
            return None
        if excluded := field.get("serialization_exclude_if"):
            conditions.append((name, excluded))
        if _is_simple(own := field["schema"]):
            continue
        # Such as each agent's part of a result.
        named = own["type"] == "dict" and _is_simple(own | {"values_schema": {"type": "any"}})
        if excluded or not (named and (copy_part := _copier(own["values_schema"]))):
            return None
        by_name.append((name, own["values_schema"]["cls"], copy_part))

    def copy_fields(model: Any) -> dict[str, Any] | None:
        fields: dict[str, Any] = model.__dict__.copy()
        for name, excluded in conditions:
            if name in fields and excluded(fields[name]):
                del fields[name]
        for name, declared, copy_part in by_name:
            if type(parts := fields.get(name)) is not dict:
                return None
            fields[name] = copies = {}
            for key, part in parts.items():
                if type(part) is not declared or (copied := copy_part(part)) is None:
                    return None
                copies[key] = copied
        return fields

    return copy_fields


def _dump_by_override(model: BaseModel) -> dict[str, Any]:
    """An author's ``model_dump`` may hide a field, such as the answer, but not a step's outcome."""
    outcome = ("reward", "done") if isinstance(model, Observation) else ()
    return model.model_dump() | {name: getattr(model, name) for name in outcome}


def _make_dumper(kind: type[Any]) -> Callable[[Any], Any]:
    """Copying a simple model's fields is several times quicker than Pydantic's serializer."""
    if overrides(kind, "model_dump"):
        return _dump_by_override
    adapter = adapter_for(kind)
    serialize = functools.partial(adapter.serializer.to_python, warnings=False)
    copy_fields = _copier(adapter.core_schema)
    return (lambda model: copy_fields(model) or serialize(model)) if copy_fields else serialize


_dumper_for: Callable[[Any], Callable[[Any], Any]] = functools.lru_cache(256)(_make_dumper)


@functools.lru_cache(256)
def _json_serializer(kind: type[Any]) -> SchemaSerializer:
    """A model's own serializer turns NaN and the infinities into None in an untyped field."""
    return SchemaSerializer(adapter_for(kind).core_schema, {"ser_json_inf_nan": "constants"})


def dump(model: Any, plain: bool = False) -> Any:
    """Return a model's fields, to be encoded at once. With ``plain``, in their JSON form."""
    if not plain:
        return _dumper_for(model.__class__)(model)
    if overrides(model.__class__, "model_dump"):
        return to_plain(_dump_by_override(model))
    serializer = _json_serializer(model.__class__)
    try:
        return serializer.to_python(model, mode="json", warnings=False, fallback=from_numpy)
    except UnicodeDecodeError:
        return to_plain(serializer.to_python(model, warnings=False))


def dump_keeping_pixels(model: Any) -> Any:
    """Return the JSON form, but with each field that is a uint8 array still an array.

    Turning a screen into Python integers costs many times what the step did.
    """
    if overrides(model.__class__, "model_dump"):
        return dump(model, plain=True)
    stash, serializer = ArrayStash(), _json_serializer(model.__class__)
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


def _is_untyped(annotation: Any) -> bool:
    """Whether a field of this type leaves what arrives as it is, without building a class."""
    if annotation in (
        Any,
        object,
        dict,
        list,
        tuple,
        bytes,
        str,
        int,
        float,
        bool,
        type(None),
        ...,
    ):
        return True
    arguments = get_args(annotation)
    return bool(arguments) and all(map(_is_untyped, arguments))


def takes_anything(annotation: Any) -> bool:
    """Return whether some part of a field of this type takes any value, and rebuilds none."""
    if annotation in (Any, object, dict, list, tuple):
        return True
    return _is_untyped(annotation) and any(map(takes_anything, get_args(annotation)))


def untyped_conversions(model: Any, plain: bool = False) -> Iterator[tuple[str, str]]:
    """Yield the ``conversions`` in a model that no field's type will undo."""
    if not isinstance(model, BaseModel):
        return
    fields = type(model).model_fields
    for name, value in model:
        field = fields.get(name)
        if field is None or (not field.exclude and _is_untyped(field.annotation)):
            yield from conversions(value, name, plain)
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                inner = untyped_conversions(item, plain)
                yield from ((f"{name}.{path}", what) for path, what in inner)


def dump_action(action: Any) -> dict[str, Any]:
    """Return an action's fields, less the computed ones, which its model would refuse."""
    serializer = adapter_for(type(action)).serializer
    fields: dict[str, Any] = serializer.to_python(
        action, warnings=False, exclude_computed_fields=True
    )
    return fields
