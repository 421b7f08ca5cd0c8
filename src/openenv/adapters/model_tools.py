"""What a language model is offered and shown, the same in training and in evaluation."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows
from openenv.core.client_types import StepResult
from openenv.core.seats import action_schema, with_action_space
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError

EPISODE_OVER = "The episode is over."
_MAX_TEXT = 100_000


@dataclass(frozen=True)
class Tool:
    """One tool that a model may call."""

    name: str
    description: str
    #: The JSON Schema of its arguments.
    schema: dict[str, Any]
    #: Its arguments are the action itself. Otherwise it is one of a tool environment's own.
    is_step: bool = False

    def action(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the action that a call with these arguments stands for."""
        if self.is_step:
            return dict(arguments)
        return {"type": "call_tool", "tool_name": self.name, "arguments": arguments}


def introduction(client: SyncEnvClient) -> str:
    """Return what the environment says that it is."""
    with contextlib.suppress(OpenEnvError):  # OpenEnv's wire has no such call.
        metadata = flow.run(ClientFlows(client.async_client).ask("metadata"))
        return "{name}: {description}".format_map(metadata)
    return ""


def player_action(client: SyncEnvClient, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of what one player does: in a game of several, a seat's action."""
    description = client.describe()
    action = description.schemas["action"]
    by_space = with_action_space(action, description.spaces) is not action
    if options and (by_space or description.agents is not None):
        with contextlib.suppress(InvalidRequest):  # An episode's own reset reports that.
            client.reset(**options)  # A setting can change the kind of action.
            description = client.describe()
    if description.agents is not None:
        return action_schema(description.agents)
    return with_action_space(action, description.spaces)


def list_tools(client: SyncEnvClient, action: dict[str, Any]) -> list[Tool]:
    """Return one tool, ``step``, with the fields of ``action``, or a tool environment's own."""
    if action.get("title") in ("CallToolAction", "ListToolsAction"):
        listed = client.step({"type": "list_tools"}).observation["tools"]
        return [Tool(one["name"], one["description"], one["input_schema"]) for one in listed]
    return [step_tool(action)]


def step_tool(action: dict[str, Any]) -> Tool:
    """Return the tool whose arguments are the fields of the JSON Schema ``action``."""
    fields = {
        name: field
        for name, field in action.get("properties", {}).items()
        if name != "metadata" or name in action.get("required", ())
    }
    about = action.get("description") or "Take one action."
    return Tool("step", about, action | {"properties": fields}, is_step=True)


def _of_seat(view: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a model reads of its seat's view: the game's words where it has any."""
    part = view["agents"][view["seat"]]
    if part.get("text") is not None:
        seen = {"text": part["text"]}
    else:
        seen = {name: _without_mask(part.get(name)) for name in ("observation", "info")}
    legal = view.get("legal_actions")
    if legal and part.get("action_names"):
        legal = dict(zip(legal, part["action_names"], strict=False))
    choices = {"legal_actions": legal, "action_space": view.get("action_space")}
    return {"seat": view["seat"], **seen, **choices}


def _without_mask(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: one for name, one in value.items() if name != "action_mask"}


def _laid_out(fields: Mapping[str, Any]) -> str:
    """Write JSON, but text of several lines after it and as it is, since code would be escaped."""
    lines = {name: one for name, one in fields.items() if isinstance(one, str) and "\n" in one}
    rest = {name: one for name, one in fields.items() if name not in lines}
    blocks = [json.dumps(rest, ensure_ascii=False)] if rest else []
    return "\n\n".join([*blocks, *(f"{name}:\n{text}" for name, text in lines.items())])


def as_text(result: StepResult[dict[str, Any]]) -> str:
    """Show a tool's own words, or else the observation as JSON without its empty fields.

    Raises:
        ValueError: The text is too long for a model.
    """
    seated = result.observation.keys() >= {"seat", "agents", "to_act"}
    fields = _of_seat(result.observation) if seated else result.observation
    fields = {key: one for key, one in fields.items() if one not in (None, {})}
    outcome = fields.get("result")
    if "tool_name" in fields and isinstance(fields.get("error"), dict):
        text = f"Error: {fields['error']['message']}"
    elif "tool_name" in fields and isinstance(outcome, dict) and "content" in outcome:
        text = "\n".join(block.get("text") or f"[{block['type']}]" for block in outcome["content"])
    elif fields.keys() - {"seat", "metadata"} == {"text"} and isinstance(fields["text"], str):
        text = fields["text"]
    else:
        text = _laid_out(fields)
    if len(text) > _MAX_TEXT:
        raise ValueError(
            f"An observation is {len(text):,} characters as text, past the limit of "
            f"{_MAX_TEXT:,}. Pass text= to environment_factory, to say what the model sees, or "
            "--images to openenv eval."
        )
    return f"{text}\n{EPISODE_OVER}" if result.done else text
