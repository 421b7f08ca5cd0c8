"""Between models and the JSON wire's dicts, for authors' own routes."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from openenv.core.env.models import Action, Observation
from openenv.core.env.tool_models import TOOL_ACTIONS, tool_action_named_in
from openenv.core.env.validation import validate
from openenv.core.worker.session.latest import has_own_truncated

__all__ = ["deserialize_action", "deserialize_action_with_preprocessing", "serialize_observation"]


def deserialize_action(action_data: dict[str, Any], action_cls: type[Any]) -> Any:
    """Validate an action. Plain ``Action`` and each tool action stand for both tool actions."""
    takes_tools = action_cls in (Action, *TOOL_ACTIONS.values())
    return validate((takes_tools and tool_action_named_in(action_data)) or action_cls, action_data)


def deserialize_action_with_preprocessing(
    action_data: dict[str, Any], action_cls: type[Any]
) -> Any:
    """Validate an action from a form, where ``arguments``, ``tokens`` or ``action_id`` is text."""
    fields = dict(action_data)
    is_call = fields.get("type") == "call_tool"
    for name in ("arguments",) if is_call else ("tokens", "action_id"):
        if isinstance(fields.get(name), str):
            with contextlib.suppress(ValueError):  # Validation then names the field.
                fields[name] = (int if name == "action_id" else json.loads)(fields[name])
    return deserialize_action(fields, action_cls)


def serialize_observation(observation: Observation) -> dict[str, Any]:
    """Return the fields under ``observation``, with ``reward`` and ``done`` beside them."""
    fields = observation.model_dump()
    result = {"observation": fields, **{name: fields.pop(name) for name in ("reward", "done")}}
    if not has_own_truncated(type(observation)) and fields.pop("truncated"):
        result["truncated"] = True
    return result | ({"metadata": observation.metadata} if observation.metadata else {})
