"""Publish an environment, as an image in a registry or as a Hugging Face Space."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openenv.cli.arguments import target_of
from openenv.cli.build import add_sources, build_arguments, log, log_shown
from openenv.errors import InvalidRequest

_MOST_SHOWN = 40


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv push``."""
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--registry", metavar="HOST/PATH", help="build the image, and push it there")
    add("--space", "--repo-id", metavar="OWNER/NAME", help="replace the files of this Space")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--public", action="store_true", help="let anyone see the Space")
    add("--private", action="store_true", help="let only its owner see it (the default)")
    add = parser.add_argument
    add("-y", "--yes", action="store_true", help="replace a Space that was made in another way")
    add("--dry-run", action="store_true", help="list the files and send nothing")
    add_sources(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv push`` and return its exit status."""
    args.target = target_of(args, args.target)
    (_to_registry if args.space is None else _to_space)(args)
    return 0


def _to_registry(args: argparse.Namespace) -> None:
    from openenv.core.containers.images import publish
    from openenv.core.containers.images.build import build_context, default_image
    from openenv.core.containers.images.screening import screen_arguments

    if args.private or args.public:
        flag = "--public" if args.public else "--private"
        raise InvalidRequest(f"{flag} is for a Space. A registry has settings of its own.")
    image = publish.image_in(args.registry, args.tag or default_image(args.target))
    build_args = build_arguments(args)
    screen_arguments(build_args, args.allow)
    with _context(args) as context, log_shown():
        _list(context, image, args.dry_run)
        if not args.dry_run:
            build_context(context, image, build_args, args.no_cache, log)
            publish.push_image(image, log)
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
        _list(context, f"the Space {space_id}", args.dry_run)
        if args.dry_run:
            return
        commit, private = publish.push_space(
            context, space_id, args.public, lambda files: args.yes or _ask(space_id, files)
        )
    if private:
        log("The Space is private. Its settings on the Hub can make it public.")
    print(f"Pushed {space_id}@{commit}")


def _ask(space_id: str, files: list[str]) -> bool:
    log(f"The Space {space_id} was made in another way, and holds:")
    _show(files)
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    log("Replace these files? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def _context(args: argparse.Namespace) -> Iterator[Path]:
    from openenv.core.containers.images.build import export_context
    from openenv.core.containers.labels import scratch_folder

    with scratch_folder() as folder:
        sources = {"dockerfile": args.dockerfile, "context": args.context}
        export_context(args.target, folder, published=True, allow=args.allow, log=log, **sources)
        yield folder


def _list(context: Path, destination: str, dry_run: bool) -> None:
    files = sorted(filter(Path.is_file, context.rglob("*")))
    names = [path.relative_to(context).as_posix() for path in files]
    size = sum(path.stat().st_size for path in files) / 2**20
    total = f"{len(files):,} files, of {size:.1f} MiB,"
    if dry_run:
        print(*map(_printable, names), sep="\n")
        log(f"{total} would go to {destination}.")
    else:
        log(f"{total} are for {destination}. Apart from this runtime, they are:")
        _show([name for name in names if not name.startswith(".openenv/runtime/")])


def _show(names: list[str]) -> None:
    for name in names[:_MOST_SHOWN]:
        log(f"  {_printable(name)}")
    if len(names) > _MOST_SHOWN:
        log(f"  and {len(names) - _MOST_SHOWN:,} more")


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
