"""What a class is made of, and what its author or its user has said about saving it."""

from __future__ import annotations

import functools
import struct
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

_POINTER = struct.calcsize("P")
_HEAP_TYPE = 1 << 9


class Native(NamedTuple):
    """How to save a class's instances as a list of values, which are walked in their turn."""

    save: Callable[[Any], Sequence[Any]]
    #: Writes those values over an instance that the new environment has.
    load: Callable[..., object] | None = None
    #: Makes an instance from them.
    build: Callable[..., Any] | None = None
    #: Given an instance as it was built, returns what `save` and `load` get in its place.
    attach: Callable[[Any], Any] | None = None


#: By a class, or by its name where its library may not be installed.
NATIVES: dict[type | str, Native] = {}
IGNORED: set[type | str] = {"pygame.time.Clock", "pygame.font.Font", "tqdm.std.tqdm"}
_DRAWING = ("screen", "surf", "clock", "window", "window_surface")
#: Attributes of classes and modules that are known to hold only clocks, windows and caches.
_UNSAVED: dict[type | str, tuple[str, ...]] = {
    "gymnasium.wrappers.common.RecordEpisodeStatistics": ("episode_start_time", "time_queue"),
    "gymnasium.core.Wrapper": ("_cached_spec",),
    "gymnasium.envs.mujoco.mujoco_env.MujocoEnv": ("mujoco_renderer",),
    "dm_control.mujoco.engine.Physics": ("_named", "_contexts"),
    "dm_control.mujoco.wrapper.core": ("_LAST_PARSED_MODEL_PTR",),
    "highway_env.envs.common.abstract.AbstractEnv": ("viewer",),
    "minigrid.core.grid.Grid": ("tile_cache",),
    "_cffi_backend.FFI": ("NULL",),
    "gym3.libenv": ("FFI_CACHE",),
    "crafter.engine.Textures": ("_textures",),
    "mpe2._mpe_utils.simple_env.SimpleEnv": ("screen", "game_font"),
    "pettingzoo.classic.hanabi.hanabi.raw_env": ("screen", "_renderer"),
}
#: Dicts that only remember what a function would compute again.
_CACHES = {"pettingzoo.classic.chess.chess_utils": ("moves_to_actions", "actions_to_moves")}
_forget: list[Callable[[], None]] = []


def cached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Remember a function's results, until ``register`` or ``ignore`` is next called."""
    remembering = functools.lru_cache(maxsize=None)(function)
    _forget.append(remembering.cache_clear)
    return remembering


def register(
    cls: type,
    save: Callable[[Any], Any],
    load: Callable[[Any, Any], object] | None = None,
    *,
    build: Callable[[Any], Any] | None = None,
) -> None:
    """Say how checkpoints save the instances of a class, such as a native simulator.

    Call it where the server runs it: in the environment's module, or in its factory.

    Args:
        cls: The class. Its subclasses count too.
        save: Takes an instance, and returns its whole state as data.
        load: Takes an instance that the environment's constructor made, and that data.
        build: Takes the data, and returns a new instance. It serves those that are made later.

    Raises:
        TypeError: There is neither a ``load`` nor a ``build``.
    """
    if load is None and build is None:
        raise TypeError("register needs load, build or both.")
    NATIVES[cls] = Native(lambda one: [save(one)], load, build)
    _changed()


def ignore(cls: type, *attributes: str) -> None:
    """Say that a class's instances decide nothing, or that these attributes of them do not.

    Checkpoints leave them out. A restored environment keeps those that its constructor made, and
    has ``None`` for any other.
    """
    if attributes:
        _UNSAVED[cls] = (*_UNSAVED.get(cls, ()), *attributes)
    else:
        IGNORED.add(cls)
    _changed()


def _changed() -> None:
    for forget in _forget:
        forget()


def full_name(cls: type) -> str:
    """Return a class's module and name."""
    return f"{cls.__module__}.{cls.__qualname__}"


def _keys(cls: type) -> list[type | str]:
    return [key for base in cls.__mro__ for key in (base, full_name(base))]


OWN_METHODS = Native(lambda one: [one.export_state()], lambda one, data: one.import_state(data))


