"""Show a recording in the playground, with a slider over its steps."""

from __future__ import annotations

import argparse

from openenv.cli.arguments import add_python, target_of


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv view``."""
    add = parser.add_argument
    add("directory", metavar="DIR", help="the folder that --record wrote")
    add("--target", help="what to play it on; by default the installed environment that it names")
    add("--token", help="the token of the server at a URL (or set OPENENV_TOKEN)")
    add("-p", "--port", default="0", help="the page's port on 127.0.0.1; by default a free one")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv view`` until it is interrupted, and return its exit status."""
    from openenv.core.env_server.serving import run_server
    from openenv.recording.viewing import viewer_app

    with viewer_app(args.directory, target_of(args, args.target), args.token) as app:
        # As flags, so that no variable meant for `openenv serve` overrides them.
        run_server(app, {"host": "127.0.0.1", "port": args.port, "isolation": "none"})
    return 0
