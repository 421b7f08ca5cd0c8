"""Rates a policy or a model by a match or by puzzles: ``python -m chess_env.evaluate``."""

from __future__ import annotations

import argparse
import collections
import functools
import heapq
import json
import math
import os
import random
import shutil
import signal
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from chess_env.elo import elo_of, estimate_elo
from chess_env.models import ChessSettings
from chess_env.server.contests import POLICY_VARIABLE
from chess_env.server.game import with_headers
from chess_env.server.openings import split_openings
from chess_env.server.puzzle_files import read_puzzles
from chess_env.server.stockfish import PATH_VARIABLE
from chess_env.server.text import lines_of, read_file
from openenv.core.inputs import parse_assignments
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.evaluation import Model, evaluate, load_policy, read_rollouts

_APPS = "chess_env.server.contests"
_COLORS = ("white", "black")
_RATING_BAND = 400
_MATCH_FLAGS = ("opponent", "engine", "opponent_policy", "openings", "games")
_FROM_SUMMARY = ("refused_actions", "cut_replies", "errors", "commonest_errors")

Figures = dict[str, Any]


def _choose_openings(path: Path | None, count: int, seed: int) -> list[dict[str, str]]:
    """Draw ``count`` openings in one pass over the file. Fewer than that are repeated."""
    if path is None:
        return [{}] * count
    rng = random.Random(f"openings {seed}")
    openings = split_openings(lines_of(read_file(path)))
    chosen = heapq.nsmallest(count, openings, lambda _: rng.random())
    if not chosen:
        raise InvalidRequest(f"{path} holds no game and no position.")
    for opening in chosen:
        if opening.board().is_game_over():
            raise InvalidRequest(
                f"The opening at line {opening.line} of {path} is a finished game."
            )
    return [chosen[index % len(chosen)].options() for index in range(count)]


