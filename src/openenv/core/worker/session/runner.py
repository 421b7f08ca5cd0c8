"""Calls one environment on behalf of requests, and validates what goes in and out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pydantic import ValidationError

from openenv.core._util.awaiting import Awaiter
from openenv.core.env.bridge import Bridge
from openenv.core.env.definition import EnvDefinition
from openenv.core.env.description import Description, ServedDescription
from openenv.core.env.environment import Environment, preferred_method
from openenv.core.env.models import Action, Observation, Settings
from openenv.core.env.tool_models import (
    TOOL_ACTIONS,
    CallToolObservation,
    ListToolsObservation,
    tool_action_named_in,
)
from openenv.core.env.tools import HasTools, SessionTools
from openenv.core.env.validation import refusal, validate
from openenv.core.protocol.dumping import dump, takes_anything
from openenv.core.protocol.messages import MIB, Reply, Request
from openenv.core.protocol.values import conversions
from openenv.core.worker.session.attributes import access_attribute
from openenv.core.worker.session.exports import Exports
from openenv.core.worker.session.latest import LatestResult, result_of
from openenv.core.worker.session.mcp import McpSession, takes_a_step
from openenv.core.worker.session.mcp_rules import McpRules
from openenv.core.worker.session.options import ResetOptions
from openenv.core.worker.session.tasks import ask_about_tasks
from openenv.errors import EnvError, InvalidRequest, Unsupported

Operation = Callable[[Request], Reply]
#: What an environment may raise and live. Only ``SystemExit`` and the like end its session.
ENVIRONMENT_ERRORS = (
    Exception,
    asyncio.CancelledError,
    GeneratorExit,
    KeyboardInterrupt,
    BaseExceptionGroup,
)


class Runner:
    """Builds the environment, and offers its methods as ``operations``, each by its wire name."""

    def __init__(
        self,
        definition: EnvDefinition,
        defaults: Mapping[str, Any],
        exposed: Collection[str] = (),
        max_message_bytes: int = 100 * MIB,
        mcp_rules: McpRules | None = None,
    ) -> None:
        self.awaiter = Awaiter()
        self._definition = definition
        self._defaults, self._exposed = defaults, exposed
        self._mcp_rules = mcp_rules or McpRules()
        self._env: Any = None
        self.max_message_bytes = max_message_bytes
        self.latest = LatestResult()
        self.operations: dict[str, Operation] = {
            "reset": self._reset,
            "step": self.step,
            "state": self._state,
            "describe": self._describe,
            "render": self._render,
            "metadata": self._metadata,
            "mcp": lambda request: Reply(data=self._mcp.answer(request.data)),
            "tasks": self._tasks,
            "attribute": self._attribute,
            "checkpoint": self._checkpoint,
            "restore": self._restore,
        }

    @property
    def env(self) -> Any:
        return self._env

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that have been chosen."""
        return self._options.chosen

    def build(self) -> None:
        """Call the factory, unless that has already succeeded."""
        if self._env is not None:
            return
        try:
            env = self.awaiter.finish(self._definition.factory())
            self._reset_env = preferred_method(env, "reset")
            self._step_env = preferred_method(env, "step")
            tools = None
            if isinstance(env, HasTools):
                tools = SessionTools(env, self.awaiter, self._definition.production)
            self._mcp = McpSession(self, tools, self._definition, self._mcp_rules)
            settings_cls: type[Settings] | None
            if isinstance(env, Bridge):
                settings_cls = env.prepare(self._defaults, self._exposed)
            else:
                settings_cls = self._description_of(env).settings
            self._options = ResetOptions(self._reset_env, settings_cls, self._defaults)
            self.exports = Exports(
                env,
                self.awaiter.finish,
                self._options,
                self.latest,
                self._definition.name,
                self._exposed,
            )
        except ENVIRONMENT_ERRORS as error:
            kind = type(error).__name__
            raise EnvError(
                f"The environment could not be built: {kind}: {error}",
                code="FACTORY_ERROR",
                details={"error_type": kind, "factory_name": self._definition.name},
            ) from error
        self._env = env

    def sibling(self) -> Runner:
        """Return a runner for another environment of the same kind, on the same event loop."""
        runner = Runner(
            self._definition, self._defaults, self._exposed, self.max_message_bytes, self._mcp_rules
        )
        runner.awaiter = self.awaiter
        return runner

    def discard(self) -> None:
        """Close the environment, and raise what that raises. ``build`` then makes another."""
        try:
            self.call_hook("close")
        finally:
            self._env = None
            self.latest.set(None)

    def description(self) -> Description:
        """Return what the environment, which is built, says about itself."""
        return self._description_of(self._env)

    def has_episode_defaults(self) -> bool:
        """Whether the server gives each reset an option that may be no setting."""
        return bool(self._defaults.keys() - self._options.chosen.keys())

    def is_untyped(self, op: str, name: str) -> bool:
        """Return whether a reset's option or a step's field has no type that could rebuild it."""
        if op == "reset":
            return self._options.is_untyped(name)
        field = getattr(self._definition.action_cls, "model_fields", {}).get(name)
        return field is not None and takes_anything(field.annotation)

    def call_hook(self, name: str) -> Any:
        """Call an optional method. A factory's product need not subclass ``Environment``."""
        hook = getattr(self._env, name, None)
        return self.awaiter.finish(hook()) if hook else None

    @staticmethod
    def steps_by_tool(request: Request) -> bool:
        """Whether a request is an MCP tool call, which is timed and counted as a step."""
        return request.op == "mcp" and takes_a_step(request.data)

    def last_result(self, request: Request) -> Reply:
        """Repeat the latest reset's or step's result, with the settings in force."""
        return Reply(data=self.latest.data(request), settings=self._options.chosen)

    def _reset(self, request: Request) -> Reply:
        options = {} if request.data is None else request.data
        if not isinstance(options, dict) or not all(isinstance(key, str) for key in options):
            raise InvalidRequest("Reset options must be an object of names and values.")
        marks = self.description().continue_options if "seed" in self._defaults else None
        if marks and marks.items() <= options.items():
            options = {"seed": None} | options  # The server's seed would start a new game.
        plan = self._options.plan(options, request.settings)
        observation = self.awaiter.finish(self._reset_env(**plan.arguments))
        self._options.keep(plan.chosen)
        expected = self._definition.reset_observation_cls or self._definition.observation_cls
        self.latest.set(self._observed(observation, expected, "reset"))
        reply = self.last_result(request)
        own = self._env.reset_warnings() if isinstance(self._env, Bridge) else []
        reply.warnings = [*plan.warnings, *own] or None
        return reply

    def step(self, request: Request) -> Reply:
        """Validate an action, and step the environment, which must have been built."""
        try:
            action = validate(self._definition.action_cls, request.data)
        except ValidationError as error:
            action = self._tool_action(request.data, error)
        observation = self._step_env(action)
        if type(observation) is not self._definition.observation_cls:
            observation = self.awaiter.finish(observation)
            observation = self._observed(observation, self._definition.observation_cls, "step")
        self.latest.set(observation)
        return Reply(data=result_of(observation, request))

    def _checkpoint(self, request: Request) -> Reply:
        return Reply(data=self.exports.checkpoint(request.plain, self.max_message_bytes))

    def _restore(self, request: Request) -> Reply:
        warnings = self.exports.restore(request.data, self.max_message_bytes)
        reply = self.last_result(request)
        reply.warnings = warnings or None
        return reply

    def _tool_action(self, fields: Any, error: ValidationError) -> Any:
        """A tool environment takes both tool actions, whichever action it declares."""
        kind, declared = tool_action_named_in(fields), self._definition.action_cls
        # An author's subclass of that very action has had its say.
        if (
            kind is not None
            and not issubclass(declared, kind)
            and (isinstance(self._env, HasTools) or declared in (Action, *TOOL_ACTIONS.values()))
        ):
            try:
                return validate(kind, fields)
            except ValidationError as second:
                error = second
        raise refusal("action", error) from None

    def _state(self, request: Request) -> Reply:
        state = self._env.state
        state = self.awaiter.finish(state() if callable(state) else state)
        state = self._checked(state, self._definition.state_cls, "state")
        return Reply(data=dump(state, request.plain))

    def _describe(self, request: Request) -> Reply:
        facts = dict(self._description_of(self._env))
        settings_cls = facts.pop("settings")
        current = self._options.current_settings()
        settings = dump(current, plain=True)
        if request.exact and request.data == {"exact_settings": True}:
            exact = dump(current).items()
            settings |= {name: one for name, one in exact if not any(conversions(one, name))}
        served = ServedDescription(
            **facts,
            name=self._definition.name,
            settings_schema=settings_cls and settings_cls.model_json_schema(),
            settings=settings,
            episode_options=self._options.episode_schemas(),
            schemas=self._definition.schemas(),
            export=self.exports.kind,
            steps_into=hasattr(self.env, "step_into")
            and not (isinstance(self.env, Bridge) or facts.get("agents")),
        )
        return Reply(data=dump(served, request.plain))

    def _render(self, request: Request) -> Reply:
        picture = self.call_hook("render")
        if picture is None:
            raise Unsupported("This environment draws no picture: it has no render method.")
        return Reply(data=picture)

    def _metadata(self, request: Request) -> Reply:
        metadata = self.call_hook("get_metadata") or Environment.get_metadata(self._env)
        return Reply(data=dump(metadata, plain=True))

    def _attribute(self, request: Request) -> Reply:
        return Reply(data=access_attribute(self._env, self._options, self._exposed, request.data))

    def _tasks(self, request: Request) -> Reply:
        return Reply(data=ask_about_tasks(self._env, self.awaiter, request.data))

    def _observed(self, value: Any, expected: type[Any], method: str) -> Any:
        """Like ``_checked``, but let through the observations that OpenEnv's authors return.

        Those are a base of the declared model, a tool's, and any at all from a tool environment.
        """
        if isinstance(value, Observation) and (
            issubclass(expected, type(value))
            or isinstance(value, ListToolsObservation | CallToolObservation)
            or isinstance(self._env, HasTools)
            or self._definition.action_cls in TOOL_ACTIONS.values()
        ):
            return value
        return self._checked(value, expected, method)

    @staticmethod
    def _description_of(env: Any) -> Description:
        # An environment written for OpenEnv may have a `describe` that means something else.
        describe = getattr(env, "describe", None)
        takes_nothing = getattr(getattr(describe, "__code__", None), "co_argcount", 1) == 1
        described = describe() if callable(describe) and takes_nothing else None
        return described if isinstance(described, Description) else Description()

    @staticmethod
    def _checked(value: Any, expected: type[Any], method: str) -> Any:
        """Return ``value`` as an ``expected``, or say how the environment broke its models."""
        if isinstance(value, expected):
            return value
        try:
            return validate(expected, value if isinstance(value, dict) else dump(value))
        except Exception as error:
            why = f" {refusal('fields', error)}" if isinstance(error, ValidationError) else ""
            raise TypeError(
                f"{method} returned {type(value).__name__}, not {expected.__name__}.{why}"
            ) from None
