"""How to build a Gymnasium environment, and which of its arguments a client may choose."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model

from openenv._hints import unknown_name
from openenv.bridges.arguments import OpenSettings, is_plain, is_withheld, mentions_a_path
from openenv.bridges.gym_foreign import ForeignEnv, ForeignSource
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_registry import creator_of, draws
from openenv.core.env.bridge import is_exposed
from openenv.core.env.models import Settings
from openenv.errors import InvalidRequest
from openenv.guest.adapting import adapt, parameters_of

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

Env = gymnasium.Env[Any, Any]


@dataclass(frozen=True)
class Recipe:
    """A registered environment or a function that returns one, as the server's owner gave it."""

    source: EnvSpec | Callable[..., Env]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    #: Each takes an environment and returns it wrapped. The first is the innermost.
    wrappers: Sequence[Callable[[Env], Env]] = ()

    @property
    def name(self) -> str:
        """The id. Wrapped, it is another environment, which a replay must not take for the id."""
        source = self.source.func if isinstance(self.source, functools.partial) else self.source
        name = getattr(source, "__name__", "environment") if callable(source) else source.id
        return f"Wrapped {name}" if self.wrappers else name

    @property
    def max_episode_steps(self) -> int | None:
        """The registered limit."""
        if isinstance(self.source, ForeignSource):
            return self.source.facts["max_episode_steps"]  # type: ignore[no-any-return]
        return None if callable(self.source) else self.source.max_episode_steps

    def settings_model(self) -> type[Settings]:
        """Return a model with a field for each argument whose default is plain data."""
        defaults = {p.name: p.default for p in self._parameters if p.default is not p.empty}
        fields: dict[str, Any] = {
            name: (bool if isinstance(default, bool) else Any, default)
            for name, default in (defaults | self._given).items()
            if is_plain(default) and not is_withheld(name)
        }
        limit = Field(self.max_episode_steps, ge=-1, description="Truncate here; null or -1 never")
        fields["max_episode_steps"] = (int | None, limit)
        return create_model("GymSettings", __base__=OpenSettings, **fields)

    def check_names(self, names: Collection[str]) -> None:
        """Raise ``InvalidRequest`` for a name that the constructor does not take."""
        known = {"max_episode_steps", *(p.name for p in self._parameters)}
        unknown = sorted({*names, *self.arguments} - known - {"disable_env_checker"})
        if unknown and not self._takes_any:
            offered = [one for one in known if not is_withheld(one)]
            message = unknown_name("reset option", unknown[0], offered)
            raise InvalidRequest(message, details={"unknown_option": unknown[0]})

    def missing(self, changes: Collection[str]) -> list[str]:
        """Return the required arguments that neither the recipe nor ``changes`` gives."""
        return [
            p.name
            for p in self._parameters
            if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            if p.name not in (*changes, *self._given, "render_mode")
        ]

    def may_lack(self, changes: Collection[str]) -> bool:
        """Whether a function has been given nothing, and has an argument that defaults to None."""
        given = {*changes, *self.arguments} - {"max_episode_steps", "options"}
        unset = [p.name for p in self._parameters if p.default is None and not is_withheld(p.name)]
        return callable(self.source) and bool(unset) and not given

    def build(self, changes: Mapping[str, Any]) -> Env:
        """Make the environment with ``changes`` on top of its arguments, able to draw if it can.

        It raises whatever the constructor and the wrappers raise.
        """
        make = functools.partial(self._make, **{**self.arguments, **changes})
        mode = next((p for p in self._parameters if p.name == "render_mode"), None)
        takes_mode = mode is not None or self._takes_any
        blind = {"render_mode": None} if mode and mode.default is mode.empty else {}

        def drawing() -> Env:
            try:
                return make(render_mode="rgb_array")
            except (ImportError, gymnasium.error.DependencyNotInstalled):
                return make(**blind)  # Some constructors load pygame only if they are to draw.

        # Only a class says beforehand whether it can draw. A function has to be called.
        if takes_mode and draws(getattr(self._creator, "metadata", None)):
            env = drawing()
        else:
            env = make(**blind)
            if takes_mode and env.render_mode is None and draws(env.metadata):
                env.close()
                env = drawing()
        for wrapper in self.wrappers:
            env = wrapper(env)
            if not isinstance(env, gymnasium.Env):
                raise InvalidRequest(
                    f"A wrapper returned {type(env).__name__}, not a gymnasium.Env."
                )
        return env

    def _make(self, /, **arguments: Any) -> Env:
        limit = arguments.pop("max_episode_steps", self.max_episode_steps)
        limit = -1 if limit is None else limit  # Gymnasium's way to say "no limit".
        if not callable(self.source):
            return gymnasium.make(self.source, limit, **{**arguments, "disable_env_checker": True})
        env = self.source(**arguments)
        if not isinstance(env, gymnasium.Env):
            env = ForeignEnv(adapt(env, self.source, self.source, arguments), self.name)
        return env if limit == -1 else gymnasium.wrappers.TimeLimit(env, limit)

    @functools.cached_property
    def _creator(self) -> Any:
        return self.source if callable(self.source) else creator_of(self.source)

    @property
    def _given(self) -> dict[str, Any]:
        if isinstance(self.source, ForeignSource):
            return {**self.source.given, **self.arguments}
        return {**({} if callable(self.source) else self.source.kwargs), **self.arguments}

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.source, ForeignSource):
            return self.source.parameters
        return parameters_of(self._creator)

    @property
    def _takes_any(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters)


def check_allowed(name: str, value: Any, exposed: Collection[str]) -> None:
    """Raise ``InvalidRequest`` if an argument that is no declared setting could name a path."""
    if not is_exposed(name, exposed) and (is_withheld(name) or mentions_a_path(value)):
        raise InvalidRequest(
            f"Unknown reset option {name[:80]!r}. A client may not give an argument that is "
            "reserved, or that could name one of the server's files. The server's owner can give "
            "it with --set, or allow it with --expose.",
            details={"unknown_option": name},
        )
