"""The steps and the nodes that a vector uses, against the models and python-chess itself."""

import random
import tracemalloc

import chess
import numpy as np
import pytest

import openenv
from chess_env import ChessAction
from chess_env.encoding import move_to_index
from chess_env.server.chess_environment import ChessEnvironment
from chess_env.server.legal import legal_indices, texts_of
from chess_env.server.planes import new_arrays
from chess_env.server.positions import position_on
from openenv.core.env.reading import FieldReader
from openenv.errors import InvalidRequest
from tests.chess.games import CASTLING, FOOLS_MATE, START

STARTS = {
    "castling": CASTLING,
    "promotions": "4k3/PP4P1/8/8/8/8/1p4pp/4K3 b - - 3 40",
    "en-passant": "4k3/p1p1p1p1/8/1P1P1P2/p1p3p1/8/1P1P1P1P/4K3 w - - 0 1",
    "repetition": "k7/8/p1p1p1p1/P1P1P1P1/8/8/8/7K w - - 0 1",
    "fifty-moves": "k7/8/8/8/8/8/8/1N2K1N1 w - - 90 70",
}
#: Pins of every kind, from https://www.chessprogramming.org/Perft_Results.
TRICKY = [
    "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1",
    "8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - - 0 1",
    "r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1",
    "rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8",
]


def by_models(env, seen):
    fields = {name: one for name, one in seen if name not in ("reward", "done", "truncated")}
    result = {"observation": fields, **seen.model_dump(include={"reward", "done", "truncated"})}
    arrays = {"planes": seen.planes, "action_mask": seen.action_mask}
    return arrays, FieldReader(env.describe().spaces).outcome(result)


def library_ending(board):
    if not any(board.legal_moves) or board.is_insufficient_material():
        return board.outcome().termination.name.lower()
    if board.is_repetition(3):
        return "threefold_repetition"
    if board.is_fifty_moves():
        return "fifty_moves"
    return "max_moves" if len(board.move_stack) == 60 else None


@pytest.mark.parametrize("start", STARTS)
def test_a_step_into_arrays_and_a_node_equal_a_step_by_models(env, start):
    fast, other, out, endings = ChessEnvironment(), ChessEnvironment(), new_arrays(), set()
    for seed in range(4):
        options = {"fen": STARTS[start], "opponent": None, "planes": True, "max_moves": 60}
        seen, _ = (one.reset(seed, "id", text=seed > 0, **options) for one in (env, fast))
        board, node, choose = chess.Board(STARTS[start]), fast.save_node(), random.Random(seed)
        while not seen.done:
            move = choose.choice(seen.legal_moves)
            index = move_to_index(move, seen.fen)
            seen = env.step(ChessAction(move=move))
            board.push_uci(move)
            assert (seen.fen, seen.termination) == (board.fen(), library_ending(board))
            assert seen.legal_moves == [one.uci() for one in board.legal_moves]
            arrays, outcome = by_models(env, seen)
            np.testing.assert_equal((fast.step_into(index, out), out), (outcome, arrays))
            out["planes"][...] = out["action_mask"][...] = 1
            node, *stepped = other.expand_into(node, index, out)
            np.testing.assert_equal((tuple(stepped), out), (outcome, arrays))
        other.load_node(node, out)
        np.testing.assert_equal((other.export_state(), out), (env.export_state(), arrays))
        endings.add(seen.termination)
    assert {"repetition": "threefold_repetition", "fifty-moves": "fifty_moves"}.get(start) in {
        None,
        *endings,
    }


@pytest.mark.parametrize("games", [8, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("start", [START, *STARTS.values(), *TRICKY])
def test_the_moves_their_order_and_the_fen_are_the_librarys(start, games):
    choose = random.Random(0).choice
    for game in range(games):
        board = chess.Board(start)
        for _ in range(200 if game % 4 == 0 else 20):
            moves, (indices, is_check) = list(board.legal_moves), legal_indices(board)
            texts = texts_of(indices, board.turn, board.pieces_mask(chess.PAWN, board.turn))
            assert (texts, is_check) == ([one.uci() for one in moves], board.is_check()), board
            assert position_on(board).fen() == board.fen()
            if not moves:
                break
            board.push(choose(moves))


def test_a_vector_says_who_moves_and_what_each_player_earned():
    with openenv.make_vec("chess_env", 1, opponent=None) as envs:
        _, info = envs.reset()
        assert info["fen"][0] == START and info["rewards"].tolist() == [[0, 0]]
        illegal = [move_to_index("e2e5", START)]
        with pytest.raises(InvalidRequest, match=r"^Node 0: .* e2e5, which is illegal here"):
            envs.expand(envs.snapshot(), illegal)
        _, rewards, _, _, info = envs.step(illegal)
        assert rewards[0] == -0.1 and info["rewards"].tolist() == [[-0.1, 0]]
        for ply, move in enumerate(FOOLS_MATE.split()):
            assert info["to_play"].tolist() == [ply % 2]
            _, rewards, terminated, _, info = envs.step([move_to_index(move, info["fen"][0])])
        assert terminated[0] and rewards[0] == 1 and info["rewards"].tolist() == [[-1, 1]]


def test_without_text_info_has_only_numbers():
    with openenv.make_vec("chess_env", 1, opponent=None, text=False) as envs:
        seen, info = envs.reset()
        move = seen["action_mask"].argmax(1)
        for one in (info, envs.expand(envs.snapshot(), move)[5], envs.step(move)[4]):
            names = {name for name in one if not name.startswith("_")}
            assert names == {"is_check", "fullmove_number", "halfmove_clock", "to_play", "rewards"}


def test_a_node_takes_no_more_than_it_counts_for_and_frees_it(env):
    env.reset(0, opponent=None, planes=True, text=False)
    out, choose = new_arrays(), random.Random(0).choice

    def grow():
        nodes = [env.save_node()]
        while len(nodes) < 1000:
            if (node := choose(nodes))[2] is None:
                nodes.append(env.expand_into(node, choose(node[1]), out)[0])
        return nodes

    tracemalloc.start()
    try:
        nodes = grow()
        held = tracemalloc.get_traced_memory()[0]
        del nodes
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1000 * env.node_bytes and left < held / 5