def _opponent(arguments: argparse.Namespace, options: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Put the opponent in ``options``, and return its name and the server's variables."""
    if arguments.opponent_policy:
        load_policy(arguments.opponent_policy)  # Refused here, before any process starts.
        return arguments.opponent_policy, {POLICY_VARIABLE: arguments.opponent_policy}
    variables = {POLICY_VARIABLE: ""}
    if arguments.engine:
        if (program := shutil.which(os.path.expanduser(arguments.engine))) is None:
            raise InvalidRequest(f"The engine {arguments.engine!r} is no program.")
        options["opponent"], variables[PATH_VARIABLE] = "stockfish", os.path.abspath(program)
    elif arguments.opponent:
        options["opponent"] = arguments.opponent
    settings = _settings(options)
    if settings.opponent is None:
        raise InvalidRequest("A match needs an opponent. For self-play, give --opponent-policy.")
    name = settings.opponent_name
    if arguments.engine:
        name = name.replace("stockfish", Path(arguments.engine).name)
    return name, variables


def _settings(options: dict[str, Any]) -> ChessSettings:
    try:
        return ChessSettings(**options)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        raise InvalidRequest(": ".join([*map(str, fault["loc"]), reason])) from None


def _refusal_limit(options: dict[str, Any]) -> int:
    """A cut reply or a broken call never reaches the game, and has the same limit as its moves."""
    settings = _settings(options)
    return settings.max_refused_moves or settings.max_moves


def _match(arguments: argparse.Namespace, run: Any, options: dict[str, Any]) -> Figures:
    games = arguments.games or 100
    if games % 2:
        raise InvalidRequest("--games must be even, as each opening is played with both colours.")
    if arguments.limit:
        raise InvalidRequest("--limit is for --puzzles. A match takes --games.")
    opponent, variables = _opponent(arguments, options)
    openings = _choose_openings(arguments.openings, games // 2, arguments.seed)
    options = {"max_refused_moves": 10, **options}
    summary = run(
        f"{_APPS}:match",
        tasks=[{**opening, "agent_color": color} for opening in openings for color in _COLORS],
        options={**options, "opponent_name": opponent},
        max_refusals=_refusal_limit(options),
        keep_state=True,
        env_vars=variables,
    )
    states, points, forfeits = {}, {}, 0
    for row in read_rollouts(arguments.out):
        if "state" in row:
            states[row["task"]] = row["state"]
        if row["return"] is not None:
            points[row["task"]] = row["return"]
            forfeits += "state" not in row or _is_forfeit(row["state"])
    with (arguments.out / "games.pgn").open("w", encoding="utf-8") as file:
        for number, state in states.items():
            print(_game(number, state, summary["player"], opponent), end="\n\n", file=file)
    counts = collections.Counter(points.values())
    figures = {
        "player": summary["player"],
        "opponent": opponent,
        "games": len(points),
        "wins": counts[1],
        "draws": counts[0.5],
        "losses": counts[0],
        "forfeits": forfeits,
        "distinct_games": len({(one["fen"], *one["move_history"]) for one in states.values()}),
    }
    pairs = [(points[n], points[n + 1]) for n in range(0, games, 2) if points.keys() >= {n, n + 1}]
    if pairs:
        elo = estimate_elo(pairs)
        figures |= {"elo": elo.difference, "elo_interval": [elo.low, elo.high]}
    if summary["mean_return_range"]:
        figures["elo_range"] = [elo_of(share) for share in _share_range(summary)]
    return figures | {name: summary[name] for name in _FROM_SUMMARY}


def _share_range(summary: Figures) -> list[float]:
    """The share of the points if every broken game was lost, and if every one was won."""
    low, high = summary["mean_return_range"]
    return [low or 0.0, 1.0 if high is None else high]


def _is_forfeit(state: dict[str, Any]) -> bool:
    return state["termination"] in (None, "max_refused_moves")


def _game(number: int, state: dict[str, Any], player: str, opponent: str) -> str:
    is_white = number % 2 == 0
    white_points = state["points"] if is_white else 1 - state["points"]
    ending = "adjudication" if state["termination"] == "max_moves" else "normal"
    return with_headers(
        state["pgn"],
        Event="chess_env.evaluate",
        Round=f"{number // 2 + 1}.{number % 2 + 1}",
        White=player if is_white else opponent,
        Black=opponent if is_white else player,
        Result={1: "1-0", 0.5: "1/2-1/2", 0: "0-1"}[white_points],
        Termination="rules infraction" if _is_forfeit(state) else ending,
    )


def _puzzles(arguments: argparse.Namespace, run: Any, options: dict[str, Any]) -> Figures:
    if given := [name for name in _MATCH_FLAGS if getattr(arguments, name)]:
        raise InvalidRequest(f"--{given[0].replace('_', '-')} is for a match, not for --puzzles.")
    options = {"max_refused_moves": 1, **options}
    limit = _refusal_limit(options)
    next(read_puzzles(arguments.puzzles), None)  # Refused here, before any process starts.
    summary = run(
        f"{_APPS}:puzzles",
        tasks=functools.partial(read_puzzles, arguments.puzzles),
        limit=arguments.limit,
        options=options,
        max_refusals=limit,
    )
    bands: dict[int, list[bool]] = collections.defaultdict(list)
    solved = 0
    for row in read_rollouts(arguments.out):
        solved += row["return"] == 1
        if row["return"] is not None and (rating := row["options"].get("rating")) is not None:
            bands[rating - rating % _RATING_BAND].append(row["return"] == 1)
    return {
        "player": summary["player"],
        "puzzles": summary["planned_rollouts"] - summary["open_rollouts"],
        "solved": solved,
        "accuracy": summary["mean_return"],
        "by_rating": [
            {"from": low, "puzzles": len(band), "accuracy": statistics.fmean(band)}
            for low, band in sorted(bands.items())
        ],
        **({"accuracy_range": _share_range(summary)} if summary["mean_return_range"] else {}),
        "forfeits": summary["forfeits"],
        **{name: summary[name] for name in _FROM_SUMMARY},
    }


def _as_text(figures: Figures) -> str:
    if "puzzles" in figures:
        share = f" ({figures['accuracy']:.1%})" if figures["puzzles"] else ""
        lines = ["{player} solved {solved:,} of {puzzles:,} puzzles".format_map(figures) + share]
        if "accuracy_range" in figures:
            lines.append(
                "With those that broke, it is {:.1%} to {:.1%}".format(*figures["accuracy_range"])
            )
        for band in figures["by_rating"]:
            ratings = f"{band['from']}-{band['from'] + _RATING_BAND - 1}"
            lines.append(f"  rated {ratings:>9}: {band['accuracy']:6.1%} of {band['puzzles']:,}")
        return "\n".join(lines)
    outcome = "{player} against {opponent}: +{wins} ={draws} -{losses}, {forfeits} forfeited"
    lines = [outcome.format_map(figures)]
    if "elo" in figures:
        low, high = figures["elo_interval"]
        lines.append(
            f"Elo difference {figures['elo']:+.0f}, 95% interval {low:+.0f} to {high:+.0f}"
        )
    if "elo_range" in figures:
        lines.append(
            "With the games that broke, the difference is {:+.0f} to {:+.0f}".format(
                *figures["elo_range"]
            )
        )
    if figures["distinct_games"] < figures["games"]:
        lines.append(
            "Only {distinct_games} of the {games} games differ, so the interval may be too narrow. "
            "Give more --openings.".format_map(figures)
        )
    return "\n".join(lines)


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the Elo difference after winning every game."""
    if isinstance(value, list):
        return [_finite(one) for one in value]
    return None if isinstance(value, float) and math.isinf(value) else value


def _player(arguments: argparse.Namespace) -> Model | str | None:
    if bool(arguments.model) != bool(arguments.model_url):
        raise InvalidRequest("--model and --model-url go together.")
    if not arguments.model:
        policy: str | None = arguments.policy
        return policy
    return Model(
        arguments.model,
        arguments.model_url,
        key_env=arguments.model_key_env,
        request=parse_assignments(arguments.request),
        system=arguments.system,
        tools=not arguments.no_tools,
        extract=arguments.extract,
        images=arguments.images,
    )


def _evaluate(arguments: argparse.Namespace) -> int:
    options = parse_assignments(arguments.set)
    if taken := options.keys() & {"agent_color", "openings", "fen", "pgn"}:
        raise InvalidRequest(f"--set cannot take {taken.pop()}. See --openings and --puzzles.")
    run = functools.partial(
        evaluate,
        out=arguments.out,
        player=_player(arguments),
        seed=arguments.seed,
        concurrency=arguments.concurrency,
        same_code=arguments.same_code,
        max_steps=sys.maxsize,  # The game's own limits end it.
    )
    figures = (_puzzles if arguments.puzzles else _match)(arguments, run, options)
    as_json = json.dumps({name: _finite(value) for name, value in figures.items()})
    (arguments.out / "rating.json").write_text(as_json + "\n")
    lost = "Refused moves: {refused_actions}; cut replies: {cut_replies}".format_map(figures)
    print(as_json if arguments.json else f"{_as_text(figures)}\n{lost}\nSee {arguments.out}")
    if figures["errors"]:
        raise OpenEnvError(
            f"{figures['errors']:,} broke, and the same command plays them again. "
            f"The commonest cause: {next(iter(figures['commonest_errors']))}"
        )
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m chess_env.evaluate",
        description="Rate a policy or a model by a match or by puzzles. The same command resumes.",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--policy", metavar="MODULE:FUNCTION", help="observation to move (default: random)")
    add("--model", metavar="NAME", help="a language model, as for `openenv eval`")
    add = parser.add_argument
    add("--model-url", metavar="URL", help="an OpenAI-compatible base, ending in /v1")
    add("--model-key-env", metavar="NAME", help="the variable that holds the endpoint's key")
    add("--request", action="append", default=[], metavar="KEY=VALUE", help="as in temperature=1")
    add("--system", metavar="TEXT", help="the model's system message")
    add("--no-tools", action="store_true", help="offer no tools: each reply is the move")
    add("--extract", metavar="REGEX", help="finds the move in a plain reply")
    add("--images", action="store_true", help="show the model the board")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--opponent", metavar="NAME", help="moonfish (default), stockfish or random")
    add("--engine", metavar="PROGRAM", help="play against this UCI engine")
    add("--opponent-policy", metavar="MODULE:FUNCTION", help="play against this policy")
    add = parser.add_argument
    add("--games", type=_positive, metavar="N", help="an even number (100)")
    add(
        "--openings", type=Path, metavar="FILE", help="PGN or EPD; each is played with both colours"
    )
    add("--puzzles", type=Path, metavar="FILE", help="Lichess's CSV, or EPD with bm")
    add("--limit", type=_positive, metavar="N", help="only the first N puzzles")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    add("--seed", type=int, default=0, help="chooses the openings, and seeds the games (0)")
    add("--concurrency", type=_positive, metavar="C", help="games at once (16 for a model, else 1)")
    add("--out", type=Path, default=Path("chess-evaluation"), help="(chess-evaluation)")
    add("--same-code", action="store_true", help="resume though the code has changed")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the evaluation that the command line asks for, and return the exit status."""
    arguments = _parser().parse_args(argv)
    arguments.out = arguments.out.expanduser()
    try:
        return _evaluate(arguments)
    except (OpenEnvError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
