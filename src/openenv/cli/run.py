"""Play episodes, with random legal actions by default, and report returns and speed."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import statistics
from typing import Any

from tqdm import tqdm

from openenv.cli.arguments import add_python, count, target_of
from openenv.core._util.assignments import parse_assignments
from openenv.core._util.seeds import draw_seed
from openenv.core.client.stream import shown_target
from openenv.core.connecting import built_with, connect
from openenv.core.env.description import ServedDescription
from openenv.errors import InvalidRequest
from openenv.evaluation.episodes import Episode, play_episodes
from openenv.evaluation.policies import load_policy
from openenv.recording import VideoWriter, record
from openenv.recording.preparing import check_destination


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``openenv run``."""
    add = parser.add_argument
    add(
        "target",
        help="an installed name, a folder, module:app, gym:ID, pettingzoo:MODULE, openspiel:GAME, "
        "textarena:ID, reasoning-gym:NAME, code:PATH, "
        "docker:IMAGE or a URL",
    )
    add("--episodes", type=count, default=1, metavar="N")
    add("--seed", type=int, metavar="N", help="the first episode's seed; each next one adds 1")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a reset option")
    add("--policy", metavar="MODULE:FUNCTION", help="takes an observation, returns an action")
    add("--seat", metavar="AGENT", help="the agent to play in a game of several (each in turn)")
    add("--others", metavar="WHO", help="random, self (the default), MODULE:FUNCTION or model:NAME")
    add("--max-steps", type=count, default=1_000_000, metavar="N", help="stop an episode there")
    add("--record", metavar="DIR", help="store the episodes there, for `openenv replay`")
    add("--record-observations", action="store_true", help="store them in full, not only digests")
    add("--video", metavar="FILE", help="write a .gif or .mp4 of the episodes")
    add("--token", help="the token of the server at a URL (or set OPENENV_TOKEN)")
    add("--json", action="store_true", help="print one JSON object")
    add_python(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``openenv run`` and return its exit status."""
    args.target = target_of(args, args.target)
    options = parse_assignments(args.set)
    policy = load_policy(args.policy) if args.policy else None
    seed = options.pop("seed", None) if args.seed is None else args.seed
    if seed is not None and type(seed) is not int:
        raise InvalidRequest(f"The seed must be a whole number, not {seed!r}.")
    if args.record is not None:
        check_destination(args.record)
    elif args.record_observations:
        raise InvalidRequest("--record-observations needs --record DIR.")
    episodes: list[Episode] = []
    with contextlib.ExitStack() as stack:
        video = None if args.video is None else stack.enter_context(VideoWriter(args.video))
        variables = built_with(args.target, options)
        env = stack.enter_context(connect(args.target, env_vars=variables, token=args.token).sync())
        if args.record is not None:
            stack.enter_context(
                record(env, args.record, observations=args.record_observations, target=args.target)
            )
            option = env.describe().episode_options.get("seed")
            if seed is None and option is not None:
                # Here, so that it seeds the random policy too. The server's own comes first.
                seed = draw_seed() if option.get("default") is None else option["default"]
        bar = stack.enter_context(
            tqdm(
                total=args.episodes, unit="episode", disable=None, delay=1, leave=False, miniters=0
            )
        )
        steps = 0

        def film() -> None:
            if video is not None:
                video.capture(env)

        def show_step() -> None:
            nonlocal steps
            steps += 1
            film()
            if not bar.disable:
                bar.set_postfix_str(f"{steps:,} steps", refresh=False)
                bar.update(0)

        for episode in play_episodes(
            env,
            args.episodes,
            seed=seed,
            options=options,
            policy=policy,
            seat=args.seat,
            others=args.others,
            max_steps=args.max_steps,
            on_reset=film,
            on_step=show_step,
        ):
            episodes.append(episode)
            bar.update()
            if not args.json:
                bar.write(_episode_line(len(episodes), episode))
        report = _report(args.target, env.describe(), episodes, steps)
    print(json.dumps(report) if args.json else _summary(report))
    return 0


def _episode_line(number: int, episode: Episode) -> str:
    differs = episode.score not in (None, episode.total_reward)
    score = f", score {episode.score:g}" if differs else ""
    seat = "" if episode.seat is None else f" as {episode.seat}"
    return (
        f"episode {number}{seat}: return {episode.total_reward:g}{score}, "
        f"{episode.steps:,} steps, {episode.end}"
    )


def _report(
    target: str, description: ServedDescription, episodes: list[Episode], steps: int
) -> dict[str, Any]:
    seconds = sum(one.seconds for one in episodes)
    report = {
        "target": shown_target(target),
        "settings": description.settings,
        "episodes": [dataclasses.asdict(one) for one in episodes],
        "mean_return": statistics.fmean(one.total_reward for one in episodes),
        "steps": steps,
        "steps_per_second": steps / seconds if seconds else 0.0,
    }
    normalised = [one.normalised_score for one in episodes if one.normalised_score is not None]
    if normalised and description.score is not None:
        report["normalised_score"] = {
            "label": description.score.label,
            "mean": statistics.fmean(normalised),
            "credit": description.score.credit,
        }
    return report


def _summary(report: dict[str, Any]) -> str:
    summary = f"mean return {report['mean_return']:g}, {report['steps_per_second']:,.0f} steps/s"
    if score := report.get("normalised_score"):
        summary += f"\n{score['label']}: {score['mean']:.1%}"
        summary += f" ({score['credit']})" if score["credit"] else ""
    return summary
