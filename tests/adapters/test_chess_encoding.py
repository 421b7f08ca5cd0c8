"""The planes and the move index, against python-chess and the documented layout."""

import collections
import random

import chess
import numpy as np
import pytest

from chess_env import ChessAction
from chess_env.encoding import MOVE_COUNT, PLANES_SHAPE, index_to_move, move_to_index, other_side
from chess_env.server.chess_environment import ChessEnvironment
from openenv.errors import InvalidRequest

CASTLES = "r3k2r/pppppppp/8/8/8/8/PPPPPPPP/R3K2R w KQkq - 0 1"
EN_PASSANT = "4k3/p1p1p1p1/8/1P1P1P1P/p1p1p1p1/8/1P1P1P1P/4K3 w - - 0 1"
STARTS = (chess.STARTING_FEN, CASTLES, "r1n2b1r/1P1P2P1/8/1k6/6K1/8/1p1p2p1/R1N2B1R b - - 0 1")


def self_play(**options):
    env = ChessEnvironment()
    return env, env.reset(**{"opponent": None, "planes": True, **options})


def play(env, *moves):
    return [env.step(ChessAction(move=move)) for move in moves][-1]


def documented_planes(board, viewer):
    """docs/reference/chess.md's table, written out square by square."""
    planes = np.zeros((113, 8, 8), np.uint8)

    def cell(square):
        rank = chess.square_rank(square)
        return rank if viewer == chess.WHITE else 7 - rank, chess.square_file(square)

    past = board.copy()
    for age in range(8):
        for square, piece in past.piece_map().items():
            planes[13 * age + 6 * (piece.color != viewer) + piece.piece_type - 1, *cell(square)] = 1
        planes[13 * age + 12] = past.is_repetition(2)
        if not past.move_stack:
            break
        past.pop()
    planes[104] = viewer == chess.BLACK
    for offset, color in ((105, viewer), (107, not viewer)):
        planes[offset] = board.has_kingside_castling_rights(color)
        planes[offset + 1] = board.has_queenside_castling_rights(color)
    if board.has_legal_en_passant():
        planes[109, *cell(board.ep_square)] = 1
    planes[110:112].reshape(-1)[: board.halfmove_clock] = 1
    planes[112] = 1
    return planes


@pytest.mark.parametrize("games", [16, pytest.param(400, marks=pytest.mark.slow)])
def test_every_legal_move_maps_to_one_index_and_back(games):
    rng, seen = random.Random(0), collections.Counter()
    for game in range(games):
        board = chess.Board((*STARTS, EN_PASSANT)[game % 4])
        while not board.is_game_over() and len(board.move_stack) < 150:
            fen, moves = board.fen(), list(board.legal_moves)
            indices = [move_to_index(move.uci(), fen) for move in moves]
            assert len(set(indices)) == len(moves)
            assert all(0 <= index < MOVE_COUNT for index in indices)
            assert [index_to_move(index, fen) for index in indices] == [m.uci() for m in moves]
            for move in moves:
                seen["moves"] += 1
                if move.promotion:
                    seen[board.turn, move.promotion, move.to_square % 8 - move.from_square % 8] += 1
                elif board.is_castling(move):
                    seen[move.uci()] += 1
                elif board.is_en_passant(move):
                    seen[board.turn, "en passant"] += 1
            board.push(rng.choice(moves))
    print(seen["moves"], "moves")
    # Both sides' 12 promotions, 2 castlings and capture en passant all came up.
    assert len(seen) == 1 + 2 * (12 + 2 + 1)


@pytest.mark.parametrize("fen", STARTS)
def test_no_two_indices_are_the_same_move(fen):
    moves = {}
    for index in range(-1, MOVE_COUNT + 1):
        try:
            moves[index] = index_to_move(index, fen)
        except ValueError:
            continue
    # 1,456 queen's moves, 336 knight's moves and 66 underpromotions stay on the board.
    assert len(set(moves.values())) == len(moves) == 1858
    assert all(move_to_index(move, fen) == index for index, move in moves.items())


