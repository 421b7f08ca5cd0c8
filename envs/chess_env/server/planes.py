"""Fills the planes and the mask that ``chess_env.encoding`` lays out."""

from __future__ import annotations

from collections.abc import Iterable

import chess
import numpy as np

from chess_env import encoding
from openenv.core import spaces
from openenv.core.env_server import NDArray, Spaces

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

_FULL = chess.BB_ALL
_CORNERS = (chess.BB_H1, chess.BB_A1, chess.BB_H8, chess.BB_A8)


class Planes:
    """Follows one game. Each plane is kept as a bitboard, from White's side."""

    def __init__(self, board: chess.Board) -> None:
        self._game = board
        self._board = board.root()
        #: Each position, in the order in which they first came, with its place in `_positions`.
        self._seen: dict[tuple[int, ...], int] = {}
        self._positions = [(0,) * encoding.PLANES_PER_POSITION] * encoding.HISTORY
        self._note_position()

    def rewind(self, plies: int) -> None:
        """Forget all but the game's first ``plies`` half-moves."""
        while len(self._board.move_stack) > plies:
            self._board.pop()
            self._positions.pop()
            if next(reversed(self._seen.values())) == len(self._positions):
                self._seen.popitem()

    def draw(self, viewer: chess.Color) -> NDArray:
        """Return the position and its history as planes, from ``viewer``'s side."""
        board = self._board
        for move in self._game.move_stack[len(board.move_stack) :]:
            board.push(move)
            self._note_position()
        clock = (1 << min(board.halfmove_clock, 128)) - 1
        bitboards = [
            *(
                plane
                for position in self._positions[: -encoding.HISTORY - 1 : -1]
                for plane in position
            ),
            0,
            *self._rights(),
            clock & _FULL,
            clock >> 64,
            _FULL,
        ]
        cells = np.unpackbits(np.array(bitboards, "<u8").view(np.uint8), bitorder="little")
        planes = cells.reshape(encoding.PLANES_SHAPE)
        return planes if viewer == chess.WHITE else encoding.other_side(planes)

    def _rights(self) -> tuple[int, ...]:
        """The four rights to castle, and the square on which a pawn may be taken en passant."""
        board = self._board
        castling, square = board.clean_castling_rights(), board.ep_square
        passed = 1 << square if square is not None and board.has_legal_en_passant() else 0
        return (*(_FULL if castling & corner else 0 for corner in _CORNERS), passed)

    def _note_position(self) -> None:
        board = self._board
        colors = (chess.WHITE, chess.BLACK)
        pieces = [
            board.pieces_mask(piece, color) for color in colors for piece in chess.PIECE_TYPES
        ]
        position = (*pieces, board.turn, *self._rights())
        repeated = position in self._seen
        self._seen.setdefault(position, len(self._positions))
        self._positions.append((*pieces, _FULL if repeated else 0))


def action_mask(moves: Iterable[str], fen: str) -> NDArray:
    """Return a vector with a 1 at the index of each UCI move."""
    mask = np.zeros(encoding.MOVE_COUNT, np.int8)
    mask[[encoding.move_to_index(move, fen) for move in moves]] = 1
    return mask
