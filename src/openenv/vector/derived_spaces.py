"""Works out spaces from the models' JSON Schemas, for an environment that declares none."""

from __future__ import annotations

import math
import string
from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.core._util.json_schema import resolve_ref
from openenv.core.env import spaces
from openenv.core.env.description import ServedDescription
from openenv.core.env.models import Action, Observation
from openenv.errors import Unsupported

Schema = Mapping[str, Any]


class _Ambiguous(Exception):
    """Holds the field's path, and what its schema leaves open."""


def derive_spaces(description: ServedDescription, first: Mapping[str, Any]) -> spaces.Spaces:
    """``first`` is an observation, which shows the shape and dtype of its array fields."""
    if description.agents is not None:
        raise Unsupported(
            f"{description.name} has several agents. Use openenv.make_aec or openenv.make_parallel,"
            " or make_vec with a server of this project."
        )
    legal = description.legal_actions
    unseen = {*Observation.model_fields, *([legal.observation_field] if legal else [])}
    observed = description.schemas.get("observation", {})
    acted = description.schemas.get("action", {})
    inputs = [name for name in observed.get("properties", {}) if name not in unseen]
    # An action's optional fields keep their defaults, unless it has no others.
    outputs = acted.get("required") or [
        name for name in acted.get("properties", {}) if name not in Action.model_fields
    ]
    try:
        observation, observation_field = _model_space("observation", observed, inputs, first)
        action, action_field = _model_space("action", acted, outputs, {})
    except _Ambiguous as error:
        raise Unsupported(
            f"{description.name or 'The environment'} declares no spaces, and its {error.args[0]} "
            f"{error.args[1]}. Return Description(spaces=...) from its describe(), or pass spaces=."
        ) from None
    return spaces.Spaces(
        observation=observation,
        observation_field=observation_field,
        action=action,
        action_field=action_field,
    )


def _model_space(
    role: str, model: Schema, names: list[str], example: Mapping[str, Any]
) -> tuple[spaces.Space, str | None]:
    if not names:
        raise _Ambiguous(role, "has no fields of its own")
    parts = {
        name: _space(model["properties"][name], model, f"{role}.{name}", example.get(name))
        for name in names
    }
    return (parts[names[0]], names[0]) if len(names) == 1 else (spaces.Dict(spaces=parts), None)


def _space(schema: Schema, model: Schema, path: str, example: Any) -> spaces.Space:
    if "$ref" in schema:
        # Each definition is used up on the way down, which ends a model that contains itself.
        ref = resolve_ref(schema, model.get("$defs"))
        return _space(ref.target or {}, {"$defs": ref.remaining}, path, example)
    if "enum" in schema or "const" in schema:
        return spaces.Choice(values=schema.get("enum") or [schema["const"]])
    match schema.get("type"):
        case "boolean":
            return spaces.Choice(values=[False, True])
        case "integer" | "number":
            low, high = _bounds(schema)
            if schema["type"] == "integer" and math.isfinite(high - low):
                return spaces.Discrete(n=int(high - low) + 1, start=int(low))
            if schema["type"] == "integer" and path.startswith("action"):
                raise _Ambiguous(path, "is an integer without both bounds")
            return spaces.Box(low=low, high=high, shape=(1,), dtype=_dtype(schema), scalar=True)
        case "string" if "maxLength" in schema:
            least, most = schema.get("minLength", 0), schema["maxLength"]
            return spaces.Text(min_length=least, max_length=most, charset=string.printable)
        case "string":
            raise _Ambiguous(path, "is text with no max_length")
        case "array":
            return _array_space(schema, model, path, example)
        case "object" if schema.get("properties"):
            shown = example if isinstance(example, Mapping) else {}
            return spaces.Dict(
                spaces={
                    name: _space(part, model, f"{path}.{name}", shown.get(name))
                    for name, part in schema["properties"].items()
                }
            )
    raise _Ambiguous(path, "can hold more than one kind of value")


def _array_space(schema: Schema, model: Schema, path: str, example: Any) -> spaces.Space:
    if schema.get("format") == "ndarray":
        if not isinstance(example, np.ndarray) or example.dtype.kind == "c":
            raise _Ambiguous(path, "is an array of unknown shape")
        low: float = -math.inf
        high: float = math.inf
        if example.dtype.kind in "bu":
            low, high = 0, 1 if example.dtype.kind == "b" else np.iinfo(example.dtype).max
        return spaces.Box(low=low, high=high, shape=example.shape, dtype=example.dtype.name)
    if parts := schema.get("prefixItems"):
        shown = example if isinstance(example, list) else [None] * len(parts)
        return spaces.Tuple(
            spaces=[_space(one, model, f"{path}[{at}]", shown[at]) for at, one in enumerate(parts)]
        )
    shape = []
    while schema.get("type") == "array":
        if schema.get("minItems", 0) != schema.get("maxItems"):
            raise _Ambiguous(path, "is a list whose length can vary")
        shape.append(schema["maxItems"])
        schema = schema.get("items", {})
    if schema.get("type") == "boolean":
        return spaces.MultiBinary(n=shape[0] if len(shape) == 1 else tuple(shape))
    if schema.get("type") not in ("integer", "number") or "enum" in schema:
        raise _Ambiguous(path, "is a list of something other than numbers")
    low, high = _bounds(schema)
    if schema["type"] == "integer" and math.isfinite(high - low):
        return spaces.MultiDiscrete(nvec=np.full(shape, high - low + 1), start=low)
    return spaces.Box(low=low, high=high, shape=tuple(shape), dtype=_dtype(schema))


def _dtype(schema: Schema) -> str:
    return "int64" if schema["type"] == "integer" else "float64"


def _bounds(schema: Schema) -> tuple[float, float]:
    low = schema.get("minimum", -math.inf)
    high = schema.get("maximum", math.inf)
    whole = schema["type"] == "integer"
    if (above := schema.get("exclusiveMinimum")) is not None:
        low = math.floor(above) + 1 if whole else math.nextafter(above, math.inf)
    if (below := schema.get("exclusiveMaximum")) is not None:
        high = math.ceil(below) - 1 if whole else math.nextafter(below, -math.inf)
    return low, high
