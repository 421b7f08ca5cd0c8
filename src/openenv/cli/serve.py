"""Serve an environment. Each flag also has an OPENENV_* variable."""

from __future__ import annotations

import argparse

from openenv.core import server_config
from openenv.core.targets import load_app


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", nargs="?", default=".", help="an installed name, a folder, module:app or gym:ID"
    )
    server_config.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    from openenv.core.env_server.serving import run_server

    flags = server_config.read_flags(args)
    run_server(load_app(args.target), flags)
    return 0
