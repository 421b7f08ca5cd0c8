"""``python -m chess_env.evaluate``: matches, puzzles, and the Elo interval."""

import json
import math
import re
import shutil
import sys
from pathlib import Path

import chess.pgn
import pytest

from chess_env import ChessAction
from chess_env.elo import estimate_elo
from chess_env.evaluate import main
from chess_env.server.contests import PuzzleEnvironment
from chess_env.server.puzzle_files import read_puzzles
from openenv.errors import InvalidRequest
from tests.support.endpoint import running_endpoint, says
from tests.support.servers import ROOT

BACK_RANK = "6k1/5ppp/8/8/8/8/8/R3K3 w - -"
#: After ...Kh8, White mates in two by Ra7 and Rb8, or by Rb7 and Ra8.
LADDER = "6k1/8/8/8/8/8/1R6/R3K3 b - - 0 1"
HEADER = "PuzzleId,FEN,Moves,Rating,RatingDeviation,Popularity,NbPlays,Themes,GameUrl,OpeningTags\n"
LICHESS = (
    "p0001,7k/5ppp/8/8/8/8/1R6/R3K3 b - - 0 1,h8g8 a1a8,650,80,90,100,mateIn1 short,,\n"
    f"p0002,{LADDER},g8h8 a1a7 h8g8 b2b8,1450,80,90,100,mateIn2,,\n"
)
POLICY = "tests.chess.policies:mate_or_first"


def test_the_elo_interval_of_a_worked_case():
    # 100 pairs score 0, 1/4, 1/2, 3/4 and 1 in 5, 15, 40, 25 and 15 cases. The mean is 0.575 and
    # the variance 0.069375, so the score is 0.575 +- 1.96 * 0.026339: 0.523376 to 0.626624.
    kinds = [(0, 0), (0, 0.5), (1, 0), (0.5, 1), (1, 1)]
    pairs = [one for one, n in zip(kinds, (5, 15, 40, 25, 15), strict=True) for _ in range(n)]
    assert estimate_elo(pairs) == pytest.approx((52.51, 16.26, 89.94), abs=0.01)


def test_equal_results_still_have_an_interval():
    # Wilson's bound for 10 of 10 is 0.72247, and for 5 of 10 it is 0.23659.
    assert estimate_elo([(1, 1)] * 10) == pytest.approx((math.inf, 166.2, math.inf), abs=0.1)
    assert estimate_elo([(0, 0)] * 10) == pytest.approx((-math.inf, -math.inf, -166.2), abs=0.1)
    assert estimate_elo([(1, 0)] * 10) == pytest.approx((0, -203.5, 203.5), abs=0.1)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + LICHESS,
        LICHESS,
        "My puzzles\n\n" + (HEADER.upper() + LICHESS + ",,,\n").replace(",", ";"),
        (HEADER + LICHESS).replace(",1450,", ',"1,450",').replace(",", ", ").replace("1, 4", "1,4"),
    ],
)
def test_lichess_files_as_people_save_them(tmp_path, text):
    (tmp_path / "puzzles").write_text(text, encoding="utf-16", newline="\r\n")
    first, second = read_puzzles(tmp_path / "puzzles")
    moves = ["g8h8", "a1a7", "h8g8", "b2b8"]
    assert first["rating"] == 650
    assert second == {"puzzle_id": "p0002", "fen": LADDER, "moves": moves, "rating": 1450}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{BACK_RANK} bm Ra8#;\n{BACK_RANK} id 'x';", "Line 2 .* has no bm"),
        (HEADER + LICHESS.replace("h8g8 a1a8", "Ra8#"), "Line 2 .* its Moves"),
        ("1. e4 e5", "holds no puzzles"),
    ],
)
def test_a_line_that_is_no_puzzle_is_named(tmp_path, text, cause):
    (tmp_path / "puzzles").write_text(text)
    with pytest.raises(InvalidRequest, match=cause):
        list(read_puzzles(tmp_path / "puzzles"))


