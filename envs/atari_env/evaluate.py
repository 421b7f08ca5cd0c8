"""Evaluates a policy on the 57 benchmark games: ``python -m atari_env.evaluate``."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from atari_env import report
from atari_env.client import AtariEnv
from atari_env.games import parse_game
from atari_env.scores import ATARI57, CREDIT
from atari_env.settings import AtariSettings, resolve_settings
from openenv.core.inputs import parse_assignments
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.evaluation import connect, load_policy, play_episodes


@dataclass(frozen=True)
class _Plan:
    policy: str | None
    episodes: int
    seed: int
    #: Every setting of each game, so that a server's own defaults play no part.
    games: list[AtariSettings]


def _play_game(url: str, plan: _Plan, settings: AtariSettings) -> report.GameResult:
    policy = load_policy(plan.policy) if plan.policy else None
    scores = []
    with connect(url).sync() as env:
        for seed in range(plan.seed, plan.seed + plan.episodes):
            # A policy that draws from these plays the same whichever process runs it.
            random.seed(seed)
            np.random.seed(seed % 2**32)
            (episode,) = play_episodes(env, 1, seed=seed, options=dict(settings), policy=policy)
            if episode.score is None:
                raise InvalidRequest(f"The server at {url} reports no Atari score.")
            scores.append(episode.score)
        state = env.state()
    protocol = {"policy": plan.policy or "random", "seed": plan.seed} | {
        name: state[name]
        for name in (*AtariSettings.model_fields, "ale_version")
        if name != "game_name"
    }
    return report.GameResult(settings.game_name, scores, protocol)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()


def _play_games(url: str, plan: _Plan, workers: int) -> Iterator[report.GameResult]:
    """Yield each game's result as it finishes. The first failure ends all the others."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _follow_parent) as pool:
        try:
            games = {pool.submit(_play_game, url, plan, game): game for game in plan.games}
            for future in tqdm(as_completed(games), total=len(games), unit="game", disable=None):
                if error := future.exception():
                    game = games[future].game_name
                    raise OpenEnvError(f"{game}: {error}") from error
                yield future.result()
        finally:
            for process in multiprocessing.active_children():
                process.kill()


@contextlib.contextmanager
def _server(url: str | None, sessions: int) -> Iterator[str]:
    if url:
        yield url
        return
    # A worker may open its next session before its last has quite gone, and this client has one.
    with AtariEnv.local(env_vars={"OPENENV_MAX_SESSIONS": str(2 * sessions + 1)}).sync() as env:
        yield env.base_url


def _make_plan(arguments: argparse.Namespace) -> _Plan:
    chosen = parse_assignments(arguments.set)
    if "game_name" in chosen:
        raise InvalidRequest("Choose games with --games, not --set game_name.")
    if arguments.policy:
        load_policy(arguments.policy)  # Refused here, before any process starts.
    names = [name for item in arguments.games for name in item.split(",") if name.strip()]
    games = {}
    for name in names or ATARI57:
        settings = resolve_settings({}, {"preset": "dqn", **chosen, "game_name": name})
        if parse_game(name).implied:
            raise InvalidRequest(f"{name!r} implies a protocol. Name the game, and use --set.")
        games[settings.game_name] = settings
    return _Plan(arguments.policy, arguments.episodes, arguments.seed, list(games.values()))


def _evaluate(arguments: argparse.Namespace) -> None:
    plan, output = _make_plan(arguments), arguments.output
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise InvalidRequest(f"Cannot write {output}. Give --output a file in a writable folder.")
    workers = min(arguments.workers, len(plan.games))
    rows: list[report.Row] = []
    with _server(arguments.url, workers) as url:
        for result in _play_games(url, plan, workers):
            # Written as they come, so that an interrupted run keeps its finished games.
            rows = sorted([*rows, report.game_row(result)], key=lambda row: row["game"])
            report.write_csv(rows, output)
    rows += report.summary_rows(rows)
    report.write_csv(rows, output)
    print(report.as_text(rows), CREDIT, f"Wrote {output}, with each game's settings.", sep="\n")


def _at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be {lowest} or more, not {text}")
        return int(text)

    return whole_number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m atari_env.evaluate",
        description="Evaluate a policy on the 57 benchmark games, in parallel, under preset dqn.",
    )
    add = parser.add_argument
    add("--policy", metavar="MODULE:FUNCTION", help="observation to action (default: random)")
    add("--episodes", type=_at_least(1), default=10, help="whole games for each title (10)")
    add("--seed", type=_at_least(0), default=0, help="the first episode's seed (0)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    add("--games", nargs="+", default=[], metavar="GAME", help="play these instead of the 57")
    add("--workers", type=_at_least(1), default=os.cpu_count() or 1, help="games at once (cores)")
    add("--url", help="use this server instead of starting one")
    add("--output", type=Path, default=Path("atari-scores.csv"), help="(atari-scores.csv)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the evaluation that the command line asks for, and return the exit status."""
    try:
        _evaluate(_parser().parse_args(argv))
    except (OpenEnvError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
