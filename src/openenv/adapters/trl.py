"""Any environment as the ``environment_factory`` of TRL's ``GRPOTrainer``. It imports no TRL."""

from __future__ import annotations

import copyreg
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from openenv.adapters.model_tools import EPISODE_OVER, Tool, as_text, list_tools
from openenv.adapters.trl_tools import tool_method
from openenv.core.client_types import StepResult
from openenv.core.connecting import connect
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, StepTimeout

__all__ = ["Rollout", "environment_factory"]

_Result = StepResult[dict[str, Any]]
_OWN_NAMES = ("reset", "get_reward", "close", "client", "result", "reward")


@dataclass(frozen=True)
class _Arguments:
    """What ``environment_factory`` was given, which is all that a pickle holds."""

    target: str | os.PathLike[str]
    text: Callable[[_Result], str]
    token: str | None
    env_vars: dict[str, str] | None
    settings: dict[str, Any]
    reward_on_timeout: float | None
    reward_on_error: float | None


class _Source:
    """What the rollouts of one factory share: a server, and what it says of its environment."""

    def __init__(self, given: _Arguments) -> None:
        self.given = given
        #: It holds no session, only the server.
        self.root = connect(
            given.target, env_vars=given.env_vars, token=given.token, arrays=False
        ).sync()
        try:
            self.description = self.root.describe()
            self.tools = list_tools(self.root, self.description.schemas["action"])
            for name in (tool.name for tool in self.tools):
                if name in _OWN_NAMES or name.startswith("_"):
                    raise InvalidRequest(f"TRL cannot be given a tool named {name!r}. Rename it.")
            self.root.disconnect()
        except BaseException:
            self.root.close()
            raise
        self.known_options = {*self.description.settings, *self.description.episode_options}
        #: Whether `reset` takes options beyond the known ones. None until a row has some.
        self.takes_any: bool | None = None
        self.clients: list[SyncEnvClient] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Source, (self.given,)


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
        #: A timeout or an environment's error has been given its reward.
        self._scored = False
        self._row_settings: set[str] = set()

    def reset(self, **row: Any) -> str:
        """Start an episode with those of the row's columns that are reset options."""
        prompt = row.pop("prompt", None)
        # `datasets` fills an empty cell with None.
        row = {name: value for name, value in row.items() if value is not None}
        self.result, self.reward, self._failure, self._scored = None, 0.0, None, False
        if self._row_settings.difference(row, self._source.given.settings):
            self.client.disconnect()  # The session would keep an earlier row's setting.
        self._row_settings = row.keys() & self._source.description.settings.keys()
        self.result = self._start(row)
        text = self._source.given.text(self.result)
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
            return self.client.reset(**(source.given.settings | known))
        try:
            result = self.client.reset(**(source.given.settings | row))
        except InvalidRequest as error:
            if source.takes_any or "unknown_option" not in error.details:
                raise
            source.takes_any = False
            return self._start(row)
        source.takes_any = True
        return result

    def _act(self, action: dict[str, Any]) -> str:
        if self._scored or (self.result is not None and self.result.done):
            return EPISODE_OVER
        # TRL shows the model whatever a tool raises, and goes on. That suits the model's own
        # mistakes. After any other failure the reward would be wrong, so get_reward raises it.
        try:
            self.result = self.client.step(action)
        except OpenEnvError as error:
            if self._failure is None and (reward := self._reward_for(error)) is not None:
                self.reward, self._scored = reward, True
                return f"Error: {error}\n{EPISODE_OVER}"
            if not isinstance(error, InvalidRequest | EnvError):
                self._failure = self._failure or error
            raise
        self.reward += self.result.reward or 0.0
        try:
            return self._source.given.text(self.result)
        except Exception as error:
            self._failure = self._failure or error
            raise

    def _reward_for(self, error: OpenEnvError) -> float | None:
        if isinstance(error, StepTimeout):
            return self._source.given.reward_on_timeout
        return self._source.given.reward_on_error if isinstance(error, EnvError) else None


def _has_content(prompt: Any) -> bool:
    return bool(prompt[-1].get("content") if isinstance(prompt, list) else prompt)


def _call_tool(tool: Tool, rollout: Rollout, arguments: dict[str, Any]) -> str:
    return rollout._act(tool.action(arguments))


class _Factory(type):
    """The type of a factory. Pickle saves a class by its name, unless its type says otherwise."""


def _factory(source: _Source) -> type[Rollout]:
    methods = {
        tool.name: tool_method(
            tool.name, tool.description, tool.schema, functools.partial(_call_tool, tool)
        )
        for tool in source.tools
    }
    name = source.description.name or "environment"
    return _Factory(name, (Rollout,), {"_source": source, **methods})  # type: ignore[return-value]


def _reduce(factory: _Factory) -> Any:
    source = vars(factory).get("_source")
    # A user's subclass has a name in its module, which makes its own factory on import.
    return factory.__qualname__ if source is None else (_factory, (source,))


copyreg.pickle(_Factory, _reduce)


def environment_factory(
    target: str | os.PathLike[str],
    *,
    text: Callable[[StepResult[dict[str, Any]]], str] = as_text,
    token: str | None = None,
    env_vars: dict[str, str] | None = None,
    reward_on_timeout: float | None = None,
    reward_on_error: float | None = None,
    **settings: Any,
) -> type[Rollout]:
    """Return a class to pass as ``environment_factory``. Each instance has a session of its own.

    The model gets one tool, ``step``, with the action's fields, or else a tool environment's own
    tools. The class can be pickled: loading it connects again, or starts another server.

    Args:
        target: As for ``openenv.make``.
        text: Turns each result into what the model reads.
        token: The server's bearer token.
        env_vars: Variables for a server that is started.
        reward_on_timeout: The reward of a rollout whose step times out. With None, ``get_reward``
            raises the error.
        reward_on_error: Ends a rollout with this reward when the environment raises an exception.
            With None, the model reads the exception and may try again.
        **settings: Options for every reset.

    Raises:
        InvalidRequest: A tool has a name that a rollout needs for itself.
    """
    given = _Arguments(target, text, token, env_vars, settings, reward_on_timeout, reward_on_error)
    return _factory(_Source(given))
