"""Build an environment's image."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openenv.cli.arguments import add_python, target_of
from openenv.errors import InvalidRequest, ProviderError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv build``."""
    add_sources(parser)
    add = parser.add_argument
    add("--export", type=Path, metavar="DIR", help="only write the context, for another builder")
    add("--apptainer", action="store_true", help="build atari-env.sif, or --tag's path, with it")


def add_sources(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that say what to build."""
    add = parser.add_argument
    add("target", nargs="?", default=".", metavar="TARGET", help="a folder, a name, gym:ID, ...")
    add_python(parser)
    add("-t", "--tag", help="the image's name (default: atari_env gives atari-env:latest)")
    add("--build-arg", action="append", default=[], metavar="K=V", help="for the Dockerfile")
    add("-f", "--dockerfile", metavar="FILE", help="default: Dockerfile, then server/Dockerfile")
    add("-c", "--context", metavar="DIR", help="send this folder, which contains the environment")
    add("--allow", action="append", default=[], metavar="PATH", help="include this, secret or not")
    add("--no-cache", action="store_true", help="reuse no layer of an earlier build")


def log(line: str) -> None:
    """Show a line of progress."""
    print(line, file=sys.stderr, flush=True)


@contextmanager
def log_shown() -> Iterator[None]:
    """Leave a builder's log out of its error, as it is on the screen already."""
    try:
        yield
    except ProviderError as error:
        raise ProviderError(error.details.get("summary", str(error))) from error


def build_arguments(args: argparse.Namespace) -> dict[str, str]:
    """Return the values of ``--build-arg`` by name."""
    return dict(map(_name_and_value, args.build_arg))


def run(args: argparse.Namespace) -> int:
    """Run ``openenv build`` and return its exit status."""
    from openenv.core.containers.images.build import build_image, export_context

    args.target = target_of(args, args.target)
    if args.export and (args.tag or args.no_cache or (args.build_arg and not args.apptainer)):
        raise InvalidRequest("With --export, give --tag and the like to the other builder.")
    sources = {"dockerfile": args.dockerfile, "context": args.context, "allow": args.allow}
    with log_shown():
        if args.apptainer:
            _run_apptainer(args)
        elif args.export:
            export_context(args.target, args.export, log=log, **sources)
            folder = shlex.quote(str(args.export))
            print(f"Wrote {args.export}. Build it with: docker build {folder}")
        else:
            how = {"tag": args.tag, "build_args": build_arguments(args), "no_cache": args.no_cache}
            print(f"Built {build_image(args.target, log=log, **how, **sources)}")
    return 0


def _run_apptainer(args: argparse.Namespace) -> None:
    from openenv.core.containers.images import apptainer

    build_args = build_arguments(args)
    base = build_args.pop("BASE_IMAGE", None)
    if build_args or args.dockerfile or args.context:
        raise InvalidRequest(
            "--apptainer reads no Dockerfile, and no argument but BASE_IMAGE. For other steps, "
            "add --export DIR and edit the definition there."
        )
    if args.export:
        apptainer.export_definition(args.target, args.export, base=base, allow=args.allow, log=log)
        command = f"apptainer build IMAGE.sif {apptainer.DEFINITION_NAME}"
        print(f"Wrote {args.export}. In that folder, build it with: {command}")
        return
    image = apptainer.build_apptainer_image(
        args.target,
        args.tag and Path(args.tag),
        base=base,
        no_cache=args.no_cache,
        allow=args.allow,
        log=log,
    )
    print(f"Built {image}")


def _name_and_value(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not name or not equals:
        raise InvalidRequest(f"Write --build-arg {argument!r} as NAME=VALUE.")
    return name, value
