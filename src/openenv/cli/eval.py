"""Evaluate a model or a policy, and keep its rollouts. The same command resumes."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from openenv._hints import unknown_name
from openenv.adapters.endings import MAX_REFUSALS
from openenv.cli.arguments import add_python, count, number, target_of
from openenv.core._util.assignments import parse_assignments
from openenv.core.containers import runtime
from openenv.core.containers.runtime.base import Provider
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest
from openenv.evaluation import Model, evaluate
from openenv.evaluation.folder import REPORT_NAME
from openenv.evaluation.summary import figures

_MODEL_FLAGS = ("model_url", "model_key_env", "request", "system", "no_tools", "extract", "images")
_PROVIDERS = {
    "process": "LocalProcessProvider",
    "uv": "UVProvider",
    "docker": "LocalDockerProvider",
    "swarm": "DockerSwarmProvider",
    "kubernetes": "KubernetesProvider",
    "ray": "RayProvider",
    "slurm": "SlurmProvider",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv eval``."""
    add = parser.add_argument
    add("target", nargs="+", help="as for `openenv run`, or the URLs of several replicas")
    add_python(parser)
    add("--out", required=True, metavar="DIR", help="the evaluation's folder")
    add("--same-code", action="store_true", help="resume though the code changed or is unknown")
    add("--token", help="the token of the server at a URL (or set OPENENV_TOKEN)")
    add("--json", action="store_true", help="print the summary as one JSON object")

    group = parser.add_argument_group("who plays (by default, random legal actions)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--policy", metavar="MODULE:FUNCTION", help="takes an observation, returns an action")
    add("--model", metavar="NAME", help="a language model")
    add = group.add_argument
    add("--model-url", metavar="URL", help="an OpenAI-compatible base, ending in /v1")
    add("--model-key-env", metavar="NAME", help="the variable that holds the endpoint's key")
    add("--request", action="append", default=[], metavar="KEY=VALUE", help="as in temperature=1")
    add("--system", metavar="TEXT", help="the system message, or @FILE")
    add("--no-tools", action="store_true", help="offer no tools: each reply is the action")
    add("--extract", metavar="REGEX", help="finds the action in a plain reply")
    add("--images", action="store_true", help="show the model the environment's picture")
    add("--retries", type=int, default=Model.retries, metavar="N", help="after a 429 or 5xx (5)")
    add("--model-timeout", type=number, default=Model.timeout, metavar="SECONDS", help="(600)")

    add = parser.add_argument_group("in a game of several agents").add_argument
    add("--seat", metavar="AGENT", help="the agent that the player is (each in turn)")
    add("--others", metavar="WHO", help="random, self, MODULE:FUNCTION or model:NAME")
    add("--others-url", metavar="URL", help="the endpoint of model:NAME (--model-url)")
    add("--others-key-env", metavar="NAME", help="the variable that holds that endpoint's key")

    group = parser.add_argument_group("what is played")
    add = group.add_mutually_exclusive_group().add_argument
    add("--tasks", type=Path, metavar="FILE", help="a JSONL or CSV file of reset options")
    add("--split", metavar="NAME", help="a split of the environment's own tasks")
    add("--episodes", type=count, metavar="N", help="this many seeds (1)")
    add = group.add_argument
    add("--limit", type=count, metavar="N", help="only the first N tasks")
    add("--rollouts", type=count, default=1, metavar="K", help="for each task, from one start (1)")
    add("--concurrency", type=count, metavar="C", help="rollouts at once (16 for a model, else 1)")
    add("--seed", type=int, default=0, metavar="N", help="the first task's; each next one adds 1")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a reset option")
    add("--max-steps", type=count, metavar="N", help="stop a rollout there (100 for a model)")
    add("--keep-state", action="store_true", help="put the last state in each rollout's row")

    add = parser.add_argument_group(
        "where it is served (by default, in a process here)"
    ).add_argument
    add("--provider", metavar="NAME", help=f"{', '.join(_PROVIDERS)} or MODULE:FUNCTION")
    add("--provider-option", action="append", default=[], metavar="KEY=VALUE", help="as replicas=8")

    add = parser.add_argument_group("how it is scored").add_argument
    add("--pass-threshold", type=number, default=1.0, metavar="X", help="the least return (1)")
    add("--max-refusals", type=count, default=MAX_REFUSALS, metavar="N", help="in a row (5)")
    add("--step-timeout", type=number, metavar="SECONDS", help="for a server that is started")
    add("--reward-on-timeout", type=number, metavar="X", help="(the rewards so far)")
    add("--reward-on-error", type=number, metavar="X", help="score the environment's exceptions")


