"""FEN and PGN as they are really saved."""

import io
import re

import chess.pgn
import pytest

from openenv.errors import InvalidRequest
from tests.chess.games import CASTLING, ENDGAME, START, play

AFTER_E4 = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1"
HEADERS = '[Event "Café"]\n[White "Müller, J."]\n[Black "Peña"]\n[Result "1-0"]\n\n'
MOVES = "1. e4 e5 2. Nf3 Nc6 3. Bb5 a6\n4. Bxc6 dxc6 5. O-O f6"
GAME = f"{HEADERS}{MOVES} 1-0\n"
HISTORY = "e2e4 e7e5 g1f3 b8c6 f1b5 a7a6 b5c6 d7c6 e1g1 f7f6"
REACHED = "r1bqkbnr/1pp3pp/p1p2p2/4p3/4P3/5N2/PPPP1PPP/RNBQ1RK1 w kq - 0 6"


@pytest.mark.parametrize(
    "fen",
    [
        AFTER_E4,
        AFTER_E4.replace(" - ", " e3 "),
        AFTER_E4.replace(" - ", " \u2013 "),
        AFTER_E4.removesuffix(" 1"),
        AFTER_E4.removesuffix(" 0 1"),
        AFTER_E4.removesuffix(" - 0 1"),
        AFTER_E4.replace(" 0 1", " 0 0"),
        AFTER_E4.replace(" 0 1", ' bm e5; id "open game";'),
        AFTER_E4.replace(" b ", " B "),
        AFTER_E4.replace(" ", "_"),
        AFTER_E4.replace(" ", " \t\u00a0"),
        f"\ufeff{AFTER_E4}\r\n\r\n",
        f"{AFTER_E4} ;D1 20 ;D2 600",
        f"{AFTER_E4} bm e5;",
        f'"{AFTER_E4}"',
        f'[FEN "{AFTER_E4}"]',
        f"FEN: {AFTER_E4}",
        AFTER_E4.encode("utf-8-sig"),
        AFTER_E4.encode("utf-16"),
    ],
)
def test_a_fen_as_saved_gives_the_clean_position(env, fen):
    assert env.reset(fen=fen, opponent=None).fen == AFTER_E4


def test_epd_counters_are_read(env):
    epd = ENDGAME.replace("0 1", "hmvc 12; fmvn 40;")
    assert env.reset(fen=epd, opponent=None).fen == ENDGAME.replace("0 1", "12 40")


def test_the_en_passant_square_is_shown_only_when_the_capture_is_legal(env):
    env.reset(opponent=None)
    squares = [step.fen.split()[3] for step in play(env, "e4 a6 e5 d5")]
    assert squares == ["-", "-", "-", "d6"]


@pytest.mark.parametrize(
    ("fen", "cause"),
    [
        ("", "empty"),
        ("hello", "8 rows"),
        (START.replace("/8/8/8/8/", "/8/8/7/8/"), "8 columns"),
        (START.replace("R w", "X w"), "invalid character"),
        (START.replace(" w ", " x "), "'w' or 'b'"),
        (START.split()[0], "whose turn"),
        (START.split()[0] + " w", "who may castle"),
        (START.replace("0 1", "-1 1"), "counters"),
        (START.replace("0 1", "0 " + "9" * 30), "counters"),
        (START + " moves e2e4", "'moves' follows its six fields"),
        (START.replace("0 1", "moves e2e4"), "'moves'"),
        (f"{START}\n{AFTER_E4}", "2 positions"),
        pytest.param("8" * 10_001, "longer than 10,000", id="long"),
        ("8/8/8/8/8/8/8/8 w - - 0 1", "board is empty"),
        ("8/8/8/8/8/8/8/K7 w - - 0 1", "king is missing"),
        ("k7/8/8/8/8/8/8/K6K w - - 0 1", "too many kings"),
        ("k6P/8/8/8/8/8/8/K7 w - - 0 1", "pawn is on the first or last rank"),
        ("k7/8/8/8/8/8/8/K7 w KQkq - 0 1", "castling right"),
        (START.replace(" - ", " e6 "), "en passant"),
        ("k7/8/8/8/8/8/8/R6K w - - 0 1", "not to move is in check"),
        ("k7/2N5/1N6/8/8/8/8/7K b - - 0 1", "no move could have given this check"),
        ("k7/8/8/8/8/P7/PPPPPPPP/7K w - - 0 1", "too many pawns"),
    ],
)
def test_a_bad_fen_is_refused_with_its_cause(env, fen, cause):
    with pytest.raises(InvalidRequest, match=re.escape(cause)):
        env.reset(fen=fen, opponent=None)


SAVED_GAMES = {
    "clean": GAME,
    "no headers": MOVES,
    "bom": "\ufeff" + GAME,
    "bom read as latin-1": GAME.encode("utf-8-sig").decode("latin-1"),
    "crlf": GAME.replace("\n", "\r\n"),
    "cr": GAME.replace("\n", "\r"),
    "utf-8": GAME.encode("utf-8-sig"),
    "utf-16": GAME.encode("utf-16"),
    "latin-1": GAME.encode("latin-1"),
    "blank lines": GAME.replace("\n", "\n\n\n"),
    "one line": GAME.replace("\n", " "),
    "indented": GAME.replace("\n", "\n    "),
    "tight": GAME.replace(". ", "."),
    "zeros": GAME.replace("5. O-O", "5.0-0"),
    "uci": HISTORY,
    "word processor": GAME.replace('"', "\u201d").replace("-", "\u2013").replace(" N", " ♘"),
    "quotes in a header": GAME.replace("Café", 'The "big" \\"one\\" [A]'),
    "backslash in a header": GAME.replace("Café", "C:\\games\\"),
    "draw": MOVES + " ½-½",
    "fenced": f"```pgn\n{GAME}```",
    "comments": "% export\n"
    + GAME.replace("e5", "{ d4 (\n\n[%clk 0:01:00] ; 1-0 } 1... e5 ; Nf6 {\n")
    + "{ Black lost on time }",
    "annotations": GAME.replace("a6", "a6!? $14 +/= N").replace("Nf3", "Nf3 ! ±"),
    "variations": GAME.replace("Nf3", "Nf3 (2. f4 exf4 (2... d5) 3. -- Qh4+ 0-1) (2. d4) 2..."),
}


