"""Fills the planes and the mask that ``chess_env.encoding`` lays out."""

from __future__ import annotations

import functools
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import chess
import numpy as np

from chess_env import encoding
from chess_env.server.moves import RefusedMove
from chess_env.server.positions import Position
from openenv.core import spaces
from openenv.core.env_server import Spaces

SPACES = Spaces(
    observation=spaces.Dict(
        spaces={
            "action_mask": spaces.MultiBinary(n=encoding.MOVE_COUNT),
            "planes": spaces.Box(low=0, high=1, shape=encoding.PLANES_SHAPE, dtype="uint8"),
        }
    ),
    action=spaces.Discrete(n=encoding.MOVE_COUNT),
    action_field="move",
    action_mask_field="action_mask",
    settings={"planes": True},
)

#: The same, with no text in ``info`` until a game ends or a move is refused.
SPACES_WITHOUT_TEXT = SPACES.model_copy(
    update={"info_fields": ["is_check", "result", "termination", "error"]}
)

_FULL = chess.BB_ALL
_ZEROS, _ONES = bytes(8), bytes([255]) * 8
_NO_POSITION = _ZEROS * encoding.PLANES_PER_POSITION
#: The last three planes, for each value of the fifty-move clock that they can show.
_CLOCKS = [((1 << count) - 1).to_bytes(16, "little") + _ONES for count in range(129)]
#: Here and below, Black's table comes first, so that a colour is its index.
_MOVES = [
    {index: chess.Move.from_uci(uci) for index, uci in encoding.MOVES[side].items()}
    for side in "bw"
]
_TEXTS = encoding.MOVES["b"], encoding.MOVES["w"]


def _by_squares(moves: dict[int, chess.Move]) -> dict[int | None, list[list[int]]]:
    """Return the moves' indices by promotion, origin and target."""
    promotions = None, chess.KNIGHT, chess.BISHOP, chess.ROOK
    table = {piece: [[0] * 64 for _ in range(64)] for piece in promotions}
    for index, move in moves.items():
        table[move.promotion][move.from_square][move.to_square] = index
    return table | {chess.QUEEN: table[None]}


_INDICES = [_by_squares(moves) for moves in _MOVES]


def indices_of(moves: Sequence[chess.Move], turn: chess.Color) -> array[int]:
    """Return the index of each of a side's moves."""
    table = _INDICES[turn]
    return array("H", [table[one.promotion][one.from_square][one.to_square] for one in moves])


def texts_of(moves: Sequence[chess.Move], indices: Sequence[int], turn: chess.Color) -> list[str]:
    """Return the same moves in UCI."""
    texts, pairs = _TEXTS[turn], zip(moves, indices, strict=True)
    return [move.uci() if move.promotion else texts[index] for move, index in pairs]


def move_at(index: int, board: chess.Board, legal: Sequence[int]) -> chess.Move:
    """Return the move with one of the ``legal`` indices, or raise ``RefusedMove``."""
    if (move := _MOVES[board.turn].get(index)) is None:
        raise RefusedMove(f"No move has the index {index}.")
    if index not in legal:
        uci = encoding.index_to_move(index, board.fen())
        raise RefusedMove(f"The index {index} stands for {uci}, which is illegal here.")
    is_pawn = board.pawns >> move.from_square & 1
    if is_pawn and chess.BB_BACKRANKS >> move.to_square & 1 and not move.promotion:
        return chess.Move(move.from_square, move.to_square, chess.QUEEN)
    return move


def draw(position: Position, viewer: chess.Color, legal: array[int], out: dict[str, Any]) -> None:
    """Write the planes from ``viewer``'s side, and the mask, which is empty out of its turn."""
    parts: list[Any] = []
    shown: Position | None = position
    for _ in range(encoding.HISTORY):
        if shown is None:
            parts.append(_NO_POSITION)
        else:
            parts += shown[viewer], _ONES if shown.repeats else _ZEROS
            shown = shown.before
    parts.append(_rights(viewer, position.castling, position.passed))
    parts.append(_CLOCKS[min(position.halfmove_clock, 128)])
    cells = np.unpackbits(np.frombuffer(b"".join(parts), np.uint8), bitorder="little")
    out["planes"][...] = cells.reshape(encoding.PLANES_SHAPE)
    (mask := out["action_mask"]).fill(0)
    if viewer == position.turn:
        mask.put(legal, 1)


def new_arrays() -> dict[str, Any]:
    """Return arrays for ``draw`` to write."""
    return {
        "planes": np.empty(encoding.PLANES_SHAPE, np.uint8),
        "action_mask": np.empty(encoding.MOVE_COUNT, np.int8),
    }


@functools.cache
def _rights(viewer: chess.Color, castling: chess.Bitboard, passed: chess.Square | None) -> bytes:
    """The planes of the viewer's colour, the four rights to castle, and en passant."""
    white, black = (chess.BB_H1, chess.BB_A1), (chess.BB_H8, chess.BB_A8)
    corners = white + black if viewer else black + white
    return struct.pack(
        "<6Q" if viewer else ">6Q",
        0 if viewer else _FULL,
        *(_FULL if castling & corner else 0 for corner in corners),
        0 if passed is None else 1 << passed,
    )
