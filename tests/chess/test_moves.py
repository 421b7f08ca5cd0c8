"""Moves as people and language models write them."""

import contextlib
import random

import chess
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chess_env import ChessAction
from chess_env.server.moves import RefusedMove, parse_move
from tests.chess.games import CASTLING, START

PROMOTION = "3r3k/4P3/8/8/8/8/8/K7 w - - 0 1"
EN_PASSANT = "4k3/8/8/3pP3/8/8/8/4K3 w - d6 0 2"
PAWN_OR_BISHOP = "4k3/8/8/8/8/2n5/1P1B4/7K w - - 0 1"
PINNED_PAWN = "1r2k3/8/8/8/8/2p5/1P6/1K2B3 w - - 0 1"
TWO_KNIGHTS = "4k3/8/8/8/8/5N2/8/1N2K3 w - - 0 1"
ROOK_TAKES = "4k3/8/8/8/5p2/8/8/4KR2 w - - 0 1"
MOVE_PARTS = ["bBKNP0 ", "abde", "1278", "x-", "acdegh", "1348", "qk!"]
SPELLINGS = [
    (START, "e2e4", ["e2e4", "E2E4", "e2E4", "e4", "E4", " e4\n", "e2-e4", "e2 e4", "Pe4"]),
    (START, "e2e4", ["1. e4", "1.e4", "1 e4", "1) e4", "e4!", "e4!?", "e4 $1", "e4 {best}"]),
    (START, "e2e4", ["**1. e4**", "`e2e4`", '"e4"', "e4.", "e2 to e4", "e2\u2013e4", "e4 +/-"]),
    (START, "g1f3", ["Nf3", "nf3", "NF3", "N f3", "Ng1f3", "Ng1-f3", "♘f3", "\ufeffNf3\u00a0"]),
    (START, "b1c3", ["B1C3", "B1c3"]),
    (START, "b2b4", ["b4", "B4", "B2B4"]),
    (START.replace(" w ", " b "), "e7e5", ["1...e5", "1... e5", "1. ... e5", "1…e5", "...e5"]),
    (CASTLING, "e1g1", ["O-O", "0-0", "o-o", "OO", "12. 0-0", "12.0-0+", "0\u20130", "e1h1"]),
    (CASTLING, "e1c1", ["O-O-O", "0-0-0", "0 - 0 - 0", "E1C1", "e1a1", "Ke1c1"]),
    (CASTLING.replace(" w ", " b "), "e8g8", ["O-O", "e8h8"]),
    (PROMOTION, "e7e8q", ["e7e8Q", "e8=Q", "e8q", "e8Q+", "e8(Q)", "e8/Q", "e7-e8=Q"]),
    (PROMOTION, "e7d8b", ["exd8=B", "ed8b", "E7D8B"]),
    (EN_PASSANT, "e5d6", ["exd6", "exd6 e.p.", "exd6ep", "ed6", "Pxd6", "e5\u00d7d6"]),
    (ROOK_TAKES, "f1f4", ["Rf4", "Rxf4", "R:f4", "Rxf4# 1-0"]),
    (PAWN_OR_BISHOP, "b2c3", ["bxc3", "bc3"]),
    (PAWN_OR_BISHOP, "d2c3", ["Bxc3", "Bc3"]),
    (PAWN_OR_BISHOP, "d2f4", ["bf4", "BF4"]),
    ("4k3/8/8/8/8/8/1P1B4/7K w - - 0 1", "d2b4", ["Bb4", "bb4", "BB4"]),
    (TWO_KNIGHTS, "b1d2", ["Nbd2", "N1d2", "nbd2"]),
]


@pytest.mark.parametrize(("fen", "uci", "spellings"), SPELLINGS)
def test_a_loose_spelling_is_played_and_echoed_in_uci(env, fen, uci, spellings):
    for text in spellings:
        env.reset(fen=fen, opponent=None)
        observation = env.step(ChessAction(move=text))
        assert (text, observation.error, observation.agent_move) == (text, None, uci)
        assert env.state.move_history == [uci]