@pytest.mark.parametrize("form", SAVED_GAMES)
def test_a_pgn_as_saved_gives_the_clean_game(env, form):
    observation = env.reset(pgn=SAVED_GAMES[form], opponent=None)
    assert (observation.fen, observation.done) == (REACHED, False)
    assert env.state.move_history == HISTORY.split()


@pytest.mark.parametrize(
    ("pgn", "cause"),
    [
        (GAME.replace("dxc6", "Qxc6"), "Line 7 of the PGN: at Black's move 4, 'Qxc6' is illegal"),
        (GAME.replace("f6", "f9"), "'f9' is not a move"),
        (GAME.replace("Nf3", "Sf3"), "'Sf3' is not a move"),
        (GAME.replace("f6", "--"), "null move"),
        (GAME.replace("Nf3", "Nf3 (2. Nf4)"), "of a variation, 'Nf4' is illegal"),
        ("1. d4 d5 2. Nf3 Nf6 3. Nd2", "ambiguous"),
        ("1. f3 e5 2. g4 Qh4# 3. a3", "king in check"),
        (GAME.replace("Nf3", "{ Nf3"), "comment is never closed"),
        (GAME.replace("Nf3", "Nf3 (2. f4"), "variation that is never closed"),
        (GAME.replace("Nf3", "Nf3)"), "closes no variation"),
        (GAME.replace('"Café"]', '"Café"'), "Line 1 of the PGN: a header"),
        (GAME + "\n" + GAME, "Send one game"),
        (MOVES + "\n\n" + GAME, "Send one game"),
        (GAME + "6. d4", "Send one game"),
        ('[Variant "Atomic"]\n' + GAME, "variant 'Atomic'"),
        ('[FEN "8/8/8/8/8/8/8/K7 w - - 0 1"]\n*', "king is missing"),
        (" \n", "empty"),
        (START, "reset(fen=...)"),
        (b"\x89PNG\r\n\x1a\n\x00\xff", "not a move"),
        ("/etc/hostname", "not a move"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_pgn_is_refused_with_its_cause(env, pgn, cause):
    with pytest.raises(InvalidRequest, match=re.escape(cause)):
        env.reset(pgn=pgn, opponent=None)


def test_a_pgn_past_the_limits_is_refused(env):
    with pytest.raises(InvalidRequest, match="longer than 1,000,000"):
        env.reset(pgn=GAME * 10_000)
    with pytest.raises(InvalidRequest, match="more than 20,000 half-moves"):
        env.reset(pgn="Nf3 Nf6 Ng1 Ng8 " * 5_001)


def test_fen_and_pgn_together_are_refused(env):
    with pytest.raises(InvalidRequest, match="not both"):
        env.reset(fen=START, pgn=GAME)


def headers_of(env):
    return chess.pgn.read_game(io.StringIO(env.state.pgn)).headers


@pytest.mark.parametrize(
    ("pgn", "expected"),
    [
        (
            '[white "A \\"B\\""] [ECO "C20"] [Année "1"] 1. e4 e5 0-1',
            {"White": 'A "B"', "ECO": "C20"},
        ),
        ('[Result "½-½"] 1. e4 e5', {"White": "?", "Black": "?", "Result": "1/2-1/2"}),
        ("1. e4 e5 (1... c5 0-1) 1-0", {"Result": "1-0"}),
        ('[Result "1-0"] 1. f3 e5 2. g4 Qh4#', {"White": "?", "Result": "0-1"}),
        ('[Result "soon"] 1. e4 e5', {"White": "agent", "Black": "random", "Result": "*"}),
    ],
)
def test_a_loaded_pgn_keeps_its_headers(env, pgn, expected):
    env.reset(pgn=pgn, opponent="random")
    assert headers_of(env).items() >= expected.items()


def test_headers_last_until_a_move_and_return_with_the_state(env):
    env.reset(pgn='[White "Alice"] [ECO "C20"] 1. e4 e5 1-0', opponent="random")
    loaded, saved = env.state.pgn, env.export_state()
    play(env, "Nf3")
    played = headers_of(env)
    assert (played["White"], played["Result"], "ECO" in played) == ("agent", "*", False)
    env.reset()
    env.import_state(saved)
    assert env.state.pgn == loaded


def test_a_pgn_may_start_from_a_fen(env):
    fen = CASTLING.replace("w KQkq - 0 1", "b KQkq - 3 20")
    env.reset(pgn=f'[SetUp "1"]\n[FEN "{fen}"]\n\n20... O-O-O 21. O-O *', opponent=None)
    assert env.state.fen == "2kr3r/8/8/8/8/8/8/R4RK1 b - - 5 21"
    assert chess.pgn.read_game(io.StringIO(env.state.pgn)).board().fen() == fen
