"""Works out the arguments of ``reset`` from a request and the session's settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError

from openenv._hints import unknown_name
from openenv.core.env.models import Settings
from openenv.core.env.validation import refusal
from openenv.core.protocol.dumping import takes_anything
from openenv.errors import InvalidRequest

_STANDARD_OPTIONS: dict[str, TypeAdapter[Any]] = {
    "seed": TypeAdapter(Annotated[int, Field(ge=0)] | None),
    "episode_id": TypeAdapter(Annotated[str, Field(max_length=255)] | None),
}
_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


@dataclass(frozen=True)
class ResetPlan:
    """The arguments of one ``reset``, and the settings to keep if it succeeds."""

    arguments: dict[str, Any]
    #: The settings that someone chose, to keep once the reset has succeeded.
    chosen: dict[str, Any]
    warnings: list[str]


def _checker(parameter: inspect.Parameter, reset: Callable[..., Any]) -> TypeAdapter[Any]:
    """Check an option by its annotation, where that can be resolved and Pydantic knows it."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return _ANYTHING
    try:
        if isinstance(annotation, str):
            annotation = eval(annotation, getattr(inspect.unwrap(reset), "__globals__", {}))
        return TypeAdapter(annotation | None if parameter.default is None else annotation)
    except (NameError, AttributeError, TypeError, PydanticUserError):
        return _ANYTHING


class ResetOptions:
    """The options that one environment's ``reset`` takes, and this session's choices."""

    def __init__(
        self,
        reset: Callable[..., Any],
        settings_cls: type[Settings] | None,
        defaults: Mapping[str, Any],
    ) -> None:
        parameters = inspect.signature(reset).parameters.values()
        self._reset = reset
        self._named = {
            p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._checkers = dict(_STANDARD_OPTIONS)
        self._declares_settings = settings_cls is not None
        self._settings_cls = settings_cls or Settings
        self._defaults = defaults
        self._chosen: dict[str, Any] | None = None

    @property
    def chosen(self) -> dict[str, Any]:
        if self._chosen is None:
            return self._settings_cls.merge({}, self._split(self._defaults)[0])
        return self._chosen

    def plan(self, options: Mapping[str, Any], earlier: Mapping[str, Any] | None) -> ResetPlan:
        """Check a reset's options, and change nothing. ``earlier`` is from a lost session."""
        settings, episode = self._split(options)
        episode = self._split(self._defaults)[1] | episode
        arguments, warnings = {}, []
        for name, value in episode.items():
            try:
                value = self._checker(name).validate_python(value)
            except ValidationError as error:
                raise refusal("reset option", error, name) from None
            if name in self._named or self._takes_any:
                arguments[name] = value
            elif value is not None:
                warnings.append(f"This environment's reset takes no {name}, so it was ignored.")
        try:
            chosen = self._settings_cls.merge(self.chosen if earlier is None else earlier, settings)
        except ValueError as error:
            raise InvalidRequest(f"Invalid setting: {error}") from None
        arguments |= dict(self.resolve(chosen))
        first = self._chosen is None and earlier is None
        unseen = self._split(self._defaults)[0] if first else {}
        warnings += self._settings_cls.warnings_for(unseen | settings)
        for name, parameter in self._named.items():
            if name not in arguments and parameter.default is parameter.empty:
                if name not in _STANDARD_OPTIONS:
                    raise InvalidRequest(f"This environment's reset needs the option {name!r}.")
                arguments[name] = None
        return ResetPlan(arguments, chosen, warnings)

    def keep(self, chosen: dict[str, Any]) -> None:
        self._chosen = chosen

    def current_settings(self) -> Settings:
        return self.resolve(self.chosen)

    def is_untyped(self, name: str) -> bool:
        """Return whether an option reaches ``reset`` with no type that could rebuild it."""
        if field := self._settings_cls.model_fields.get(name):
            return takes_anything(field.annotation)
        checker = self._checker(name)
        return checker is _ANYTHING or checker.core_schema["type"] == "any"

    def episode_schemas(self) -> dict[str, dict[str, Any]]:
        names = [*(_STANDARD_OPTIONS if self._takes_any else ()), *self._named]
        schemas = {
            name: self._checker(name).json_schema()
            for name in names
            if name not in self._settings_cls.model_fields
        }
        # So that a tool which draws seeds can leave the server's own in force.
        if "seed" in schemas and self._defaults.get("seed") is not None:
            schemas["seed"]["default"] = self._defaults["seed"]
        return schemas

    def resolve(self, chosen: Mapping[str, Any]) -> Settings:
        try:
            return self._settings_cls.model_validate(dict(chosen))
        except ValidationError as error:
            raise refusal("setting", error) from None

    def _checker(self, name: str) -> TypeAdapter[Any]:
        if name not in self._checkers and name in self._named:
            self._checkers[name] = _checker(self._named[name], self._reset)
        return self._checkers.get(name, _ANYTHING)

    def _split(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Separate settings from one episode's options, and refuse what is neither."""
        fields: Collection[str] = self._settings_cls.model_fields
        if self._settings_cls.model_config.get("extra") == "allow":
            fields = {*fields, *options.keys() - {*self._named, *_STANDARD_OPTIONS}}
        elif self._declares_settings or not self._takes_any:
            known = {*fields, *self._named, *_STANDARD_OPTIONS}
            for name in options:
                if name not in known:
                    message = unknown_name("reset option", name, known)
                    raise InvalidRequest(message, details={"unknown_option": name})
        return (
            {name: value for name, value in options.items() if name in fields},
            {name: value for name, value in options.items() if name not in fields},
        )
