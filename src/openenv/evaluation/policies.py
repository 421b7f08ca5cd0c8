"""Loading and asking a policy, and the default one, which picks legal actions at random."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import random
import string
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import BaseModel

from openenv.core._util.json_schema import resolve_ref
from openenv.core.client_types import Fields as Fields
from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.core.env.spaces import Spaces
from openenv.core.loading.targets import import_object
from openenv.core.seats import Result, by_agent
from openenv.errors import InvalidRequest, OpenEnvError

Schema = Mapping[str, Any]


#: Takes an observation. Returns an action model, a dict of its fields, or one legal action.
Policy = Callable[[Fields], Any]


class Player:
    """Chooses the actions of one episode."""

    #: The episode's end, if the player stops before it.
    end: str | None = None

    async def act(self, result: Result) -> Any:
        """Return the next action, or None to stop. ``InvalidRequest`` counts as a refusal."""
        raise NotImplementedError

    async def see(self, result: Result) -> None:
        """Learn what the last action led to."""

    def hear_refusal(self, error: InvalidRequest) -> None:
        """Learn that the last action was refused. Raising ends the episode with that error."""
        raise error


def load_policy(reference: str) -> Policy:
    """Import a policy.

    Args:
        reference: ``module:function``.

    Raises:
        InvalidRequest: It names nothing that can be called.
    """
    policy: Policy = import_object(reference)
    if not callable(policy):
        raise InvalidRequest(f"The policy {reference} is not a function.")
    return policy


def choose_action(
    policy: Policy, result: StepResult[dict[str, Any]], description: ServedDescription
) -> Any:
    """Ask ``policy``, and return its answer in a form that ``step`` takes."""
    observation = Fields.of(result)
    try:
        action = policy(observation)
    except OpenEnvError:
        raise
    except Exception as error:
        raise OpenEnvError(f"The policy raised {type(error).__name__}: {error}") from error
    if description.agents is not None:
        return by_agent(action, observation.get("seat", ""))
    if isinstance(action, Mapping | BaseModel) or dataclasses.is_dataclass(action):
        return action
    required = description.schemas.get("action", {}).get("required", [])
    if description.legal_actions is not None:
        return {description.legal_actions.action_field: action}
    if len(required) == 1:
        return {required[0]: action}
    raise InvalidRequest(
        f"The policy must return an action or a dict of its fields, not {action!r}."
    )


def policy_generator(seed: int | None) -> random.Random:
    """With an episode's bare seed, a policy would draw the very numbers that its game does."""
    return random.Random(None if seed is None else f"policy {seed}")


def random_policy(description: ServedDescription, rng: random.Random) -> Policy:
    """Draw from the declared legal actions, or else the action space, or else the schema."""
    if description.agents is not None:
        generator = np.random.default_rng(rng.getrandbits(64))
        return functools.partial(description.agents.sample, rng=generator)
    schema, legal = description.schemas.get("action", {}), description.legal_actions
    if legal is None and description.spaces is not None:
        return _space_policy(description.spaces, np.random.default_rng(rng.getrandbits(64)))
    definitions = schema.get("$defs", {})

    def act(observation: Fields) -> dict[str, Any]:
        action = _draw_fields(schema, definitions, rng, skip=legal.action_field if legal else None)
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


class _Endless(InvalidRequest):
    """A definition was reached from within itself. What holds it may be able to do without."""


def _draw_fields(
    schema: Schema, definitions: Schema, rng: random.Random, skip: str | None = None
) -> dict[str, Any]:
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if required or skip is not None:
        names = [name for name in required if name != skip]
        return {name: _draw(properties.get(name, {}), definitions, rng) for name in names}
    fields = {}
    for name, field in properties.items():
        if name != "metadata":
            with contextlib.suppress(_Endless):
                fields[name] = _draw(field, definitions, rng)
    return fields


def _draw_one_of(options: Sequence[Schema], definitions: Schema, rng: random.Random) -> Any:
    chosen = rng.choice(options)
    try:
        return _draw(chosen, definitions, rng)
    except _Endless:
        if others := [option for option in options if option is not chosen]:
            return _draw_one_of(others, definitions, rng)
        raise


def _draw_list(schema: Schema, definitions: Schema, rng: random.Random) -> list[Any]:
    count = schema.get("minItems", min(1, schema.get("maxItems", 1)))
    items = schema.get("prefixItems") or [schema.get("items", {})] * count
    try:
        return [_draw(item, definitions, rng) for item in items]
    except _Endless:
        if schema.get("minItems"):
            raise
        return []


def _bounds(schema: Schema, span: float) -> tuple[float, float]:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if low is None:
        low = 0 if high is None or high > 0 else high - span
    return low, low + span if high is None else high


def _draw_multiple(schema: Schema, rng: random.Random) -> int | float:
    # As text, 0.1 is a tenth. As a float it is a little more, and 0.3 would not be a multiple.
    step, whole = Fraction(str(schema.get("multipleOf", 1))), schema["type"] == "integer"
    if whole:
        step = Fraction(step.numerator)
    low, high = (Fraction(str(bound)) / step for bound in _bounds(schema, math.ceil(9 * step)))
    first = math.floor(low) + 1 if "exclusiveMinimum" in schema else math.ceil(low)
    last = math.ceil(high) - 1 if "exclusiveMaximum" in schema else math.floor(high)
    if first > last:
        raise InvalidRequest(
            f"No random action can be drawn, as no number fits {dict(schema)}. Give a policy."
        )
    drawn = rng.randint(first, last) * step
    return int(drawn) if whole else float(drawn)


def _draw(schema: Schema, definitions: Schema, rng: random.Random) -> Any:
    if "$ref" in schema:
        name, target, remaining = resolve_ref(schema, definitions)
        if target is None:
            raise _Endless(
                f"No random action can be drawn, as {name} always contains itself or is not "
                "defined in the action's schema. Give a policy."
            )
        return _draw(target, remaining, rng)
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum") or schema.get("examples"):
        return rng.choice(choices)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _draw_one_of(options, definitions, rng)
    match schema.get("type"):
        case "boolean":
            return rng.random() < 0.5
        case "integer":
            return _draw_multiple(schema, rng)
        case "number" if "multipleOf" in schema:
            return _draw_multiple(schema, rng)
        case "number":
            return rng.uniform(*_bounds(schema, 1))
        case "string":
            length = min(schema.get("maxLength", 2**31), max(schema.get("minLength", 0), 8))
            return "".join(rng.choices(string.ascii_lowercase, k=length))
        case "array":
            return _draw_list(schema, definitions, rng)
        case "object":
            return _draw_fields(schema, definitions, rng)
        case "null":
            return None
    return 0
