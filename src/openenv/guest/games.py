"""A PettingZoo game, found and played among its own packages."""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from typing import Any

from openenv._hints import unknown_name
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest import spaces
from openenv.guest.adapting import modes_of
from openenv.guest.sources import import_module, plain_items

_FORMS = ("aec", "parallel")
_TURN = ("agents", "agent_selection", "rewards", "terminations", "truncations", "infos")


@functools.lru_cache(maxsize=None)
def _makers(name: str) -> tuple[Any, ...]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if "/" not in name and "-" not in name:
            module = import_module(name)
            found = getattr(module, "env", None), getattr(module, "parallel_env", None)
            if not any(map(callable, found)):
                raise InvalidRequest(f"The module {name} has no function env or parallel_env.")
            return found
    library = import_module("pettingzoo")
    registries = [getattr(library, f"{form}_registry", {}) for form in _FORMS]
    if not any(name in one for one in registries):
        raise InvalidRequest(unknown_name("PettingZoo id", name, set().union(*registries)))
    return tuple(
        functools.partial(library.make, form, one[name]) if name in one else None
        for form, one in zip(_FORMS, registries)
    )


def forms(name: str) -> list[bool]:
    """Return whether a game has the form in turns, and the parallel one."""
    found = [one is not None for one in _makers(name)]
    version = importlib.import_module("pettingzoo").__version__
    if tuple(map(int, version.split(".")[:2])) < (1, 24):  # Its results had other shapes.
        raise Unsupported(f"A game needs PettingZoo 1.24 or later, and this has {version}.")
    return found


def arguments_of(makers: Any, env: Any) -> tuple[dict[str, Any], bool]:
    """Return the arguments' defaults, and whether the game takes others through ``**kwargs``."""
    defaults: dict[str, Any] = {}
    # A module's function usually passes **kwargs on to the class, which names them.
    for maker in (makers[0] or makers[1], type(env.unwrapped)):
        if isinstance(maker, functools.partial) or maker is None:
            continue
        parameters = inspect.signature(maker).parameters.values()
        named = {one.name: one.default for one in parameters if one.default is not one.empty}
        defaults = {**named, **defaults}
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            return defaults, False
    return defaults, True


class Game:
    """A game in one of its forms, whose methods take and return data."""

    def __init__(self, name: str, parallel: bool, arguments: dict[str, Any]) -> None:
        self._name, self._parallel = name, parallel
        self.env = _makers(name)[parallel](**arguments)

    @staticmethod
    def makers(name: str, **_: Any) -> tuple[Any, ...]:
        return _makers(name)

    def facts(self) -> dict[str, Any]:
        """Return its agents, their spaces, its arguments and whether it draws."""
        env = self.env
        agents = list(getattr(env, "possible_agents", None) or ())
        defaults, any_name = arguments_of(_makers(self._name), env)
        state = getattr(env, "state_space", None)
        fps = (getattr(env, "metadata", None) or {}).get("render_fps")
        return {
            "possible_agents": agents,
            "observation_spaces": [spaces.describe(env.observation_space(one)) for one in agents],
            "action_spaces": [spaces.describe(env.action_space(one)) for one in agents],
            "state_space": None if state is None else spaces.describe(state),
            "metadata": {"render_modes": modes_of(env, "render_modes"), "render_fps": fps},
            "render_mode": getattr(env.unwrapped, "render_mode", None),
            "arguments": (plain_items(defaults), any_name),
        }

    def turn(self) -> dict[str, Any]:
        """Return the attributes that a call changes."""
        return {name: getattr(self.env, name) for name in _TURN[: 1 if self._parallel else None]}

    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def observe(self, agent: Any) -> Any:
        return self.env.observe(agent)

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
