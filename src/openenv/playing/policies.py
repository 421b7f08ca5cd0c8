"""The default policy, which picks legal actions at random."""

from __future__ import annotations

import math
import random
import string
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from openenv.core.description import ServedDescription
from openenv.core.spaces import Spaces
from openenv.errors import InvalidRequest


class Fields(dict[str, Any]):
    """An observation as a policy sees it: its fields are keys and attributes both."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The observation has no field {name!r}") from None


#: Takes an observation. Returns an action model, a dict of its fields, or one legal action.
Policy = Callable[[Fields], Any]


def random_policy(description: ServedDescription, rng: random.Random) -> Policy:
    """Draw from the declared legal actions, or else the action space, or else the schema."""
    schema, legal = description.schemas.get("action", {}), description.legal_actions
    if legal is None and description.spaces is not None:
        return _space_policy(description.spaces, np.random.default_rng(rng.getrandbits(64)))

    def act(observation: Fields) -> dict[str, Any]:
        action = _draw_fields(schema, schema, rng, skip=legal.action_field if legal else None)
        if legal is not None:
            choices = observation.get(legal.observation_field)
            if choices is None or not len(choices):
                raise InvalidRequest(
                    f"The episode is not done, but its {legal.observation_field} offers no action."
                )
            action[legal.action_field] = choices[rng.randrange(len(choices))]
        return action

    return act


def _space_policy(spaces: Spaces, rng: np.random.Generator) -> Policy:
    def act(observation: Fields) -> dict[str, Any]:
        mask = observation.get(spaces.action_mask_field or "")
        if mask is None:
            return spaces.action_fields(spaces.action.sample(rng))
        if not np.any(mask):
            raise InvalidRequest(
                f"The episode is not done, but its {spaces.action_mask_field} offers no action."
            )
        first = getattr(spaces.action, "start", 0)
        return spaces.action_fields(first + rng.choice(np.flatnonzero(mask)))

    return act


def _draw_fields(
    schema: Mapping[str, Any], root: Mapping[str, Any], rng: random.Random, skip: str | None = None
) -> dict[str, Any]:
    properties = schema.get("properties", {})
    names = schema.get("required") or [name for name in properties if name != "metadata"]
    if skip is not None:
        names = [name for name in schema.get("required", ()) if name != skip]
    return {name: _draw(properties.get(name, {}), root, rng) for name in names}


def _bounds(schema: Mapping[str, Any], span: float) -> tuple[float, float]:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if low is None:
        low = 0 if high is None or high > 0 else high - span
    return low, low + span if high is None else high


def _draw(schema: Mapping[str, Any], root: Mapping[str, Any], rng: random.Random) -> Any:
    if "$ref" in schema:
        return _draw(root["$defs"][schema["$ref"].rpartition("/")[2]], root, rng)
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum") or schema.get("examples"):
        return rng.choice(choices)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _draw(rng.choice(options), root, rng)
    match schema.get("type"):
        case "boolean":
            return rng.random() < 0.5
        case "integer":
            low, high = _bounds(schema, 9)
            low, high = low + ("exclusiveMinimum" in schema), high - ("exclusiveMaximum" in schema)
            return rng.randint(math.ceil(low), math.floor(high))
        case "number":
            return rng.uniform(*_bounds(schema, 1))
        case "string":
            length = min(schema.get("maxLength", 2**31), max(schema.get("minLength", 0), 8))
            return "".join(rng.choices(string.ascii_lowercase, k=length))
        case "array":
            items = schema.get("prefixItems") or [schema.get("items", {})] * schema.get(
                "minItems", 1
            )
            return [_draw(item, root, rng) for item in items]
        case "object":
            return _draw_fields(schema, root, rng)
        case "null":
            return None
    return 0
