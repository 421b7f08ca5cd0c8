"""The legal moves as indices, in python-chess's order, without an object for each move.

Checks, castling and en passant are rare, and are left to python-chess.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence

import chess
from chess import (
    BB_DIAG_ATTACKS,
    BB_DIAG_MASKS,
    BB_FILE_ATTACKS,
    BB_FILE_MASKS,
    BB_KING_ATTACKS,
    BB_KNIGHT_ATTACKS,
    BB_PAWN_ATTACKS,
    BB_RANK_ATTACKS,
    BB_RANK_MASKS,
    BB_SQUARES,
)

from chess_env import encoding
from chess_env.server.moves import RefusedMove

#: Here and below, Black's table comes first, so that a colour is its index.
_UCI = encoding.MOVES["b"], encoding.MOVES["w"]
_TEXTS = [[one.get(index, "") for index in range(encoding.MOVE_COUNT)] for one in _UCI]
_MOVES = [{index: chess.Move.from_uci(uci) for index, uci in one.items()} for one in _UCI]


def _by_squares(moves: dict[int, chess.Move]) -> dict[int | None, list[array[int]]]:
    """Return the moves' indices by promotion, origin and target."""
    table = {piece: [array("H", bytes(128)) for _ in range(64)] for piece in (None, *_PROMOTIONS)}
    for index, move in moves.items():
        table[move.promotion][move.from_square][move.to_square] = index
    return table | {chess.QUEEN: table[None]}


_PROMOTIONS = chess.QUEEN, chess.ROOK, chess.BISHOP, chess.KNIGHT
_INDICES = [_by_squares(moves) for moves in _MOVES]
_NOT_A, _NOT_H = chess.BB_ALL ^ chess.BB_FILE_A, chess.BB_ALL ^ chess.BB_FILE_H
_BESIDE_KING = chess.BB_D8 | chess.BB_F8, chess.BB_D1 | chess.BB_F1


def legal_indices(board: chess.Board) -> tuple[array[int], bool]:
    """Return the index of each legal move, and whether the side to move is in check."""
    turn, occupied, pawns = board.turn, board.occupied, board.pawns
    ours = board.occupied_co[turn]
    king, pawns = (board.kings & ours).bit_length() - 1, pawns & ours
    attacked, pins = _threats(board, king)
    is_check = bool(attacked & BB_SQUARES[king])
    if is_check or (board.ep_square and BB_PAWN_ATTACKS[not turn][board.ep_square] & pawns):
        return _indices_of(board.generate_legal_moves(), turn), is_check

    found, table, pieces = list[int](), _INDICES[turn], ours ^ pawns
    plain, free = table[None], chess.BB_ALL ^ ours
    while pieces:
        pieces ^= BB_SQUARES[square := pieces.bit_length() - 1]
        targets, row = _attacks(board, square) & free, plain[square]
        if square == king:
            targets &= ~attacked
        elif square in pins:
            targets &= pins[square]
        while targets:
            targets ^= BB_SQUARES[target := targets.bit_length() - 1]
            found.append(row[target])
    if board.castling_rights & ours and _BESIDE_KING[turn] & ~occupied:
        found += _indices_of(board.generate_castling_moves(), turn)
    for square, target in _pawn_moves(board, king, pins) if pawns else ():
        if 8 <= target < 56:
            found.append(plain[square][target])
        else:
            found += [table[piece][square][target] for piece in _PROMOTIONS]
    return array("H", found), False


def texts_of(indices: Sequence[int], turn: chess.Color, pawns: chess.Bitboard) -> list[str]:
    """Return legal moves in UCI. ``pawns`` has the side's pawns."""
    texts = _TEXTS[turn]
    found = [texts[index] for index in indices]
    if files := (pawns >> 48 if turn else pawns >> 8) & 255:
        for at, index in enumerate(indices):  # Its low bits are the origin, from the mover's side.
            if index & 56 == 48 and files >> (index & 7) & 1 and len(found[at]) == 4:
                found[at] += "q"
    return found