@pytest.mark.parametrize(
    ("text", "played", "reward"),
    [
        (LICHESS.splitlines()[0], "Ra8", 1),
        (LICHESS.splitlines()[0], "Rb8", 1),  # Another mate.
        (LICHESS.splitlines()[1], "Ra7 Rb8", 1),
        (LICHESS.splitlines()[1], "Ra7 Rb3", 0),
        (LICHESS.splitlines()[1], "Rb7", 0),
        (f'{BACK_RANK} bm Ra7 Ra8#; id "a; b";', "Ra7", 1),
        (f"{BACK_RANK} bm Ra8#;", "Ra7", 0),
        (f"{BACK_RANK} am Ra7;", "Ra7", 0),
        (f"{BACK_RANK} am Ra7;", "Ra6", 1),
    ],
)
def test_a_puzzle_needs_every_move(tmp_path, text, played, reward):
    (tmp_path / "puzzles").write_text(text)
    env = PuzzleEnvironment()
    env.reset(**next(read_puzzles(tmp_path / "puzzles")))
    *earlier, last = [env.step(ChessAction(move=move)) for move in played.split()]
    assert (last.done, last.reward) == (True, reward)
    assert not any(one.done or one.reward for one in earlier)


def test_every_flag_is_documented(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    flags = set(re.findall(r"--[\w-]+\w", capsys.readouterr().out))
    assert flags - set(re.findall(r"--[\w-]+", (ROOT / "docs/reference/chess.md").read_text())) == {
        "--help"
    }


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)

    def command(*flags):
        status = main([*map(str, flags), "--out", str(tmp_path / "out"), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return command


def games(tmp_path):
    with (tmp_path / "out/games.pgn").open() as file:
        return list(iter(lambda: chess.pgn.read_game(file), None))


@pytest.mark.extended
def test_two_policies_play_each_opening_with_both_colours(run, tmp_path):
    (tmp_path / "book").write_text("1. f3 e5 2. g4 *\n1. e4 e5 *\n")
    flags = ["--policy", POLICY, "--opponent-policy", POLICY, "--openings", tmp_path / "book"]
    figures = run(*flags, "--games", 4, "--set", "max_moves=4")
    assert figures.items() >= {"wins": 1, "draws": 2, "losses": 1, "elo": 0, "errors": 0}.items()
    endings = {
        (game.headers["Result"], game.headers["Termination"], len([*game.mainline_moves()]))
        for game in games(tmp_path)
    }
    assert endings == {("0-1", "normal", 4), ("1/2-1/2", "adjudication", 6)}


@pytest.mark.extended
def test_resuming_notices_an_edited_opponent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    flags = ["--opponent-policy", "edited_rival:act", "--games", "2", "--set", "max_moves=2"]
    for status, choice in enumerate(["0", "-1"]):
        Path("edited_rival.py").write_text(f"def act(seen): return seen.legal_moves[{choice}]")
        assert main(flags) == status
    assert "edited_rival.py has changed" in capsys.readouterr().err


@pytest.mark.extended
def test_a_model_forfeits_to_a_uci_engine(run, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    engine = tmp_path / "rival"
    engine.symlink_to(shutil.which("stockfish") or "/usr/games/stockfish")
    with running_endpoint(lambda request: says("I resign")) as endpoint:
        model = ["--model", "m", "--model-url", endpoint.url]
        figures = run(*model, "--engine", engine, "--set", "opponent_elo=1400", "--games", 2)
    assert (figures["losses"], figures["forfeits"], figures["elo"]) == (2, 2, None)
    assert [[game.headers[name] for name in ("White", "Result")] for game in games(tmp_path)] == [
        ["m", "0-1"],
        ["rival elo 1400", "1-0"],
    ]


@pytest.mark.extended
def test_puzzles_are_scored_by_rating(run, tmp_path):
    (tmp_path / "puzzles.csv").write_text(HEADER + LICHESS + "beyond the limit")
    flags = ["--puzzles", tmp_path / "puzzles.csv", "--limit", 2]
    figures = run("--policy", POLICY, *flags)
    assert (figures["puzzles"], figures["solved"]) == (2, 1)
    assert [(one["from"], one["accuracy"]) for one in figures["by_rating"]] == [(400, 1), (1200, 0)]


@pytest.mark.extended
def test_a_full_context_loses_and_a_broken_game_leaves_a_range(tmp_path, capsys):
    full = 400, {"error": {"message": "This model's maximum context length is 900 tokens."}}
    replies = iter([says("e4"), full, says("e5", finish_reason="content_filter")])
    with running_endpoint(lambda request: next(replies)) as endpoint:
        flags = ["--model", "m", "--model-url", endpoint.url, "--opponent", "random"]
        assert main([*flags, "--games", "2", "--concurrency", "1", "--out", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "+0 =0 -1, 1 forfeited" in printed and "the difference is -inf to +0" in printed
