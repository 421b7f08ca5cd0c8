"""Put evaluations side by side, with their differences paired by task."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from openenv.cli.arguments import number
from openenv.evaluation import folder
from openenv.evaluation.comparing import compare_runs, open_runs
from openenv.evaluation.comparison_page import page_lines
from openenv.evaluation.comparison_text import text_lines


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv compare``."""
    add = parser.add_argument
    add("directories", nargs="+", metavar="DIR", help="two or more; the first is the baseline")
    add("--json", action="store_true", help="print the comparison as one JSON object")
    add("--out", type=Path, metavar="FILE.html", help="also write a page, with the transcripts")
    add("--pass-threshold", type=number, metavar="X", help="the least return (the first run's)")


def run(args: argparse.Namespace) -> int:
    """Run ``openenv compare`` and return its exit status."""
    runs = open_runs(args.directories, args.pass_threshold)
    result = compare_runs(runs)
    if args.out:
        out = args.out.expanduser()
        folder.check_output(out, [one.path for one in runs], "comparison.html")
        with folder.replacing(out) as file:
            for line in page_lines(result, runs):
                print(line, file=file)
    if args.json:
        print(json.dumps(result))
    else:
        print(*text_lines(result), *(["", f"See {args.out}"] if args.out else []), sep="\n")
    return 0
