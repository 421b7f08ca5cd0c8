"""Serve an environment. Each flag also has an OPENENV_* variable."""

from __future__ import annotations

import argparse
import gc

from openenv.cli.arguments import add_python, target_of
from openenv.core.env_server.config import add_flags, read_flags
from openenv.core.loading.targets import load_app


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default=".",
        help="an installed name, a folder, module:app, gym:ID, pettingzoo:MODULE, "
        "openspiel:GAME, textarena:ID, reasoning-gym:NAME or code:PATH",
    )
    add_flags(parser)
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    flags = read_flags(args)
    gc.disable()  # These imports make many objects, and next to no garbage.
    from openenv.core.env_server import http_server  # noqa: F401  (every environment needs it)
    from openenv.core.env_server.serving import run_server
    from openenv.core.worker.template import early_fork

    gc.freeze()
    gc.enable()
    with early_fork.after_import():
        served = load_app(target_of(args, args.target))
    run_server(served, flags)
    return 0
