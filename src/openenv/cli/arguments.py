"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import math
from typing import TypeVar

from openenv.core.loading.own_python import with_python

T = TypeVar("T")


def add_python(parser: argparse.ArgumentParser) -> None:
    """Add the flags that give a benchmark its own Python."""
    parser.add_argument(
        "--python",
        help="the benchmark's own Python: a version, an interpreter or an environment's folder",
    )
    parser.add_argument(
        "--with",
        dest="requires",
        action="append",
        metavar="PACKAGE",
        help="a package or a requirements file for the benchmark's own, cached environment",
    )


def target_of(args: argparse.Namespace, target: T) -> T | str:
    """Return the target, with the Python that those flags give it."""
    return with_python(target, args.python, args.requires)


def count(text: str) -> int:
    """Read a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not {text!r}")
    return int(text)


def number(text: str) -> float:
    """Read a finite number."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise argparse.ArgumentTypeError(f"needs a number, not {text!r}")