@cached
def native_of(cls: type) -> Native | None:
    """Return how a class is saved, if that is not by its attributes."""
    if all(callable(vars(cls).get(name)) for name in ("export_state", "import_state")):
        return OWN_METHODS
    return next((NATIVES[key] for key in _keys(cls) if key in NATIVES), None)


@cached
def native_name(cls: type) -> str:
    """Return the name under which a checkpoint finds how to build a class's instances."""
    key = next((key for key in _keys(cls) if key in NATIVES), cls)
    return key if isinstance(key, str) else full_name(key)


@cached
def natives_by_name() -> dict[str, Native]:
    """Return how each class is saved, by ``native_name``."""
    return {key if isinstance(key, str) else full_name(key): one for key, one in NATIVES.items()}


@cached
def is_ignored(cls: type) -> bool:
    """Whether a class's instances decide nothing."""
    return not IGNORED.isdisjoint(_keys(cls))


@cached
def unsaved_names(cls: type) -> frozenset[str]:
    """Return the attributes of a class, and of its instances, that decide nothing."""
    names = {name for key in _keys(cls) for name in _UNSAVED.get(key, ())}
    for base in cls.__mro__:
        own = vars(base).get("__unsaved__", ())
        names.update([own] if isinstance(own, str) else own)
        if str(base.__module__).startswith(("gymnasium.envs.", "gym.envs.", "minigrid.minigrid")):
            names.update(_DRAWING)
    return frozenset(names)


def unsaved_variables(namespace: dict[str, Any]) -> list[str]:
    """Return the variables of a module that decide nothing."""
    own = namespace.get("__unsaved__", ())
    return [
        *([own] if isinstance(own, str) else own),
        *_UNSAVED.get(namespace.get("__name__", ""), ()),
    ]


def cache_names(namespace: Mapping[str, Any]) -> list[str]:
    """Return the variables of a module or a class that are caches."""
    own = namespace.get("__caches__", ())
    return [
        *([own] if isinstance(own, str) else own),
        *_CACHES.get(namespace.get("__name__", ""), ()),
    ]


def _own_slots(cls: type) -> dict[str, Any]:
    members = vars(cls).items() if "__slots__" in vars(cls) else ()
    return {name: one for name, one in members if type(one) is types.MemberDescriptorType}


@cached
def slots_of(cls: type) -> dict[str, Any]:
    """Return the descriptor of each of a class's ``__slots__``."""
    return {name: one for base in cls.__mro__[::-1] for name, one in _own_slots(base).items()}


@cached
def native_base(cls: type) -> type:
    """Return the nearest base with memory that Python cannot list. It is often ``object``."""
    while (base := cls.__base__) is not None and cls.__flags__ & _HEAP_TYPE:
        visible = len(_own_slots(cls)) + sum(n in vars(cls) for n in ("__dict__", "__weakref__"))
        if cls.__basicsize__ - base.__basicsize__ > visible * _POINTER:
            break
        cls = base
    return cls


def dict_of(instance: Any) -> dict[str, Any]:
    """Return an instance's own ``__dict__``, whatever its class does about attributes."""
    own: dict[str, Any] = (
        object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else {}
    )
    return own


def attributes_of(instance: Any) -> dict[str, Any]:
    """Return a copy of the attributes that a checkpoint holds."""
    cls = type(instance)
    found = dict_of(instance).copy()
    for name, slot in slots_of(cls).items():
        try:
            found[name] = slot.__get__(instance)
        except AttributeError:
            continue
    for name in unsaved_names(cls):
        found.pop(name, None)
    return found


def set_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    """Undo ``attributes_of``, with none of the class's own code."""
    cls, own = type(instance), dict_of(instance)
    unsaved, slots = unsaved_names(cls), slots_of(cls)
    whole = attributes
    if unsaved or slots:
        whole = {k: v for k, v in attributes.items() if k not in slots}
        whole.update({name: own[name] for name in unsaved if name in own})
    for name, slot in slots.items():
        if name in attributes:
            slot.__set__(instance, attributes[name])
        elif name not in unsaved:
            slot.__set__(instance, None)
            slot.__delete__(instance)
    # Once `__dict__` has been read, CPython 3.11 is slow to find attributes until it is refilled.
    own.clear()
    own.update(whole)
