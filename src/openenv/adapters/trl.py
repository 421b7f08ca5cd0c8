"""Any environment as the ``environment_factory`` of TRL's ``GRPOTrainer``. It imports no TRL."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from openenv.adapters.trl_tools import tool_method
from openenv.core.client_types import StepResult
from openenv.core.connecting import connect
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import EnvError, InvalidRequest, OpenEnvError

__all__ = ["Rollout", "environment_factory"]

_Result = StepResult[dict[str, Any]]
_MAX_TEXT = 100_000
_OWN_NAMES = ("reset", "get_reward", "close", "client", "result", "reward")


def _as_text(result: _Result) -> str:
    """Show a tool's own words, or else the observation as JSON without its empty fields."""
    fields = {key: one for key, one in result.observation.items() if one not in (None, {})}
    outcome = fields.get("result")
    if "tool_name" in fields and isinstance(fields.get("error"), dict):
        text = f"Error: {fields['error']['message']}"
    elif "tool_name" in fields and isinstance(outcome, dict) and "content" in outcome:
        text = "\n".join(block.get("text") or f"[{block['type']}]" for block in outcome["content"])
    else:
        text = json.dumps(fields, ensure_ascii=False) if fields else ""
    if len(text) > _MAX_TEXT:
        raise ValueError(
            f"An observation is {len(text):,} characters as text, past the limit of "
            f"{_MAX_TEXT:,}. Pass text= to environment_factory, to say what the model sees."
        )
    return f"{text}\nThe episode is over." if result.done else text


@dataclass
class _Source:
    """What the rollouts of one factory share."""

    #: It holds no session, only the server.
    root: SyncEnvClient
    text: Callable[[_Result], str]
    settings: dict[str, Any]
    known_options: set[str]
    #: Whether `reset` takes options beyond the known ones. None until a row has some.
    takes_any: bool | None = None
    clients: list[SyncEnvClient] = field(default_factory=list)


class Rollout:
    """One session, as TRL drives it. TRL offers the model each public method but these two."""

    _source: ClassVar[_Source]

    def __init__(self) -> None:
        self.client: SyncEnvClient = self._source.root.new_session()
        self._source.clients.append(self.client)
        #: The latest result, and the sum of this episode's rewards, for a reward function.
        self.result: _Result | None = None
        self.reward = 0.0
        self._failure: Exception | None = None

    def reset(self, **row: Any) -> str:
        """Start an episode with those of the row's columns that are reset options."""
        prompt = row.pop("prompt", None)
        self.result, self.reward, self._failure = None, 0.0, None
        self.result = self._start(row)
        text = self._source.text(self.result)
        # TRL appends this to the prompt's last message, with nothing between them.
        return f"\n\n{text}" if text and prompt and _has_content(prompt) else text

    def get_reward(self) -> float:
        """Return the sum of the steps' rewards, or raise what cut the episode short."""
        if self._failure is not None:
            raise self._failure
        return self.reward

    @classmethod
    def close(cls) -> None:
        """End every rollout's session, and a server started for them. Exiting does so too."""
        while cls._source.clients:
            cls._source.clients.pop().close()
        cls._source.root.close()

    def _start(self, row: dict[str, Any]) -> _Result:
        source = self._source
        known = {name: value for name, value in row.items() if name in source.known_options}
        if source.takes_any is False or len(known) == len(row):
            return self.client.reset(**(source.settings | known))
        try:
            result = self.client.reset(**(source.settings | row))
        except InvalidRequest as error:
            if source.takes_any or not _is_unknown_option(error):
                raise
            source.takes_any = False
            return self._start(row)
        source.takes_any = True
        return result

    def _act(self, action: dict[str, Any]) -> str:
        if self.result is not None and self.result.done:
            return "The episode is over."
        # TRL shows the model whatever a tool raises, and goes on. That suits the model's own
        # mistakes. After any other failure the reward would be wrong, so get_reward raises it.
        try:
            self.result = self.client.step(action)
        except OpenEnvError as error:
            if not isinstance(error, InvalidRequest | EnvError):
                self._failure = self._failure or error
            raise
        self.reward += self.result.reward or 0.0
        try:
            return self._source.text(self.result)
        except Exception as error:
            self._failure = self._failure or error
            raise


def _is_unknown_option(error: InvalidRequest) -> bool:
    # A server of release 0.1.0 sends no details, and only its wording, which is fixed, tells.
    return "unknown_option" in error.details or str(error).startswith("Unknown reset option")


def _has_content(prompt: Any) -> bool:
    return bool(prompt[-1].get("content") if isinstance(prompt, list) else prompt)


def _call_tool(name: str, rollout: Rollout, arguments: dict[str, Any]) -> str:
    return rollout._act({"type": "call_tool", "tool_name": name, "arguments": arguments})


def _tool_methods(client: SyncEnvClient, action: dict[str, Any]) -> dict[str, Any]:
    if action.get("title") not in ("CallToolAction", "ListToolsAction"):
        about = action.get("description") or "Take one action."
        return {"step": tool_method("step", about, action, Rollout._act, hidden=("metadata",))}
    methods = {}
    for tool in client.step({"type": "list_tools"}).observation["tools"]:
        name = tool["name"]
        if name in _OWN_NAMES or name.startswith("_"):
            raise InvalidRequest(f"TRL cannot be given a tool named {name!r}. Rename it.")
        call = functools.partial(_call_tool, name)
        methods[name] = tool_method(name, tool["description"], tool["input_schema"], call)
    return methods


def environment_factory(
    target: str | os.PathLike[str],
    *,
    text: Callable[[StepResult[dict[str, Any]]], str] = _as_text,
    token: str | None = None,
    env_vars: dict[str, str] | None = None,
    **settings: Any,
) -> type[Rollout]:
    """Return a class to pass as ``environment_factory``. Each instance has a session of its own.

    The model gets one tool, ``step``, with the action's fields, or else a tool environment's own
    tools.

    Args:
        target: As for ``openenv.make``.
        text: Turns each result into what the model reads.
        token: The server's bearer token.
        env_vars: Variables for a server that is started.
        **settings: Options for every reset.

    Raises:
        InvalidRequest: A tool has a name that a rollout needs for itself.
    """
    root = connect(target, env_vars=env_vars, token=token, arrays=False).sync()
    try:
        description = root.describe()
        methods = _tool_methods(root, description.schemas["action"])
        root.disconnect()
    except BaseException:
        root.close()
        raise
    source = _Source(root, text, settings, {*description.settings, *description.episode_options})
    return type(description.name or "environment", (Rollout,), {"_source": source, **methods})
