"""Remove the containers, services, pods and jobs that killed programs left, or cached Pythons."""

from __future__ import annotations

import argparse
import sys

from openenv.core.loading.builds import Build, builds
from openenv.errors import ProviderError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv clean``."""
    add = parser.add_argument
    add("--all", action="store_true", help="also those of running programs and of other machines")
    add("--pythons", action="store_true", help="only benchmarks' cached Python environments")
    add("--dry-run", action="store_true", help="list them and remove nothing")
    add("--namespace", help="the Kubernetes namespace (default: the context's)")
    add("--context", help="the kubeconfig context (default: the current one)")


def run(args: argparse.Namespace) -> int:
    """Run ``openenv clean`` and return its exit status."""
    from openenv.core.containers.labels import is_orphaned
    from openenv.core.containers.runtime import cleanup

    if args.pythons:
        return _clean_pythons(args.dry_run)
    places = {
        "Slurm": cleanup.in_slurm(),
        "temporary folders": cleanup.in_scratch(),
        "Docker": cleanup.in_docker(),
        "Kubernetes": cleanup.in_kubernetes(args.namespace, args.context),
    }
    leftovers: list[cleanup.Leftover] = []
    for place, found in places.items():
        try:
            leftovers += found
        except (ProviderError, OSError) as error:
            if place == "Kubernetes" and (args.namespace or args.context):
                raise
            print(f"Skipped {place}: {str(error).partition('. ')[0]}.", file=sys.stderr)

    chosen = [one for one in leftovers if args.all or is_orphaned(one.owner)]
    status = 0
    for leftover in chosen:
        try:
            if not args.dry_run:
                leftover.remove()
            print("Would remove" if args.dry_run else "Removed", leftover.description)
        except (ProviderError, OSError) as error:
            print(f"Could not remove {leftover.description}: {error}", file=sys.stderr)
            status = 1
    if kept := len(leftovers) - len(chosen):
        print(f"Kept {kept} whose program runs, or ran on another machine. --all removes them.")
    elif not chosen:
        print("Nothing to remove.")
    for build in builds():
        print(f"--pythons would remove {_describe(build)}", file=sys.stderr)
    return status


def _clean_pythons(dry_run: bool) -> int:
    cached = list(builds())
    for build in cached:
        if dry_run:
            print("Would remove", _describe(build))
        elif build.remove():
            print("Removed", _describe(build))
        else:
            print(f"Kept {_describe(build)}, which is in use.")
    if not cached:
        print("Nothing to remove.")
    return 0


def _describe(build: Build) -> str:
    return f"{build.folder} ({build.own.flags() if build.own else 'unfinished'})"
