"""Publish an environment, as an image in a registry or as a Hugging Face Space."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openenv.cli.build import add_sources, build_with_docker, log, log_shown
from openenv.errors import InvalidRequest


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv push``."""
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--registry", metavar="HOST/PATH", help="build the image, and push it there")
    add("--space", "--repo-id", metavar="OWNER/NAME", help="replace the files of this Space")
    parser.add_argument("--private", action="store_true", help="make a new Space private")
    parser.add_argument("--dry-run", action="store_true", help="list the files and send nothing")
    add_sources(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv push`` and return its exit status."""
    (_to_registry if args.space is None else _to_space)(args)
    return 0


def _to_registry(args: argparse.Namespace) -> None:
    from openenv.core.containers.images import publish
    from openenv.core.containers.images.build import default_image

    if args.private:
        raise InvalidRequest("--private is for a Space. A registry has settings of its own.")
    image = publish.image_in(args.registry, args.tag or default_image(args.target))
    if args.dry_run:
        with _context(args) as context:
            _list(context, image)
        return
    with log_shown():
        publish.push_image(build_with_docker(args, image, published=True), log)
    print(f"Pushed {image}")


def _to_space(args: argparse.Namespace) -> None:
    from openenv.core.containers.images import publish

    if args.tag or args.build_arg or args.no_cache or args.context:
        raise InvalidRequest(
            "The Hub builds a Space from its folder, so --tag, --build-arg, --no-cache and "
            "--context do not apply."
        )
    space_id = publish.space_named(args.space)
    with _context(args) as context:
        publish.make_space(context)
        if args.dry_run:
            _list(context, f"the Space {space_id}")
        else:
            print(f"Pushed {space_id}@{publish.push_space(context, space_id, args.private)}")


@contextmanager
def _context(args: argparse.Namespace) -> Iterator[Path]:
    from openenv.core.containers.images.build import export_context
    from openenv.core.containers.labels import scratch_folder

    with scratch_folder() as folder:
        sources = {"dockerfile": args.dockerfile, "context": args.context}
        export_context(args.target, folder, published=True, log=log, **sources)
        yield folder


def _list(context: Path, destination: str) -> None:
    files = sorted(filter(Path.is_file, context.rglob("*")))
    for name in (path.relative_to(context).as_posix() for path in files):
        print(name if name.isprintable() else ascii(name))
    size = sum(path.stat().st_size for path in files) / 2**20
    log(f"{len(files):,} files, of {size:.1f} MiB, would go to {destination}.")
