"""Play an environment and check that it keeps the contract. Exits with 1 on a failure."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import json
import math
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

from openenv.cli.arguments import add_python, target_of
from openenv.errors import InvalidRequest

if TYPE_CHECKING:
    from openenv.conformance.outcomes import Outcome

_MARKS = {"passed": "ok", "failed": "FAIL", "skipped": "skip", "waived": "warn"}


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"needs a number above 0, not {text!r}")
        return value

    return number


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv validate``."""
    add = parser.add_argument
    add("target", nargs="?", metavar="TARGET", help="as for `openenv run` (default: this folder)")
    add("--url", help="a running server, in any language, in place of TARGET")
    add("--token", help="the server's token (or set OPENENV_TOKEN)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a reset option")
    add(
        "--policy", metavar="MODULE:FUNCTION", help="chooses actions, where random ones will not do"
    )
    add("--max-steps", type=_positive(int), default=100, metavar="N", help="in each episode")
    add("--max-tasks", type=_positive(int), metavar="N", help="to audit (default: all)")
    add("--timeout", type=_positive(float), default=30, metavar="S", help="for each call")
    add("--lenient", action="store_true", help="only warn of what OpenEnv does not require")
    add("--json", action="store_true", help="print one JSON object")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv validate`` and return its exit status."""
    from openenv.conformance.probe import Plan
    from openenv.conformance.suite import run_checks
    from openenv.core._util.assignments import parse_assignments
    from openenv.core.client.stream import shown_target
    from openenv.evaluation.policies import load_policy

    if args.url is not None and args.target is not None:
        raise InvalidRequest("Give a TARGET or --url, not both.")
    if args.url is None:
        target = args.target or "."
    else:
        target = args.url if "://" in args.url else f"http://{args.url}"
    target = target_of(args, target)
    options = parse_assignments(args.set)
    for name in options.keys() & {"seed", "episode_id"}:
        raise InvalidRequest(f"The checks choose their own {name}. Leave it out of --set.")
    policy = load_policy(args.policy) if args.policy else None
    outcomes = []
    for outcome in run_checks(
        target, Plan(args.timeout, args.max_steps, options, policy, args.max_tasks), args.token
    ):
        if args.lenient and not outcome.required:
            outcome = dataclasses.replace(outcome, status="waived")
        outcomes.append(outcome)
        if not args.json:
            print(_lines(outcome), flush=True)
    counts: collections.Counter[str] = collections.Counter(one.status for one in outcomes)
    exports = next((one.status == "passed" for one in outcomes if one.id == "export"), None)
    if args.json:
        report = {"target": shown_target(target), "passed": not counts["failed"]}
        checks = [dataclasses.asdict(one) for one in outcomes]
        print(json.dumps(report | {"can_be_saved": bool(exports), "checks": checks}))
    else:
        if exports is None and not counts["failed"]:
            print("It cannot be saved. For checkpoints, set auto_checkpoint = True on its class.")
            print("If its state is in native code, define export_state and import_state instead.")
        print(", ".join(f"{counts[status]} {status}" for status in _MARKS if counts[status]))
    return 1 if counts["failed"] else 0


def _lines(outcome: Outcome) -> str:
    head = f"{_MARKS[outcome.status]:<5}{outcome.id:<12}"
    # A server's own text must not reach the terminal as control codes.
    detail = "".join(c if c.isprintable() or c == "\n" else "?" for c in outcome.detail or "")
    if outcome.status == "skipped":
        return head + detail
    if outcome.status == "passed":
        return head + outcome.description + (f" ({detail})" if detail else "")
    advice = f"{detail}\nFix: {outcome.fix}"
    if outcome.status == "failed" and not outcome.required:
        advice += "\nOpenEnv does not require this, so --lenient passes it."
    return head + textwrap.indent(advice, " " * len(head)).lstrip()