@pytest.mark.parametrize(
    ("fen", "text", "reason"),
    [
        (START, "a7a6", "the pawn on a7 is Black's, and it is White's turn"),
        (START, "e3e4", "no piece on e3"),
        (START, "e2e5", "the pawn on e2 cannot move to e5"),
        (START, "e2e2", "cannot move to e2"),
        (START, "Qh5", "White has no queen that can move to h5"),
        (START, "bb4", "White has no bishop that can move to b4"),
        (START, "Bg1f3", "the piece on g1 is a knight"),
        (START, "e2e4q", "only a pawn that reaches the last rank"),
        (START, "O-O", "a piece is in the way"),
        (START, "0000", "not a move"),
        (START, "--", "not a move"),
        (START, "", "not a move"),
        (START, "Q@e4", "not a move"),
        (START, "e2e4 e7e5", "not a move"),
        (START, "e4 or d4", "not a move"),
        (START, "\ud800", "not a move"),
        pytest.param(START, "e4" * 500_000, "longer than 500", id="long"),
        (TWO_KNIGHTS, "Nd2", "ambiguous: it could be Nbd2 (b1d2) or Nfd2 (f3d2)"),
        (PAWN_OR_BISHOP, "BXC3", "ambiguous"),
        (PAWN_OR_BISHOP, "b2f4", "the pawn on b2 cannot move to f4"),
        (PINNED_PAWN, "bxc3", "leave White's king in check"),
        (PROMOTION, "e7e8", "must promote"),
        (PROMOTION, "e8=K", "must promote"),
        (CASTLING.replace("KQkq", "Qkq"), "e1h1", "no right to castle kingside"),
        ("4r1k1/8/8/8/8/8/8/4K2R w K - 0 1", "O-O", "out of check"),
        ("5rk1/8/8/8/8/8/8/4K2R w K - 0 1", "e1g1", "attacked square"),
    ],
)
def test_a_refused_move_says_why_and_changes_nothing(env, fen, text, reason):
    before = env.reset(fen=fen, opponent="random")
    after = env.step(ChessAction(move=text))
    assert reason in after.error
    assert len(after.error) < 200
    assert (after.reward, after.done, after.agent_move) == (-0.1, False, None)
    assert (after.fen, after.legal_moves) == (before.fen, before.legal_moves)
    assert (env.state.move_history, env.state.refused_moves) == ([], 1)


def test_a_rook_on_the_kings_square_does_not_castle():
    board = chess.Board("k7/8/8/8/8/8/8/1K2R3 w - - 0 1")
    assert parse_move(board, "E1H1").uci() == "e1h1"


def test_exact_san_wins_over_uci_in_mixed_case():
    board = chess.Board("7k/8/3B4/8/8/8/1P1B4/7K w - - 0 1")
    moves = [parse_move(board, text).uci() for text in ("B2b4", "B2B4", "b2b4")]
    assert moves == ["d2b4", "b2b4", "b2b4"]


def test_strict_moves_takes_only_exact_notation(env):
    accepted = []
    for text in ("f1f4", "Rxf4", "Rf4", "F1F4", "1. Rxf4", "Rxf4+"):
        env.reset(fen=ROOK_TAKES, opponent=None, strict_moves=True)
        error = env.step(ChessAction(move=text)).error
        if error is None:
            accepted.append(text)
        else:
            assert "write f1f4 or Rxf4" in error
    assert accepted == ["f1f4", "Rxf4"]


@pytest.mark.parametrize("games", [2, pytest.param(100, marks=pytest.mark.slow)])
def test_every_legal_move_reads_back_in_each_notation(games):
    for seed in range(games):
        board, choices = chess.Board(), random.Random(seed)
        while board.ply() < 120 and (moves := list(board.legal_moves)):
            for move in moves:
                for text in (board.san(move), board.lan(move), move.uci(), move.uci().upper()):
                    assert parse_move(board, text) == move, (board.fen(), text)
            board.push(choices.choice(moves))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from([START, CASTLING, PROMOTION, PAWN_OR_BISHOP]),
    st.tuples(*(st.sampled_from(["", *part]) for part in MOVE_PARTS)).map("".join),
)
def test_any_text_is_a_legal_move_or_a_refusal(fen, text):
    board = chess.Board(fen)
    with contextlib.suppress(RefusedMove):
        assert parse_move(board, text) in list(board.legal_moves)
    assert board.fen() == fen