def test_the_index_is_the_documented_one_for_both_sides():
    white, black = chess.STARTING_FEN, chess.STARTING_FEN.replace(" w ", " b ")
    assert move_to_index("e2e4", white) == move_to_index("e7e5", black) == 1 * 64 + 1 * 8 + 4
    assert move_to_index("g1f3", white) == move_to_index("g8f6", black) == 63 * 64 + 6
    assert move_to_index("e1g1", white) == move_to_index("e8g8", black) == 15 * 64 + 4
    assert move_to_index("b7a8n", white) == move_to_index("b2a1n", black) == 64 * 64 + 6 * 8 + 1
    for move, fen in (("e2e9", white), ("a1c4", white), ("e2e4", "start")):
        with pytest.raises(ValueError, match="is not a"):
            move_to_index(move, fen)


@pytest.mark.parametrize("fen", [*STARTS, EN_PASSANT])
def test_planes_and_mask_follow_the_documented_layout(fen):
    env, observation = self_play(fen=fen, max_moves=60)
    board, rng = chess.Board(fen), np.random.default_rng(0)
    while True:
        assert observation.planes.shape == PLANES_SHAPE
        np.testing.assert_array_equal(
            observation.planes, documented_planes(board, board.turn), strict=True
        )
        np.testing.assert_array_equal(
            other_side(observation.planes), documented_planes(board, not board.turn)
        )
        legal = np.flatnonzero(observation.action_mask)
        moves = {index_to_move(index, board.fen()) for index in legal}
        assert moves == {move.uci() for move in board.legal_moves}
        if observation.done:
            break
        observation = play(env, rng.choice(legal))
        board.push_uci(observation.agent_move)


def test_the_newest_planes_show_the_position_after_the_move():
    env, _ = self_play()
    planes = play(env, "e2e4").planes
    # Black is looking, so White's pawns are plane 6, e4 is row 4 and e2 is row 6.
    assert (planes[6, 4, 4], planes[6, 6, 4]) == (1, 0)
    assert (planes[13 + 6, 4, 4], planes[13 + 6, 6, 4]) == (0, 1)
    assert planes[0, 1].all() and planes[13, 1].all()
    assert not planes[26:104].any()


@pytest.mark.parametrize(
    ("options", "plane"),
    [
        ({"pgn": "1. Nf3 Nf6 2. Ng1 Ng8"}, 12),
        ({"pgn": "1. e4 a6 2. e5 d5"}, 109),
        ({"fen": "4k3/8/8/8/8/8/8/R3K3 b - - 70 90"}, 111),
    ],
)
def test_a_loaded_game_brings_its_history_and_counters(options, plane):
    env, observation = self_play(**options)
    board = chess.Board(options.get("fen", chess.STARTING_FEN))
    for move in env.state.move_history:
        board.push_uci(move)
    assert observation.planes[plane].any()
    np.testing.assert_array_equal(observation.planes, documented_planes(board, board.turn))


def test_against_an_opponent_the_planes_stay_on_the_agents_side():
    env, _ = self_play(opponent="random", agent_color="black", pgn="1. f3 e5 2. g4")
    mate = play(env, "d8h4")
    assert mate.reward == 1
    assert mate.planes[104].all() and mate.planes[4, 4, 7] == 1


@pytest.mark.parametrize("index", [move_to_index("e1h1", CASTLES), 63, -1, MOVE_COUNT])
def test_an_index_outside_the_mask_is_a_refused_move(index):
    env, first = self_play(fen=CASTLES)
    refused = play(env, index)
    assert (refused.reward, refused.fen) == (-0.1, first.fen)
    assert str(index) in refused.error


def test_a_session_that_does_not_ask_gets_no_planes():
    env, observation = self_play(planes=False)
    assert not {"planes", "action_mask"} & observation.model_dump().keys()
    with pytest.raises(InvalidRequest, match="planes=True"):
        play(env, 76)
