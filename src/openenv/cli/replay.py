"""Play a recording again and check every step. Exits with 1 on a difference."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from openenv.recording import ReplayReport

from openenv.cli.arguments import add_python, target_of


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv replay``."""
    add = parser.add_argument
    add("directory", metavar="DIR", help="the folder that --record wrote")
    add("--target", help="what to play it on; by default the installed environment that it names")
    add("--ignore", action="append", default=[], metavar="FIELD", help="do not compare this field")
    add("--video", metavar="FILE", help="write a .gif or .mp4 of the replay")
    add("--token", help="the token of the server at a URL (or set OPENENV_TOKEN)")
    add("--json", action="store_true", help="print one JSON object")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv replay`` and return its exit status."""
    from openenv.recording import replay

    report = replay(
        args.directory,
        target_of(args, args.target),
        ignore=args.ignore,
        video=args.video,
        token=args.token,
    )
    if args.json:
        print(json.dumps({"matches": report.matches, **dataclasses.asdict(report)}))
    else:
        for line in _lines(report):
            # Field names come from the file, and must not steer the terminal.
            print("".join(one if one.isprintable() else ascii(one)[1:-1] for one in line))
    return 0 if report.matches else 1


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _lines(report: ReplayReport) -> Iterator[str]:
    steps = _counted(report.steps, "step")
    if report.difference is None:
        yield f"No difference in {steps} of {_counted(report.episodes, 'episode')}."
    else:
        yield f"{report.member}: {report.difference}" if report.member else str(report.difference)
        yield f"{steps} matched before it, on {report.target}."
    if report.cut_off:
        yield f"The recording is cut off after {_counted(report.calls, 'whole row')}."
    if report.edited_line is not None:
        yield f"Line {report.edited_line} was edited after it was recorded."
    if report.unchecked_calls:
        yield (
            f"Not checked: {_counted(report.unchecked_calls, 'call')}, from a lost session or an "
            "interrupted call up to the next reset with a seed."
        )
    if report.new_fields:
        yield f"Not in the recording, and not compared: {', '.join(report.new_fields)}."
