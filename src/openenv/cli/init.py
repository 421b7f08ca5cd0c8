"""Create a new environment: a small game that already runs, validates and builds."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from openenv.cli.arguments import add_python, target_of
from openenv.errors import InvalidRequest


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv init``."""
    add = parser.add_argument
    add("name", metavar="NAME", help="the package's name and its folder's, as in my_env")
    add("-o", "--output-dir", type=Path, default=Path(), metavar="DIR", help="make it in there")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--template", choices=("game", "code"), help="a guessing game, or a coding benchmark")
    add("--from-gym", metavar="ID", help="wrap an ID, MODULE:ID, MODULE:FUNCTION or dm_env:...")
    add("--from-pettingzoo", metavar="MODULE", help="wrap a PettingZoo environment")
    add("--from-openspiel", metavar="GAME", help="wrap an OpenSpiel game")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv init`` and return its exit status."""
    from openenv.scaffold import files, from_games
    from openenv.scaffold.names import choose_names

    names = choose_names(args.name)
    if args.from_gym is None and (args.python or args.requires):
        raise InvalidRequest("--python and --with go with --from-gym.")
    if args.template == "code":
        starter = files.coding_benchmark(names)
    elif args.from_gym is not None:
        from openenv.scaffold.from_gym import gym_wrapper

        target = args.from_gym.strip()
        target = target if target.startswith(("gym:", "dm_env:")) else f"gym:{target}"
        starter = gym_wrapper(names, target_of(args, target))
    elif args.from_pettingzoo is not None:
        starter = from_games.pettingzoo_wrapper(names, args.from_pettingzoo)
    elif args.from_openspiel is not None:
        starter = from_games.openspiel_wrapper(names, args.from_openspiel)
    else:
        starter = files.guessing_game(names)
    folder = args.output_dir.expanduser() / names.package
    files.write(files.render(names, starter), folder)
    target = shlex.quote(str(folder))
    print(
        f"Created {folder}. Try it:\n"
        f"  openenv run {target}\n"
        f"  openenv validate {target}\n"
        f"Then edit its models.py and server/{names.package}_environment.py."
    )
    return 0
