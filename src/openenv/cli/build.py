"""Build an environment's image."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from openenv.errors import InvalidRequest, ProviderError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv build``."""
    add = parser.add_argument
    add("target", nargs="?", default=".", metavar="TARGET", help="a folder or an installed name")
    add("-t", "--tag", help="the image's name (default: atari_env gives atari-env:latest)")
    add("--build-arg", action="append", default=[], metavar="K=V", help="for the Dockerfile")
    add("-f", "--dockerfile", metavar="FILE", help="default: Dockerfile, then server/Dockerfile")
    add("-c", "--context", metavar="DIR", help="send this folder, which contains the environment")
    add("--no-cache", action="store_true", help="reuse no layer of an earlier build")
    add("--export", type=Path, metavar="DIR", help="only write the context, for another builder")


def run(args: argparse.Namespace) -> int:
    """Run ``openenv build`` and return its exit status."""
    from openenv.core.containers.images.build import build_image, export_context

    def log(line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    sources = {"dockerfile": args.dockerfile, "context": args.context}
    if args.export:
        if args.tag or args.build_arg or args.no_cache:
            raise InvalidRequest("With --export, give --tag and the like to the other builder.")
        export_context(args.target, args.export, log=log, **sources)
        print(f"Wrote {args.export}. Build it with: docker build {shlex.quote(str(args.export))}")
        return 0
    build_args = dict(map(_name_and_value, args.build_arg))
    try:
        tag = build_image(
            args.target,
            tag=args.tag,
            build_args=build_args,
            no_cache=args.no_cache,
            log=log,
            **sources,
        )
    except ProviderError as error:  # The log is on the screen already.
        raise ProviderError(error.details.get("summary", str(error))) from error
    print(f"Built {tag}")
    return 0


def _name_and_value(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not name or not equals:
        raise InvalidRequest(f"Write --build-arg {argument!r} as NAME=VALUE.")
    return name, value