def _players(args: argparse.Namespace) -> tuple[Model | str | None, Model | str | None]:
    """Return the player and the others. The flags for a model hold for both."""
    others: Model | str | None = args.others
    if str(others).startswith("model:"):
        if args.others_url is None and args.model_url is None:
            raise InvalidRequest(f"--others {others} needs --others-url or --model-url.")
        # The player's key stays with the player's endpoint.
        key_env = args.others_key_env or (None if args.others_url else args.model_key_env)
        name = args.others.removeprefix("model:")
        others = _model(args, name, args.others_url or args.model_url, key_env)
    elif args.others_url or args.others_key_env:
        raise InvalidRequest("--others-url and --others-key-env need --others model:NAME.")
    if args.model is None:
        given = [name for name in _MODEL_FLAGS if getattr(args, name)]
        if given and not isinstance(others, Model):
            raise InvalidRequest(f"--{given[0].replace('_', '-')} needs --model NAME.")
        return args.policy, others
    if args.model_url is None:
        raise InvalidRequest("--model needs --model-url, such as http://localhost:8000/v1.")
    return _model(args, args.model, args.model_url, args.model_key_env), others


def _model(args: argparse.Namespace, name: str, url: str, key_env: str | None) -> Model:
    system = args.system
    if system and system.startswith("@"):
        system = parse_assignments([f"system={system}"])["system"]
    return Model(
        name,
        url,
        key_env=key_env,
        request=parse_assignments(args.request),
        system=system,
        tools=not args.no_tools,
        extract=args.extract,
        images=args.images,
        retries=max(0, args.retries),
        timeout=args.model_timeout,
    )


def _provider(args: argparse.Namespace) -> Provider | None:
    name = args.provider
    if name is None:
        if args.provider_option:
            raise InvalidRequest("--provider-option needs --provider NAME.")
        return None
    if ":" not in name and name not in _PROVIDERS:
        raise InvalidRequest(unknown_name("provider", name, _PROVIDERS))
    for word in args.provider_option:
        if "=" not in word:
            raise InvalidRequest(f"Write --provider-option as KEY=VALUE, not {word!r}.")
    make = import_object(name) if ":" in name else getattr(runtime, _PROVIDERS[name])
    try:
        provider = make(**parse_assignments(args.provider_option))
    except TypeError as error:
        raise InvalidRequest(f"--provider {name} cannot be made: {error}.") from error
    if not isinstance(provider, Provider):
        raise InvalidRequest(f"{name} returned {type(provider).__name__}, which is no provider.")
    return provider


def run(args: argparse.Namespace) -> int:
    """Run ``openenv eval``. The exit status is 1 if a rollout ended in an error."""
    player, others = _players(args)
    summary = evaluate(
        target_of(args, args.target[0] if len(args.target) == 1 else args.target),
        args.out,
        player,
        seat=args.seat,
        others=others,
        tasks=args.tasks or args.episodes,
        split=args.split,
        limit=args.limit,
        rollouts=args.rollouts,
        concurrency=args.concurrency,
        seed=args.seed,
        options=parse_assignments(args.set),
        max_steps=args.max_steps,
        max_refusals=args.max_refusals,
        pass_threshold=args.pass_threshold,
        step_timeout=args.step_timeout,
        reward_on_timeout=args.reward_on_timeout,
        reward_on_error=args.reward_on_error,
        keep_state=args.keep_state,
        same_code=args.same_code,
        token=args.token,
        provider=_provider(args),
    )
    if args.json:
        print(json.dumps(summary))
    else:
        shown = figures(summary)
        width = max(9, *(len(value) for _, value, _ in shown))
        for name, value, remark in shown:
            print(f"{name:<17}{value:>{width}}  {remark}".rstrip())
        print(f"See {Path(args.out, REPORT_NAME)}")
    if not summary["errors"]:
        return 0
    # The text may be an endpoint's or an environment's, and must not steer the terminal.
    cause = next(iter(summary["commonest_errors"]))
    print(
        f"error: {summary['errors']:,} of {summary['rollouts']:,} rollouts broke, and the same "
        f"command plays them again. The commonest cause: {ascii(cause)[1:-1]}",
        file=sys.stderr,
    )
    return 1
