"""The ``openenv`` command. Each subcommand has a module here."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from openenv import __version__
from openenv.errors import OpenEnvError

_COMMANDS = (
    "run",
    "eval",
    "compare",
    "serve",
    "init",
    "validate",
    "build",
    "push",
    "replay",
    "view",
    "export",
    "clean",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="openenv", description="Serve and play RL environments.")
    parser.add_argument("--version", action="version", version=f"openenv-runtime {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    # Loading only the command that was named keeps each one's start quick.
    for name in [one for one in arguments[:1] if one in _COMMANDS] or _COMMANDS:
        module = importlib.import_module(f"openenv.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.configure(command)
        command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status. ``argv`` defaults to the command line."""
    arguments = sys.argv[1:] if argv is None else argv
    args = _parser(arguments).parse_args(arguments)
    if arguments[0] != "serve":  # A server's warnings are for its author, who needs the line.
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        status: int = args.handler(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OpenEnvError, OSError) as error:
        if os.environ.get("OPENENV_LOG_LEVEL", "").lower() == "debug":
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
