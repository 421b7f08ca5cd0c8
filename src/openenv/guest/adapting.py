"""Puts Gymnasium's interface in front of old ``gym``'s two, and of ``dm_env``'s.

Shimmy does some of this, but it needs Python 3.11 and Gymnasium beside the benchmark, must be told
which interface it has, and of ``dm_env`` takes only DeepMind's own suites.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from openenv import saving
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest import spaces, wire
from openenv.saving.shared import PROCESS, contents, global_generators

_MISSING = object()
_BASES = ("gym.core", "gymnasium.core")


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """Return a function's parameters."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # A compiled class may have no signature.
        return [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]


def modes_of(owner: Any, *keys: str) -> list[str]:
    """Return the render modes that an environment or its class lists under these keys."""
    metadata = getattr(owner, "metadata", None)
    return [one for key in keys if isinstance(metadata, Mapping) for one in metadata.get(key, ())]


def _takes(function: Any, name: str, loosely: bool = False) -> bool:
    return any(
        one.name == name or (loosely and one.kind is one.VAR_KEYWORD)
        for one in parameters_of(function)
    )


def _layers(env: Any) -> Iterator[Any]:
    """Yield an environment's wrappers from the outside in, and then itself."""
    while True:
        yield env
        inner = getattr(env, "__dict__", {}).get("env")
        if inner is None or getattr(env, "unwrapped", None) is env:
            return
        env = inner


def _core(env: Any) -> Any:
    return [*_layers(env)][-1]


def _is_from(value: Any, package: str) -> bool:
    return any(one.__module__.partition(".")[0] == package for one in type(value).__mro__)


def _own(observation: Any) -> Any:
    """Many old environments write each observation over the last."""
    if type(observation) is np.ndarray:
        return observation.copy()
    if isinstance(observation, dict):
        return {key: _own(one) for key, one in observation.items()}
    return tuple(map(_own, observation)) if isinstance(observation, tuple) else observation


def _flag(ending: Any) -> bool:
    """Return an ending as one truth value. ``bool`` alone would take ``[False]`` as true."""
    if type(ending) is bool:
        return ending
    if isinstance(ending, Mapping) or np.size(ending) != 1:
        raise Unsupported(
            f"The benchmark's step gave the ending {ending!r:.80}, as a game of several agents or "
            "a vector does. Serve it as a pettingzoo: target, or wrap it to give one reward and "
            "one ending, and serve gym:MODULE:FUNCTION."
        )
    return bool(np.asarray(ending).item())