def move_at(index: int, board: chess.Board, legal: Sequence[int]) -> chess.Move:
    """Return the move with one of the ``legal`` indices, or raise ``RefusedMove``."""
    if (move := _MOVES[board.turn].get(index)) is None:
        raise RefusedMove(f"No move has the index {index}.")
    if index not in legal:
        uci = encoding.index_to_move(index, board.fen())
        raise RefusedMove(f"The index {index} stands for {uci}, which is illegal here.")
    is_pawn = board.pawns & BB_SQUARES[move.from_square]
    if is_pawn and not (8 <= move.to_square < 56 or move.promotion):
        return chess.Move(move.from_square, move.to_square, chess.QUEEN)
    return move


def _pawn_moves(
    board: chess.Board, king: chess.Square, pins: dict[int, int]
) -> list[tuple[chess.Square, chess.Square]]:
    """Return the origin and target of each capture, and then of each advance."""
    turn, empty, found = board.turn, chess.BB_ALL ^ board.occupied, []
    pawns, theirs = board.pawns & board.occupied_co[turn], board.occupied_co[not turn]
    capturers = pawns & _pawn_attacks(theirs, not turn)
    while capturers:
        capturers ^= BB_SQUARES[square := capturers.bit_length() - 1]
        targets = BB_PAWN_ATTACKS[turn][square] & theirs & pins.get(square, chess.BB_ALL)
        found += [(square, target) for target in chess.scan_reversed(targets)]
    for square in pins:
        if (square ^ king) & 7:  # Only on its king's file can a pinned pawn advance.
            pawns &= ~BB_SQUARES[square]
    single = (pawns << 8 if turn else pawns >> 8) & empty
    double = (single << 8 & chess.BB_RANK_4 if turn else single >> 8 & chess.BB_RANK_5) & empty
    for targets, back in ((single, -8 if turn else 8), (double, -16 if turn else 16)):
        while targets:
            targets ^= BB_SQUARES[target := targets.bit_length() - 1]
            found.append((target + back, target))
    return found


def _threats(board: chess.Board, king: chess.Square) -> tuple[chess.Bitboard, dict[int, int]]:
    """Return the squares that the other side attacks, and the line of each piece that it pins."""
    theirs, pins = board.occupied_co[not board.turn], {}
    attacked, pieces = _pawn_attacks(board.pawns & theirs, not board.turn), theirs & ~board.pawns
    while pieces:
        pieces ^= BB_SQUARES[square := pieces.bit_length() - 1]
        attacked |= _attacks(board, square)
    straight = (BB_RANK_ATTACKS[king][0] | BB_FILE_ATTACKS[king][0]) & (board.rooks | board.queens)
    aiming = (straight | BB_DIAG_ATTACKS[king][0] & (board.bishops | board.queens)) & theirs
    while aiming:
        aiming ^= BB_SQUARES[square := aiming.bit_length() - 1]
        if (shield := chess.between(king, square) & board.occupied).bit_count() == 1:
            pins[shield.bit_length() - 1] = chess.ray(king, square)
    return attacked, pins


def _attacks(board: chess.Board, square: chess.Square) -> chess.Bitboard:
    """Return what a piece other than a pawn attacks."""
    piece, occupied = BB_SQUARES[square], board.occupied
    if piece & board.knights:
        return BB_KNIGHT_ATTACKS[square]
    if piece & board.kings:
        return BB_KING_ATTACKS[square]
    if piece & board.bishops:
        return BB_DIAG_ATTACKS[square][BB_DIAG_MASKS[square] & occupied]
    found = BB_RANK_ATTACKS[square][BB_RANK_MASKS[square] & occupied]
    found |= BB_FILE_ATTACKS[square][BB_FILE_MASKS[square] & occupied]
    if piece & board.queens:
        found |= BB_DIAG_ATTACKS[square][BB_DIAG_MASKS[square] & occupied]
    return found


def _pawn_attacks(pawns: chess.Bitboard, color: chess.Color) -> chess.Bitboard:
    beside = (pawns & _NOT_A) >> 1 | (pawns & _NOT_H) << 1
    return beside << 8 if color else beside >> 8


def _indices_of(moves: Iterable[chess.Move], turn: chess.Color) -> array[int]:
    table = _INDICES[turn]
    return array("H", [table[one.promotion][one.from_square][one.to_square] for one in moves])
