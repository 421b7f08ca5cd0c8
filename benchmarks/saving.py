"""What saving and loading a bridged environment take, against `copy.deepcopy` of it."""

from __future__ import annotations

import copy
import functools
import importlib.util
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.report import ratio_row, table
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_registry import find_source
from openenv.bridges.gym_server import GymAction, GymEnvironment

#: A name, the package that it needs, its id and its arguments.
_ENVIRONMENTS: tuple[tuple[str, str, str, dict[str, Any]], ...] = (
    ("CartPole", "gymnasium", "CartPole-v1", {}),
    ("MiniGrid", "minigrid", "minigrid:MiniGrid-Fetch-8x8-N3-v0", {}),
    ("MinAtar", "minatar", "minatar.gym:BaseEnv", {"game": "asterix"}),
)


def _microseconds(call: Callable[[], object]) -> float:
    return timeit.timeit(call, number=50) / 50 * 1e6


def _rows() -> Iterator[list[str]]:
    for name, package, env_id, arguments in _ENVIRONMENTS:
        if importlib.util.find_spec(package) is None:
            yield [name, f"needs {package}: run this section in .venv-libraries", "", "", ""]
            continue
        recipe, chance = Recipe(find_source(env_id), arguments), np.random.default_rng(0)
        env, other = (GymEnvironment(recipe, recipe.settings_model()) for _ in range(2))
        env.reset(seed=0)
        for action in chance.integers(2, size=200).tolist():
            if env.step(GymAction(action=action)).done:
                env.reset()
        load = functools.partial(other.import_state, env.export_state())
        load()
        deepcopy = functools.partial(copy.deepcopy, env._env)  # noqa: SLF001
        for verb, call in (("Saving", env.export_state), ("Loading", load)):
            rounds = [(_microseconds(call), _microseconds(deepcopy)) for _ in range(9)]
            ours, theirs = zip(*rounds, strict=True)
            yield ratio_row(f"{verb} {name}", "`copy.deepcopy`", ours, theirs)


def saving() -> None:
    header = ("Work", "Against", "Ours, µs", "Theirs, µs", "Ratio (range)")
    table("Saving and loading", header, _rows())
