"""Says what a bridge's target needs in order to be served on another machine."""

from __future__ import annotations

from openenv.core.containers.images.imports import Needs, follow_imports, module_of
from openenv.core.loading.own_python import split_python
from openenv.errors import InvalidRequest

#: The runtime's extra for each kind of target, in this Python and with one of its own.
_RUNTIME_EXTRAS = {
    "openspiel": ("openspiel", "gym"),
    "reasoning-gym": ("reasoning-gym", "gym"),
    "textarena": ("textarena", "gym"),
}
_LIBRARIES = {"openspiel": "pyspiel", "reasoning-gym": "reasoning_gym", "textarena": "textarena"}
#: Gymnasium's extra for each family of its own environments, and whether only drawing needs it.
GYMNASIUM_EXTRAS = {
    "box2d": ("box2d", False),
    "classic_control": ("classic-control", True),
    "mujoco": ("mujoco", False),
    "phys2d": ("jax", False),
    "tabular": ("jax", False),
    "toy_text": ("toy-text", True),
}


def needs_of(target: str) -> Needs:
    """Return a target's packages, at the versions that are installed here, and the user's modules.

    Raises:
        InvalidRequest: The target is incomplete, or names something that is not here.
    """
    bare, own = split_python(target)
    prefix, _, argument = bare.partition(":")
    if not argument:
        raise InvalidRequest(f"{target!r} needs a name after the colon.")
    extra = _RUNTIME_EXTRAS.get(prefix, ("gym", "gym"))[own is not None]
    lines = [f"openenv-runtime[{extra}]"]
    module = _LIBRARIES.get(prefix) or module_of(target)
    if prefix == "code":
        return Needs(["pytest"], [])  # For the tasks of a folder.
    if own:
        return Needs(lines, follow_imports([module]).modules)
    if prefix == "pettingzoo":
        from openenv.bridges.pettingzoo_games import family_of

        lines += [f"pettingzoo[{family}]"] if (family := family_of(argument)) else []
    elif prefix not in _RUNTIME_EXTRAS:
        module = module or _home_of(argument)
        library, _, family = (*module.split("."), "", "")[:3]
        if library == "gymnasium" and family in GYMNASIUM_EXTRAS:
            lines.append(f"gymnasium[{GYMNASIUM_EXTRAS[family][0]}]")
    found = follow_imports([module])
    if prefix not in _RUNTIME_EXTRAS and not (found.requirements or found.modules):
        raise InvalidRequest(
            f"{module} is not installed here, so nothing says which package has it. Install it, "
            "or name its packages with requires (--with)."
        )
    return Needs([*lines, *found.requirements], found.modules)


def _home_of(env_id: str) -> str:
    """Return the module of an id's environment, which may lack its library here."""
    from openenv.bridges.gym_import import gymnasium
    from openenv.bridges.gym_registry import find_source, registered_spec

    try:
        entry_point = registered_spec(env_id).entry_point
    except gymnasium.error.Error:
        find_source(env_id)  # It raises, unless old gym has the id.
        return "gym"
    return entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
