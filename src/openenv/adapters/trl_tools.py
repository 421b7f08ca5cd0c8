"""Gives a function the signature and docstring from which Transformers derives a tool's schema."""

from __future__ import annotations

import functools
import inspect
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from openenv.core._util.json_schema import resolve_ref

_TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
_MAX_DEPTH = 8


def _resolved(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    return {**(resolve_ref(schema, root.get("$defs")).target or {}), **schema}


def _hint(schema: Any, root: Mapping[str, Any], depth: int = 0) -> Any:
    """Return the nearest type that Transformers understands. The server checks the rest."""
    schema = _resolved(schema, root) if depth < _MAX_DEPTH else {}
    choices = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    if choices and all(isinstance(one, str | int | float | None) for one in choices):
        return Literal[tuple(choices)]
    kind = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        options = [{"type": one} for one in kind]
    if options:
        hints = [_hint(one, root, depth + 1) for one in options if one != {"type": "null"}]
        return Any if Any in hints or not hints else functools.reduce(operator.or_, hints)
    if kind == "array" and "items" in schema:
        return list[_hint(schema["items"], root, depth + 1)]  # type: ignore[misc]
    return _TYPES.get(str(kind), Any)


def _one_line(text: str) -> str:
    """Keep an author's text from reading as one of the docstring's sections."""
    line = " ".join(text.split())
    return re.sub(r"(Args|Returns|Raises|\(choices):", r"\1 -", line, flags=re.IGNORECASE)


def _explained(name: str, schema: Any, root: Mapping[str, Any]) -> str:
    schema = _resolved(schema, root)
    text = schema.get("description") or schema.get("title") or name
    # A hint can say only "object", so the fields of a nested model are named here.
    for option in (schema, *schema.get("anyOf", ()), schema.get("items")):
        if fields := _resolved(option, root).get("properties"):
            text += f" (with the fields {', '.join(fields)})"
    return _one_line(text)


def _parameter_name(field: str) -> str:
    name = re.sub(r"\W|^(?=\d)|^$", "_", field, flags=re.ASCII)
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def tool_method(
    name: str,
    description: str,
    schema: Mapping[str, Any],
    call: Callable[[Any, dict[str, Any]], str],
) -> Callable[..., str]:
    """Return a method that takes the fields of ``schema``, and calls ``call(self, fields)``."""
    top = _resolved(schema, schema)
    required = top.get("required", ())
    properties = top.get("properties", {})
    fields = {_parameter_name(one): one for one in properties}

    def method(self: Any, /, **arguments: Any) -> str:
        return call(self, {fields.get(key, key): value for key, value in arguments.items()})

    hints = {key: _hint(properties[field], schema) for key, field in fields.items()}
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    lines = [_one_line(description) or name, "", "Args:"]
    for key, field in fields.items():
        default = inspect.Parameter.empty if field in required else None
        parameters.append(
            inspect.Parameter(
                key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hints[key]
            )
        )
        lines.append(f"    {key}: {_explained(field, properties[field], schema)}")
    method.__name__ = method.__qualname__ = name
    method.__doc__ = "\n".join(lines if fields else lines[:1])
    method.__annotations__ = hints
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return method
