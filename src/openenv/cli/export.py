"""Turn an evaluation or a recording into training data."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from openenv.cli.arguments import add_python, number, target_of
from openenv.errors import InvalidRequest
from openenv.evaluation import exporting


class Format(NamedTuple):
    """One choice of ``--format``."""

    #: Takes DIR, ``--out`` and ``--min-return``. Returns how many items it wrote.
    write: Callable[..., int]
    #: What one item is called.
    item: str
    #: It replays a recording, and so takes the keywords ``target``, ``ignore`` and ``token``.
    replays: bool = False


def _write_minari(*arguments: Any, **keywords: Any) -> int:
    from openenv.recording.minari import write_minari

    return write_minari(*arguments, **keywords)


FORMATS = {
    "sft": Format(exporting.write_sft, "conversation"),
    "dpo": Format(exporting.write_dpo, "pair"),
    "grpo": Format(exporting.write_grpo, "task"),
    "minari": Format(_write_minari, "episode", replays=True),
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv export``."""
    add = parser.add_argument
    add("directory", metavar="DIR", help="the folder of an evaluation or a recording")
    add("--format", required=True, choices=FORMATS)
    add("--out", required=True, metavar="PATH", help="where to write")
    add("--min-return", type=number, metavar="X", help="keep only what earned this much or more")
    add("--target", help="for minari: what to replay on; by default what the recording names")
    add("--ignore", action="append", metavar="FIELD", help="for minari: do not compare this field")
    add("--token", help="for minari: the token of the server at a URL (or set OPENENV_TOKEN)")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv export`` and return its exit status."""
    source, out = Path(args.directory).expanduser(), Path(args.out).expanduser()
    args.target = target_of(args, args.target)
    write, item, replays = FORMATS[args.format]
    given = {name: one for name in ("target", "ignore", "token") if (one := getattr(args, name))}
    if given and not replays:
        raise InvalidRequest(f"--{next(iter(given))} goes only with --format minari.")
    count = write(source, out, args.min_return, **given)
    print(f"Wrote {count:,} {item}{'' if count == 1 else 's'} to {out}.")
    return 0
