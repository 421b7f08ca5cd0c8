"""A position and those before it, which never change, so that games and trees can share them."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator

import chess
import msgspec

from chess_env.models import Termination

_QUIET_HALF_MOVES_TO_DRAW = 100
# Only a loaded PGN can go on this long past the draw, and it must load in bounded time.
_FARTHEST_REPEAT = 1000
#: In big-endian order, a bitboard's ranks are mirrored.
_FROM_WHITE, _FROM_BLACK = struct.Struct("<12Q"), struct.Struct(">12Q")
_PAWNS = struct.Struct("<Q40xQ")
_SYMBOLS = bytes.maketrans(b"01234569abcde", b"1PNBRQKpnbrqk")
_GAPS = [(b"1" * length, b"%d" % length) for length in range(8, 1, -1)]
_RIGHTS = {"K": chess.BB_H1, "Q": chess.BB_A1, "k": chess.BB_H8, "q": chess.BB_A8}


class Position(msgspec.Struct, frozen=True, eq=False):
    """All that the rules and the planes need of a game, in about 450 bytes for each half-move."""

    #: The twelve bitboards of the pieces, as each side sees them.
    from_black: bytes
    from_white: bytes
    turn: chess.Color
    #: The corners whose rooks may castle, and the square on which en passant is legal.
    castling: chess.Bitboard
    passed: chess.Square | None
    halfmove_clock: int
    fullmove_number: int
    #: How often it has occurred before.
    repeats: int
    #: The half-moves since the game's first position, the last of them, and where it was played.
    ply: int
    move: chess.Move | None
    before: Position | None

    def history(self) -> Iterator[Position]:
        """Yield this position and each earlier one."""
        position: Position | None = self
        while position is not None:
            yield position
            position = position.before

    def fen(self) -> str:
        """Return what ``Board.fen`` would, in a tenth of the time."""
        ranks, passed = _placement(self.from_white), self.passed
        return (
            f"{ranks} {'w' if self.turn else 'b'} {_castling_text(self.castling)} "
            f"{'-' if passed is None else chess.SQUARE_NAMES[passed]} "
            f"{self.halfmove_clock} {self.fullmove_number}"
        )

    def pawns_to_move(self) -> chess.Bitboard:
        """Return the pawns of the side to move."""
        pawns: int = _PAWNS.unpack_from(self.from_white)[not self.turn]
        return pawns

    def set_up(self, board: chess.Board) -> None:
        """Put this position on a board, with no moves before it."""
        wp, wn, wb, wr, wq, wk, bp, bn, bb, br, bq, bk = _FROM_WHITE.unpack(self.from_white)
        board.clear_stack()
        board.pawns, board.knights, board.bishops = wp | bp, wn | bn, wb | bb
        board.rooks, board.queens, board.kings = wr | br, wq | bq, wk | bk
        board.occupied_co[chess.WHITE] = white = wp | wn | wb | wr | wq | wk
        board.occupied_co[chess.BLACK] = black = bp | bn | bb | br | bq | bk
        board.occupied, board.promoted, board.turn = white | black, 0, self.turn
        board.castling_rights, board.ep_square = self.castling, self.passed
        board.halfmove_clock, board.fullmove_number = self.halfmove_clock, self.fullmove_number


def position_on(
    board: chess.Board, move: chess.Move | None = None, before: Position | None = None
) -> Position:
    """Return the board's position, which ``move`` has just made of ``before``."""
    black, white = board.occupied_co
    p, n, b, r = board.pawns, board.knights, board.bishops, board.rooks
    q, k = board.queens, board.kings
    whites = p & white, n & white, b & white, r & white, q & white, k & white
    blacks = p & black, n & black, b & black, r & black, q & black, k & black
    pieces, castling = _FROM_WHITE.pack(*whites, *blacks), board.clean_castling_rights()
    passed = board.ep_square if board.ep_square and board.has_legal_en_passant() else None
    clock, rights, repeats, earlier = board.halfmove_clock, (castling, passed), 0, before
    # Nothing from before a capture or a pawn's move can come again.
    for _ in range(min(clock, _FARTHEST_REPEAT) // 2):
        if earlier is None or (earlier := earlier.before) is None:
            break
        if earlier.from_white == pieces and (earlier.castling, earlier.passed) == rights:
            repeats = earlier.repeats + 1
            break
        earlier = earlier.before
    return Position(
        _FROM_BLACK.pack(*blacks, *whites),
        pieces,
        board.turn,
        castling,
        passed,
        clock,
        board.fullmove_number,
        repeats,
        0 if before is None else before.ply + 1,
        move,
        before,
    )


def position_after(game: chess.Board) -> Position:
    """Return a board's position with those of all its moves."""
    position = position_on(board := game.root())
    for move in game.move_stack:
        board.push(move)
        position = position_on(board, move, position)
    return position


def ending(
    board: chess.Board, position: Position, can_move: bool, last_ply: int
) -> Termination | None:
    """Mate outranks every draw, and any result outranks a limit reached by the same move."""
    if not can_move:
        return "checkmate" if board.is_check() else "stalemate"
    if not (board.pawns or board.rooks or board.queens) and board.is_insufficient_material():
        return "insufficient_material"
    if position.repeats >= 2:
        return "threefold_repetition"
    if position.halfmove_clock >= _QUIET_HALF_MOVES_TO_DRAW:
        return "fifty_moves"
    return "max_moves" if position.ply >= last_ply else None


def _placement(pieces: bytes) -> str:
    """Write FEN's first field, by way of a number with a hexadecimal digit for each square."""
    wp, wn, wb, wr, wq, wk, bp, bn, bb, br, bq, bk = _FROM_BLACK.unpack(pieces)  # Bit 0 is a8.
    bishops, queens, kings = wb | bb, wq | bq, wk | bk
    # A digit is the piece's type, plus 8 if it is black. Reading binary as hexadecimal spreads it.
    digits = (
        int(f"{wp | bp | bishops | queens:b}", 16)
        | int(f"{wn | bn | bishops | kings:b}", 16) << 1
        | int(f"{wr | br | queens | kings:b}", 16) << 2
        | int(f"{bp | bn | bb | br | bq | bk:b}", 16) << 3
    )
    text = digits.to_bytes(32).hex("/", 4).encode()[::-1].translate(_SYMBOLS)
    for gap, length in _GAPS:
        text = text.replace(gap, length)
    return text.decode()


@functools.cache
def _castling_text(castling: chess.Bitboard) -> str:
    return "".join(letter for letter, corner in _RIGHTS.items() if castling & corner) or "-"
