"""The board as an RGB picture, from White's side."""

from __future__ import annotations

from functools import cache

import chess
import numpy as np
import numpy.typing as npt

from chess_env.server.artwork import blend, draw_piece

_Pixels = npt.NDArray[np.uint8]

_SQUARE = 60
# With it the picture is 512 pixels wide, a size that every video codec takes.
_MARGIN = 16
_FRAME, _LABEL, _CHECK = (44, 48, 46), (208, 210, 200), (226, 40, 32)
# By (is a light square, is part of the last move).
_SQUARE_COLORS = {
    (True, False): (234, 228, 208),
    (False, False): (118, 148, 130),
    (True, True): (240, 220, 126),
    (False, True): (188, 184, 88),
}
# Five rows of three dots each, one octal digit to a row.
_GLYPHS = dict(
    zip(
        "abcdefgh12345678",
        (
            *("25755", "65656", "34443", "65556", "74647", "74644", "34553", "55755"),
            *("26227", "61247", "61216", "55711", "74616", "34757", "71222", "75757"),
        ),
        strict=True,
    )
)


def draw_board(board: chess.Board) -> _Pixels:
    """Draw the position, with the last move in yellow and a checked king in red."""
    picture = _frame().copy()
    moved = (board.peek().from_square, board.peek().to_square) if board.move_stack else ()
    checked = board.king(board.turn) if board.is_check() else None
    for square in chess.SQUARES:
        top = _MARGIN + (7 - chess.square_rank(square)) * _SQUARE
        left = _MARGIN + chess.square_file(square) * _SQUARE
        is_light = bool(chess.BB_SQUARES[square] & chess.BB_LIGHT_SQUARES)
        piece = board.piece_at(square)
        picture[top : top + _SQUARE, left : left + _SQUARE] = _tile(
            _SQUARE_COLORS[is_light, square in moved], piece and piece.symbol(), square == checked
        )
    return picture


@cache
def _tile(color: tuple[int, int, int], symbol: str | None, in_check: bool) -> _Pixels:
    tile = np.full((_SQUARE, _SQUARE, 3), color, dtype=np.float64)
    if in_check:
        y, x = (np.indices((_SQUARE, _SQUARE)) + 0.5) / _SQUARE - 0.5
        tile = blend(tile, _CHECK, np.clip(1.9 - 3 * np.hypot(x, y), 0, 1))
    if symbol:
        tile = draw_piece(tile, chess.Piece.from_symbol(symbol))
    return tile.round().astype(np.uint8)


@cache
def _frame() -> _Pixels:
    side = 8 * _SQUARE + 2 * _MARGIN
    frame = np.full((side, side, 3), _FRAME, dtype=np.uint8)
    for index in range(8):
        middle = _MARGIN + index * _SQUARE + _SQUARE // 2
        _label(frame, chess.FILE_NAMES[index], middle, side - _MARGIN // 2)
        _label(frame, chess.RANK_NAMES[7 - index], _MARGIN // 2, middle)
    return frame


def _label(frame: _Pixels, character: str, x: int, y: int) -> None:
    dots = np.array([[int(row) & bit for bit in (4, 2, 1)] for row in _GLYPHS[character]])
    frame[y - 5 : y + 5, x - 3 : x + 3][dots.repeat(2, 0).repeat(2, 1) > 0] = _LABEL