class Adapter:
    """An environment of another library, with Gymnasium's methods.

    Args:
        env: The environment.
        remake: Makes another like it, with further keywords for its constructor.
        creator: That constructor.
    """

    __unsaved__ = ("_remake",)
    #: The names under which a constructor takes its seed.
    _SEEDS: tuple[str, ...] = ("seed",)
    shares_process = False

    def __init__(self, env: Any, remake: Callable[..., Any], creator: Any) -> None:
        self.env, self._remake = env, remake
        self._seed_keyword = next((one for one in self._SEEDS if _takes(creator, one)), None)

    def facts(self) -> dict[str, Any]:
        """Return its spaces, and what it can do."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the environment."""
        if hasattr(self.env, "close"):
            self.env.close()

    def has_wrapper_attr(self, name: str) -> bool:
        """Whether any layer has an attribute. The name may have dots."""
        return self._find(name)[1] is not _MISSING

    def get_wrapper_attr(self, name: str) -> Any:
        """Return an attribute of the outermost layer that has it."""
        if (found := self._find(name)[1]) is _MISSING:
            raise AttributeError(f"The environment has no attribute {name!r}.")
        return found

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute where it is, or with ``force`` on the environment itself."""
        owner, found = self._find(name)
        if wanted := force or found is not _MISSING:
            setattr(owner, name.rpartition(".")[2], value)
        return wanted

    def look_up(self, name: str) -> tuple[str, Any]:
        """Return whether an attribute is missing, a method, an object or data, and any data."""
        found = self._find(name)[1]
        if found is _MISSING or callable(found):
            return "missing" if found is _MISSING else "method", None
        try:
            wire.encode(found)
        except (wire.NotData, RecursionError):
            return "object", None
        return "data", found

    def _find(self, name: str) -> tuple[Any, Any]:
        first, *rest = name.split(".")
        layers = list(_layers(self.env))
        # Old wrappers pass a read on to what they wrap, but keep a write to themselves.
        owner = next((one for one in layers if first in dir(one)), layers[-1])
        found = getattr(owner, first, _MISSING)
        for part in rest:
            owner, found = found, getattr(found, part, _MISSING)
        return owner, found

    def _seed_by_remaking(self, seed: int) -> None:
        if self._seed_keyword:
            self.close()  # First, as some simulators allow one instance.
            self.env = self._remake(**{self._seed_keyword: seed})


class GymAdapter(Adapter):
    """Anything with ``reset`` and ``step`` in one of ``gym``'s interfaces, or Gymnasium's."""

    def __init__(self, env: Any, remake: Callable[..., Any], creator: Any) -> None:
        super().__init__(env, remake, creator)
        *wrappers, core = _layers(env)
        self._keywords = [
            name
            for name in ("seed", "options")
            if _takes(core.reset, name, loosely=_is_from(core, "gymnasium"))
            and all(_takes(one.reset, name, loosely=True) for one in wrappers)
        ]
        method = getattr(core, "seed", None)
        # The base class's own does nothing, or seeds a generator that may well be unused.
        self._has_seed_method = (
            callable(method)
            and getattr(method, "__module__", None) not in _BASES
            and bool(parameters_of(method))
        )
        self._by_mode = (
            getattr(env, "render_mode", None) != "rgb_array"
            and "rgb_array" in modes_of(env, "render.modes", "render_modes")
            and _takes(getattr(core, "render", None), "mode")
        )

    def facts(self) -> dict[str, Any]:
        env, core = self.env, _core(self.env)
        metadata = getattr(env, "metadata", None) or {}
        own_actions = env is core or env.action_space == core.action_space
        meanings = own_actions and getattr(core, "get_action_meanings", None)
        return {
            "observation_space": spaces.describe(env.observation_space),
            "action_space": spaces.describe(env.action_space),
            "takes_seed": bool(
                "seed" in self._keywords or self._has_seed_method or self._seed_keyword
            ),
            "draws": self._by_mode or getattr(env, "render_mode", None) == "rgb_array",
            "render_modes": modes_of(env, "render_modes"),
            "render_fps": metadata.get("render_fps") or metadata.get("video.frames_per_second"),
            "action_names": [str(one) for one in meanings()] if meanings else None,
            "shares_process": self.shares_process,
        }

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options and "options" not in self._keywords:
            raise InvalidRequest("This benchmark's reset takes no options.")
        keywords = {"options": options} if options else {}
        if seed is not None and "seed" in self._keywords:
            keywords["seed"] = seed
        elif seed is not None:
            if self._has_seed_method:
                _seed_globals(seed)
            self._seed(seed)
        result = self.env.reset(**keywords)
        if type(result) is tuple and len(result) == 2 and isinstance(result[1], dict):
            space = self.env.observation_space
            # An observation may be such a pair too.
            if not (type(space).__name__ == "Tuple" and _contains(space, result)):
                return _own(result[0]), result[1]
        return _own(result), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if len(result) == 5:
            observation, reward, terminated, truncated, info = result
            return _own(observation), reward, _flag(terminated), _flag(truncated), dict(info or {})
        observation, reward, done, info = result
        done, info = _flag(done), dict(info or {})
        cut = bool(done and self._was_cut(info))
        return _own(observation), reward, done and not cut, cut, info

    def render(self) -> Any:
        picture = _own(self.env.render(mode="rgb_array") if self._by_mode else self.env.render())
        if isinstance(picture, np.ndarray) and picture.dtype.kind == "f":  # MinAtar's is 0 to 1.
            return (picture * (255 if picture.max() <= 1 else 1)).round().astype(np.uint8)
        return picture

    def _seed(self, seed: int) -> None:
        if self._has_seed_method:
            self.get_wrapper_attr("seed")(seed)
        else:
            self._seed_by_remaking(seed)

    def _was_cut(self, info: dict[str, Any]) -> Any:
        return info.get("TimeLimit.truncated")


def _seed_globals(seed: int) -> None:
    """Many an old ``seed`` leaves out the global generators, which trainers used to seed."""
    for name in ("random", "numpy.random"):
        generator = global_generators()[name]
        used = PROCESS.used({name: contents(generator)})
        generator.seed(seed % 2**32)
        if not used:  # A group can be saved as long as no member has drawn from it.
            PROCESS.untouched[name] = contents(generator)


def _contains(space: Any, value: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(space.contains(value))
    return False


class _Crafter(GymAdapter):
    """It lists no render mode, and marks its time limit with a discount."""

    def facts(self) -> dict[str, Any]:
        names = list(self.get_wrapper_attr("action_names"))
        own = {"action_names": names} if self.env.action_space.n == len(names) else {}
        return {**super().facts(), **own, "draws": True, "takes_seed": True}

    def render(self) -> Any:
        """At night, drawing takes numbers from the generator that decides the game."""
        core = _core(self.env)
        generator = core._world.random
        before = generator.get_state()
        try:
            return core.render()
        finally:
            generator.set_state(before)

    def _seed(self, seed: int) -> None:
        core = _core(self.env)
        core._seed, core._episode = seed, 0

    def _was_cut(self, info: dict[str, Any]) -> Any:
        return super()._was_cut(info) or info.get("discount")


class _MetaWorld(GymAdapter):
    """Its ``reset`` takes a seed and ignores it."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed(seed)
        return super().reset(seed, options)


