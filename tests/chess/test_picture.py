"""The picture of the board."""

import chess
import numpy as np

from chess_env.server.picture import draw_board
from tests.chess.games import play


def tile(picture, name):
    left, top = 16 + 60 * "abcdefgh".index(name[0]), 16 + 60 * (8 - int(name[1]))
    return picture[top : top + 60, left : left + 60]


def changed(first, second):
    return {name for name in chess.SQUARE_NAMES if (tile(first, name) != tile(second, name)).any()}


def test_white_is_at_the_bottom_with_a_dark_a1(env):
    picture = env.render()
    assert (picture.shape, picture.dtype) == ((512, 512, 3), np.uint8)
    assert tile(picture, "a1").mean() > tile(picture, "h8").mean()
    assert tile(picture, "a1")[0, 0].sum() < tile(picture, "h1")[0, 0].sum()


def test_all_twelve_pieces_differ():
    pictures = {
        draw_board(chess.Board(f"8/8/8/8/3{symbol}4/8/8/8")).tobytes() for symbol in "KQRBNPkqrbnp"
    }
    assert len(pictures) == 12


def test_the_last_move_is_marked(env):
    env.reset(opponent=None)
    last = play(env, "e4 Nf6")[-1]
    assert changed(env.render(), draw_board(chess.Board(last.fen))) == {"g8", "f6"}


def test_a_checked_king_is_marked():
    check, quiet = (draw_board(chess.Board(f"k7/8/8/8/8/8/8/{r}K b")) for r in ("R6", "1R5"))
    assert changed(check, quiet) == {"a1", "b1", "a8"}
