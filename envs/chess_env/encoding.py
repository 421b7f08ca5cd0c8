"""Chess as a neural network sees it: the layout of the planes, and the index of each move.

Both are from one player's side: Black's ranks are mirrored, so that each player starts on rows
0 and 1. Nothing here imports a chess library. docs/reference/chess.md documents the layout.
"""

from __future__ import annotations

import itertools

import numpy as np

from openenv.core.env_server import NDArray

__all__ = ["MOVE_COUNT", "PLANES_SHAPE", "index_to_move", "move_to_index", "other_side"]

#: Positions shown, newest first. Each has 6 planes for either side's pieces, and 1 for repetition.
HISTORY, PLANES_PER_POSITION = 8, 13
BLACK_PLANE = HISTORY * PLANES_PER_POSITION
CASTLING_PLANES = BLACK_PLANE + 1
#: Then come en passant, two planes for the fifty-move clock, and a plane of ones.
PLANES_SHAPE = (CASTLING_PLANES + 8, 8, 8)

# A step is (rows forward, files toward h), clockwise from straight ahead.
_DIRECTIONS = ((1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1))
_JUMPS = ((2, 1), (1, 2), (-1, 2), (-2, 1), (-2, -1), (-1, -2), (1, -2), (2, -1))
_KINDS = [
    *((rows * far, files * far, "") for rows, files in _DIRECTIONS for far in range(1, 8)),
    *((rows, files, "") for rows, files in _JUMPS),
    *((1, files, piece) for piece in "nbr" for files in (-1, 0, 1)),
]
MOVE_COUNT = len(_KINDS) * 64


def _moves_of(ranks: str) -> dict[int, str]:
    """Every index that stays on the board, as UCI with no mark for a promotion to a queen."""
    moves = {}
    squares = itertools.product(_KINDS, range(8), range(8))
    for index, ((rows, files, piece), row, file) in enumerate(squares):
        if 0 <= row + rows < 8 and 0 <= file + files < 8 and (row == 6 or not piece):
            start, end = "abcdefgh"[file] + ranks[row], "abcdefgh"[file + files] + ranks[row + rows]
            moves[index] = start + end + piece
    return moves


#: For each side, as FEN names it.
MOVES = {"w": _moves_of("12345678"), "b": _moves_of("87654321")}
_INDICES = {side: {uci: at for at, uci in moves.items()} for side, moves in MOVES.items()}


def _side_to_move(fen: str) -> str:
    fields = fen.split(None, 2)
    if len(fields) < 2 or fields[1] not in MOVES or fields[0].count("/") != 7:
        raise ValueError(f"{fen[:100]!r} is not a position in FEN.")
    return fields[1]


def move_to_index(move: str, fen: str) -> int:
    """Return a move's index, from 0 to ``MOVE_COUNT - 1``. Legality is not checked.

    Args:
        move: The move in UCI, such as ``e2e4``.
        fen: The position, which says whose move it is.

    Raises:
        ValueError: ``fen`` is not a position, or no piece could make the move.
    """
    index = _INDICES[_side_to_move(fen)].get(move.removesuffix("q"))
    if index is None:
        raise ValueError(f"{move[:20]!r} is not a move in UCI that a piece could make.")
    return index


def index_to_move(index: int, fen: str) -> str:
    """Return the UCI move that an index stands for in ``fen``, whether or not it is legal.

    Args:
        index: From 0 to ``MOVE_COUNT - 1``.
        fen: The position, which says whose move it is and whether a pawn promotes.

    Raises:
        ValueError: ``fen`` is not a position, or no move on the board has that index.
    """
    side = _side_to_move(fen)
    move = MOVES[side].get(index)
    if move is None:
        raise ValueError(f"No move has the index {index}.")
    rank = fen.split(None, 1)[0].split("/")[8 - int(move[1])]
    pieces = "".join("." * int(one) if one.isdigit() else one for one in rank)
    pawn, last_rank = ("P", "8") if side == "w" else ("p", "1")
    promotes = move[3:] == last_rank and pieces["abcdefgh".index(move[0])] == pawn
    return move + "q" if promotes else move


def other_side(planes: NDArray) -> NDArray:
    """Return the same game's planes from the other player's side.

    Args:
        planes: An array of shape ``PLANES_SHAPE``. It is not changed.
    """
    order = np.arange(PLANES_SHAPE[0])
    positions = order[:BLACK_PLANE].reshape(HISTORY, PLANES_PER_POSITION)
    positions[:, :12] = np.roll(positions[:, :12], 6, axis=1)
    rights = slice(CASTLING_PLANES, CASTLING_PLANES + 4)
    order[rights] = np.roll(order[rights], 2)
    turned: NDArray = planes[order]
    # Past the en passant plane, cells do not stand for squares.
    turned[: rights.stop + 1] = turned[: rights.stop + 1, ::-1]
    turned[BLACK_PLANE] = 1 - turned[BLACK_PLANE]
    return turned
