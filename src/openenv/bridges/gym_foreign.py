"""An environment of old ``gym``, of ``dm_env`` or in another Python, as a ``gymnasium.Env``."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from openenv.bridges.child import child_for
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.hosting import InChild
from openenv.core.loading.own_python import OwnPython
from openenv.guest import sources

_Parameter = inspect.Parameter
#: Stands for a default that is not data, and stays with the benchmark.
_UNSEEN = object()


class _Examples(gymnasium.Space[Any]):
    """Stands for a space whose class only the benchmark has."""

    def __init__(self, examples: list[Any]) -> None:
        super().__init__()
        self._examples, self._drawn = examples, 0

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if not self._examples:
            raise NotImplementedError
        self._drawn += 1
        return self._examples[(self._drawn - 1) % len(self._examples)]


def space_from(described: Any) -> gymnasium.Space[Any]:
    """Build the space that ``guest.spaces.describe`` described."""
    kind, keywords = described[0], dict(described[1])
    if kind == "Custom":
        return type(keywords["name"], (_Examples,), {})(keywords["examples"])  # type: ignore[no-any-return]
    if kind == "Dict":
        keywords["spaces"] = [(key, space_from(one)) for key, one in keywords["spaces"]]
    elif "spaces" in keywords:
        keywords["spaces"] = list(map(space_from, keywords["spaces"]))
    elif "space" in keywords:
        keywords["space"] = space_from(keywords["space"])
    return getattr(gymnasium.spaces, kind)(**keywords)  # type: ignore[no-any-return]


class ObjectInAnotherPython:
    """One of the benchmark's objects. Its attributes can be read, set and called."""

    def __init__(self, adapter: RemoteAdapter, path: str) -> None:
        vars(self).update(_adapter=adapter, _path=path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not vars(self):
            raise AttributeError(name)
        return self._adapter.get_wrapper_attr(f"{self._path}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        self._adapter.set_wrapper_attr(f"{self._path}.{name}", value)


class RemoteAdapter(InChild):
    """Stands for a ``guest.adapting.Adapter`` in the child."""

    def facts(self) -> Any:
        return self.call("facts")

    def reset(self, **keywords: Any) -> Any:
        return self.call("reset", **keywords)

    def render(self) -> Any:
        return self.call("render")

    def get_wrapper_attr(self, name: str) -> Any:
        kind, value = self.call("look_up", name)
        if kind == "missing":
            raise AttributeError(f"The environment has no attribute {name!r}.")
        if kind == "method":
            return functools.partial(self.call, "use", "call", name)
        return ObjectInAnotherPython(self, name) if kind == "object" else value

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return bool(self.call("use", "set", name, value, force=force))


class ForeignEnv(gymnasium.Env[Any, Any]):
    """Passes calls and unknown attributes on to an adapter, in this process or in a child."""

    __unsaved__ = ("facts", "spec")

    def __init__(self, adapter: Any, name: str = "environment", **limits: Any) -> None:
        facts = self.facts = adapter.facts()
        self.observation_space = space_from(facts["observation_space"])
        self.action_space = space_from(facts["action_space"])
        self.render_mode = "rgb_array" if facts["draws"] else None
        modes = ["rgb_array"] if facts["draws"] else facts["render_modes"]
        self.metadata = {"render_modes": modes, "render_fps": facts["render_fps"]}
        limits["nondeterministic"] = limits.get("nondeterministic") or not facts["takes_seed"]
        self.spec = gymnasium.envs.registration.EnvSpec("environment", **limits)
        self.spec.id = name
        self._started = False
        self.adapter = adapter

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)  # Wrappers draw on this generator.
        result = self.adapter.reset(seed=seed, options=options)
        self._started = True
        return result

    def step(self, action: Any) -> Any:
        return self.adapter.step(action)

    def render(self) -> Any:
        if not self._started:
            raise gymnasium.error.ResetNeeded
        return self.adapter.render()

    def close(self) -> None:
        self.adapter.close()

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return bool(self.adapter.set_wrapper_attr(name, value, force=force))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "adapter" not in vars(self):
            raise AttributeError(name)
        return self.adapter.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "adapter" not in vars(self) or name in vars(self) or hasattr(gymnasium.Env, name):
            super().__setattr__(name, value)
        else:
            self.adapter.set_wrapper_attr(name, value)


class ForeignSource:
    """Stands for a target's constructor. With a Python of its own, it is asked only in a session.

    Args:
        target: ``ID``, ``MODULE:ID`` or ``MODULE:FUNCTION``.
        own: Its own Python.
    """

    def __init__(self, target: str, own: OwnPython | None) -> None:
        self.target, self.own = target, own
        self.__name__ = target.rpartition(":")[2]
        #: The environment that is being built for, among those that share a child.
        self.owner = 0

    @functools.cached_property
    def facts(self) -> Any:
        """What ``guest.sources.describe_source`` says."""
        if self.own is None:
            return sources.describe_source(self.target)
        reference = "openenv.guest.sources:describe_source"
        return child_for(self.own).ask("run", reference, [self.target])

    @property
    def metadata(self) -> dict[str, Any]:
        """As a class of Gymnasium has it."""
        return {"render_modes": self.facts["render_modes"]}

    @property
    def given(self) -> dict[str, Any]:
        """Each optional argument's default, or the registry's value for it."""
        return {name: self.facts["defaults"].get(name, _UNSEEN) for name in self.facts["optional"]}

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The constructor's."""
        given = self.given
        kinds: Any = type(_Parameter.KEYWORD_ONLY)
        return [
            _Parameter(name, kinds(kind), default=given.get(name, _Parameter.empty))
            for name, kind in self.facts["parameters"]
        ]

    @property
    def makers(self) -> list[Any]:
        """The code that makes it, if that is in this process."""
        return [] if self.own else [sources.find_source(self.target).creator]

    def __call__(self, **arguments: Any) -> ForeignEnv:
        keywords: dict[str, Any] = {"target": self.target, "arguments": arguments}
        adapter: Any
        if self.own is None:
            adapter = sources.make(**keywords)
        else:
            adapter = RemoteAdapter("openenv.guest.sources:make", keywords, self.own, self.owner)
        limits = {name: self.facts[name] for name in ("reward_threshold", "nondeterministic")}
        try:
            return ForeignEnv(adapter, self.__name__, **limits)
        except BaseException:
            adapter.close()
            raise