class _NetHack(_MetaWorld):
    """The same. It has two generators, and its challenge allows no seed."""

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "takes_seed": not self._is_challenge()}

    def _seed(self, seed: int) -> None:
        if not self._is_challenge():
            self.get_wrapper_attr("seed")(seed, seed, reseed=False)

    def _is_challenge(self) -> bool:
        return "NetHackChallenge" in [one.__name__ for one in type(_core(self.env)).__mro__]


class _Procgen(GymAdapter):
    """It ignores ``seed``, and a ``reset`` within an episode."""

    _SEEDS = ("rand_seed",)
    shares_process = True

    def __init__(self, env: Any, remake: Callable[..., Any], creator: Any) -> None:
        super().__init__(env, remake, creator)
        if getattr(creator, "__module__", "").startswith("procgen."):
            self._seed_keyword = "rand_seed"
        kind: type = type(_procgen_in(env))
        _save_procgen(kind)
        layers = [type(one).__name__ for one in (env, *_layers(_core(env).env))]
        self._bare = layers == ["ToGymEnv", "ExtractDictObWrapper", "ProcgenGym3Env"]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        game = _procgen_in(self.env)
        if not options and not game.observe()[2][0]:
            game.act(np.array([-1]))  # Procgen's own way to end an episode.
        return super().reset(seed, options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Give what ``gym3``'s wrappers give, which take over half as long as the game itself."""
        if not self._bare:
            return super().step(action)
        game = self.env.env.env
        picture = game._ob["rgb"][0]
        shown = picture.copy()  # An ending shows the last picture, as the next level has begun.
        game._ac["action"][0] = action
        game._c_lib.libenv_act(game._c_env)
        game._c_lib.libenv_observe(game._c_env)
        if not (ended := bool(game._first[0])):
            shown[...] = picture
        info = {key: one[0] if one.ndim == 1 else one[0].copy() for key, one in game._info.items()}
        return shown, game._rew[0], ended, False, info

    def render(self) -> Any:
        """Its larger picture is drawn at every step or never, and costs many steps."""
        picture = super().render()
        return _procgen_in(self.env).observe()[1]["rgb"][0].copy() if picture is None else picture

    def _seed(self, seed: int) -> None:
        if self._seed_keyword:
            with contextlib.closing(_procgen_in(self._remake(rand_seed=seed % 2**31))) as seeded:
                _procgen_in(self.env).set_state(seeded.get_state())


@functools.lru_cache(maxsize=None)
def _save_procgen(cls: Any) -> None:
    saving.register(cls, cls.get_state, cls.set_state)


def _procgen_in(env: Any) -> Any:
    core = _core(env)
    game = _core(core.env) if _is_from(core, "gym3") else None
    return game if _is_from(game, "procgen") else None


class DmEnvAdapter(Adapter):
    """A ``dm_env.Environment``. A last step is a termination only if its discount is 0."""

    _SEEDS = ("seed", "random")

    def __init__(self, env: Any, remake: Callable[..., Any], creator: Any) -> None:
        super().__init__(env, remake, creator)
        spec = env.action_spec()
        self._action_dtype = str(spec.dtype) if hasattr(spec, "dtype") else None

    def facts(self) -> dict[str, Any]:
        env = self.env
        draws = _is_from(getattr(env, "physics", None), "dm_control")
        return {
            "observation_space": spaces.describe(env.observation_spec()),
            "action_space": spaces.describe(env.action_spec()),
            "takes_seed": bool(self._seed_keyword or self._generator()),
            "draws": draws,
            "render_modes": [],
            "render_fps": 1 / env.control_timestep() if draws else None,
            "action_names": None,
            "shares_process": self.shares_process,
        }

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InvalidRequest("A dm_env's reset takes no options.")
        if seed is not None and self._generator():
            self._generator().seed(seed % 2**32)
        elif seed is not None:
            self._seed_by_remaking(seed % 2**32)
        return _own(self.env.reset().observation), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._action_dtype and not isinstance(action, (int, np.integer)):
            action = np.asarray(action, self._action_dtype)
        step = self.env.step(action)
        discount = 1.0 if step.discount is None else float(step.discount)
        last, reward = bool(step.last()), 0.0 if step.reward is None else step.reward
        ends = last and not discount, last and bool(discount)
        return (_own(step.observation), reward, *ends, {"discount": discount})

    def render(self) -> Any:
        physics = self.env.physics
        return physics.render(camera_id=0 if physics.model.ncam else -1).copy()

    def _generator(self) -> Any:
        """Return the generator of one of dm_control's environments."""
        task = getattr(self.env, "task", None)
        if not _is_from(task, "dm_control"):
            return None
        return getattr(self.env, "random_state", None) or getattr(task, "random", None)


_KNOWN = {"crafter": _Crafter, "metaworld": _MetaWorld, "nle": _NetHack}


def adapt(env: Any, make: Callable[..., Any], creator: Any, arguments: dict[str, Any]) -> Adapter:
    """Return the adapter for what ``make`` returned, or raise ``InvalidRequest`` if none fits."""
    kind: type[Adapter]
    if not (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "possible_agents"):
        name = getattr(creator, "__name__", "The function")
        raise InvalidRequest(f"{name} returned {type(env).__name__}, not a gymnasium.Env.")
    if hasattr(env, "observation_spec") and not hasattr(env, "observation_space"):
        kind = DmEnvAdapter
    elif not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
        raise InvalidRequest(f"{type(env).__name__} lacks observation_space or action_space.")
    elif _procgen_in(env) is not None:
        kind = _Procgen
    else:
        kind = next((_KNOWN[one] for one in _KNOWN if _is_from(_core(env), one)), GymAdapter)
    return kind(env, functools.partial(make, **arguments), creator)
