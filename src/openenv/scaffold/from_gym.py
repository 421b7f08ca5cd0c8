"""Looks at a Gymnasium environment, to generate the scaffold that wraps it."""

from __future__ import annotations

import importlib.metadata
import os
import warnings
from typing import Any

from openenv.bridges import gym_registry
from openenv.bridges.gym_foreign import ForeignSource
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_spaces import from_gym
from openenv.bridges.needs import GYMNASIUM_EXTRAS
from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.core.containers.images.imports import follow_imports, module_of
from openenv.core.loading.own_python import OwnPython, split_python
from openenv.errors import InvalidRequest
from openenv.scaffold.files import Starter
from openenv.scaffold.names import Names
from openenv.scaffold.source import lay_out, literal, sequence, text
from openenv.scaffold.space_models import model_values

_EXAMPLE = """\
import numpy as np

from {package} import {prefix}Action, {prefix}Env
from {package}.models import SPACES

with {prefix}Env.local().sync() as env:
    env.reset(seed=1)
    fields = SPACES.action_fields(SPACES.action.sample(np.random.default_rng()))
    result = env.step({prefix}Action(**fields))
    print(result.observation)"""
_BRIDGED_EXAMPLE = """\
import numpy as np

from {package} import {prefix}Action, {prefix}Env

with {prefix}Env.local().sync() as env:
    env.reset(seed=1)
    spaces = env.describe().spaces
    fields = spaces.action_fields(spaces.action.sample(np.random.default_rng()))
    print(env.step({prefix}Action(**fields)).observation)"""


def gym_wrapper(names: Names, target: str) -> Starter:
    """``target`` is one of ``gym:`` or ``dm_env:``, with its own Python or without."""
    bare, own = split_python(target)
    env_id = bare.partition(":")[2]
    source = ForeignSource(env_id, own) if own else gym_registry.find_source(env_id)
    if callable(source):
        return _bridged(names, bare, own, Recipe(source))
    return _typed(names, env_id, source)


def _bridged(names: Names, target: str, own: OwnPython | None, recipe: Recipe) -> Starter:
    """Leave the playing to the bridge, which knows each interface and a Python of its own."""
    if missing := recipe.missing(()):
        warnings.warn(f"Give {', '.join(missing)} a value in models.py.", stacklevel=1)
    found = follow_imports([module_of(target)])
    for module in found.modules:
        _warn_of_own_module(module.stem)
    lines = [literal(one) for one in own.requires] if own else []
    fields = [f"    {name}: object = None  # The benchmark needs a value." for name in missing]
    needs = ["uv"] if own else found.requirements
    return Starter(
        folder="bridged",
        summary=f"`{target}`, as a served environment.",
        example=_BRIDGED_EXAMPLE.format(package=names.package, prefix=names.prefix),
        dependencies=tuple(sorted({"gymnasium>=1.2,<2", *needs})),
        values={
            "target": text(target),
            "python": text(own.python) if own and own.python else "None",
            "requires": lay_out("REQUIRES = ", sequence("[", lines, "]")),
            "settings": "\n".join(["\n", *fields]) if fields else "",
        },
        dockerfile=dockerfiles.preparing(own is not None),
    )


def _typed(names: Names, env_id: str, spec: Any) -> Starter:
    try:
        env = gymnasium.make(spec, disable_env_checker=True)
    except Exception as error:
        raise InvalidRequest(f"Cannot make {spec.id}: {type(error).__name__}: {error}") from error
    with env:
        action = from_gym(env.action_space, "action space")
        observation = from_gym(env.observation_space, "observation space")
        metadata, home = env.metadata, type(env.unwrapped).__module__
    draws = gym_registry.draws(metadata) and _can_draw(spec)
    modules = list(dict.fromkeys(filter(None, (env_id.rpartition(":")[0], home))))
    values = model_values(names.prefix, action, observation) | {
        "env_id": text(spec.id),
        "preloads": "\n".join(f"importlib.import_module({text(one)})" for one in modules),
        "max_episode_steps": repr(spec.max_episode_steps),
        "render_mode": text("rgb_array") if draws else "None",
        "render_fps": f"{gym_registry.render_fps(metadata):g}" if draws else "None",
    }
    needs = {"numpy", *requirements(modules, draws)}
    return Starter(
        folder="gym",
        summary=f"Gymnasium's `{spec.id}`, as a served environment.",
        example=_EXAMPLE.format(package=names.package, prefix=names.prefix),
        dependencies=tuple(sorted(needs)),
        values=values,
    )


def _can_draw(spec: Any) -> bool:
    """Try it, since drawing often needs a package or a display that playing does not."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame complains of a missing desktop.
    try:
        with gymnasium.make(spec, render_mode="rgb_array", disable_env_checker=True) as env:
            env.reset(seed=0)
            picture = env.render()
    except Exception as error:
        reason = " ".join(str(error).split())
        warnings.warn(f"The wrapper will draw no pictures: {reason}", stacklevel=1)
        return False
    return picture is not None


def requirements(modules: list[str], draws: bool) -> set[str]:
    """Return Gymnasium and the distributions that provide these modules."""
    owners = importlib.metadata.packages_distributions()
    needs, extra = set(), ""
    for module in modules:
        top, *inner = module.split(".")
        if top == "gymnasium":
            name, only_to_draw = GYMNASIUM_EXTRAS.get("".join(inner[1:2]), ("", False))
            extra = f"[{name}]" if name and (draws or not only_to_draw) else extra
        elif top in owners:
            needs.add(owners[top][0])
        else:
            _warn_of_own_module(top)
    return needs | {f"gymnasium{extra}>=1.2,<2"}


def _warn_of_own_module(name: str) -> None:
    warnings.warn(
        f"No installed distribution provides {name}. Copy it into the new folder, or "
        "list it in pyproject.toml, so that the image has it.",
        stacklevel=1,
    )
