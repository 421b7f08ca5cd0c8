"""Looks at a PettingZoo or an OpenSpiel game, to generate the scaffold that wraps it."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Iterable
from typing import Any

from openenv.bridges.multi_agent import GameEnvironment
from openenv.core.env.spaces import Discrete
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.scaffold.files import Starter
from openenv.scaffold.names import Names
from openenv.scaffold.source import lay_out, literal, text

_EXAMPLE = """\
import numpy as np

from {package} import {prefix}Action, {prefix}Env

with {prefix}Env.local().sync() as env:
    seen = env.reset(seed=1).observation
    fields = env.describe().agents.sample(seen.model_dump(), np.random.default_rng())
    result = env.step({prefix}Action(**fields))
    print(result.observation.to_act)"""


def pettingzoo_wrapper(names: Names, game: str) -> Starter:
    """``game`` is a module that has ``env`` or ``parallel_env``, or an id in the registry."""
    from openenv.bridges.pettingzoo_games import family_of
    from openenv.bridges.pettingzoo_server import PettingZooEnvironment
    from openenv.scaffold.from_gym import requirements

    game = game.strip().removeprefix("pettingzoo:")
    try:
        env = PettingZooEnvironment(game)
    except OpenEnvError:
        raise
    except Exception as error:
        raise InvalidRequest(f"Cannot make {game}: {type(error).__name__}: {error}") from error
    family = family_of(game)
    needs = requirements([] if family or "/" in game else [game], draws=False)
    needs.add(f"pettingzoo{f'[{family}]' if family else ''}>=1.25")
    return _starter(names, "PettingZoo", game, env, needs)


def openspiel_wrapper(names: Names, game: str) -> Starter:
    """``game`` is a game's name, with any parameters, as in ``go(board_size=9)``."""
    from openenv.bridges.openspiel_server import OpenSpielEnvironment, tidy_name

    game = tidy_name(game.strip().removeprefix("openspiel:"))
    return _starter(names, "OpenSpiel", game, OpenSpielEnvironment(game), ["open-spiel>=2"])


def _starter(
    names: Names, library: str, game: str, env: GameEnvironment, needs: Iterable[str]
) -> Starter:
    with contextlib.closing(env):
        described = env.describe()
    assert described.agents is not None and described.settings is not None
    counts = all(isinstance(one.action, Discrete) for one in described.agents.spaces.values())
    defaults = {name: one for name, one in described.settings() if not keyword.iskeyword(name)}
    types = {name: _type_of(default) for name, default in defaults.items()}
    fields = [
        lay_out(f"{name}: {types[name]} = ", literal(default), "    ")
        for name, default in defaults.items()
    ]
    needs_any = not counts or "Any" in types.values()
    values = {
        "library": library,
        "bridge": library.lower(),
        "game": text(game),
        "imports": "from typing import Any\n\n" if needs_any else "",
        "action_type": "int" if counts else "Any",
        "settings": "\n".join(["\n", *fields]) if fields else "",
    }
    return Starter(
        folder="agents",
        summary=f"{library}'s `{game}`, as a served environment.",
        example=_EXAMPLE.format(package=names.package, prefix=names.prefix),
        dependencies=tuple(sorted({"numpy", *needs})),
        values=values,
    )


def _type_of(default: Any) -> str:
    return type(default).__name__ if type(default) in (bool, int, float, str) else "Any"
