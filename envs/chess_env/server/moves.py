"""Reads one move as people and language models write it, or says why it cannot be played."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import chess

from chess_env.server.text import plain, quoted

_MAX_LENGTH = 500
_REMARK = re.compile(r"\{[^{}]*\}|\$\d+|\(?e\.p\.?\)?|\s(?:1-0|0-1|1/2-1/2)\W*$", re.IGNORECASE)
_MOVE_NUMBER = re.compile(r"^[1-9]\d*[.):]*")
_ARROW = re.compile(r"(?<=[1-8])(?:to|->|→)(?=[a-h])", re.IGNORECASE)
_WRAPPING = "\"'`*_.,;()[]<>"
#: Marks for check and mate, and for judging a move or a position.
ANNOTATION_MARKS = "+#!?=-/~±∓⩲⩱∞□†‡"
_CASTLING = re.compile(r"[o0]-?[o0](?P<long>-?[o0])?")
_MOVE = re.compile(
    r"(?P<piece>[pnbrqk])??(?P<file>[a-h])?(?P<rank>[1-8])?(?P<link>[-x:])?"
    r"(?P<target>[a-h][1-8])(?:[=/(]?(?P<promotion>[pnbrqk])|ep)?"
)


class RefusedMove(ValueError):
    """The text does not name exactly one legal move. The message says why."""


@dataclass(frozen=True)
class _Reading:
    """What a text says about a move. ``piece`` is None where only the squares are given."""

    piece: chess.PieceType | None
    origins: chess.Bitboard
    target: chess.Square
    promotion: chess.PieceType | None


def parse_move(board: chess.Board, text: str, *, strict: bool = False) -> chess.Move:
    """Return the one legal move that ``text`` names, or raise ``RefusedMove``."""
    try:
        move = _find(board, _bare(text))
    except RefusedMove as reason:
        raise RefusedMove(f"{quoted(text)} {reason}.") from None
    if strict and text not in (move.uci(), board.san(move)):
        raise RefusedMove(
            f"{quoted(text)} is not exact UCI or SAN, which strict_moves requires: "
            f"write {move.uci()} or {board.san(move)}."
        )
    return move


def _bare(text: str) -> str:
    """Drop everything around the move itself."""
    if len(text) > _MAX_LENGTH:
        raise RefusedMove(f"is not a move: it is longer than {_MAX_LENGTH} characters")
    text = "".join(_REMARK.sub("", plain(text)).split())
    text = _MOVE_NUMBER.sub("", text.lstrip(_WRAPPING)).lstrip(_WRAPPING)
    return _ARROW.sub("", text.rstrip(_WRAPPING + ANNOTATION_MARKS))


def _find(board: chess.Board, text: str) -> chess.Move:
    if castling := _CASTLING.fullmatch(text.lower()):
        return _castle(board, long=bool(castling["long"]))
    parts = _MOVE.fullmatch(text.lower())
    if parts is None:
        raise RefusedMove("is not a move: write one move in UCI (e2e4) or SAN (Nf3)")
    readings = _readings(board, text, parts)
    if king_move := _as_castling(board, readings[0]):
        return _castle(board, long=king_move == "long")
    moves = [move for reading in readings for move in _legal_matches(board, reading)]
    if not moves:
        raise RefusedMove(f"is illegal: {_why_illegal(board, readings[0])}")
    if len(moves) > 1:
        choices = " or ".join(sorted(f"{board.san(move)} ({move.uci()})" for move in moves))
        raise RefusedMove(f"is ambiguous: it could be {choices}")
    return moves[0]


def _readings(board: chess.Board, text: str, parts: re.Match[str]) -> list[_Reading]:
    """Return what the text can mean. Only a leading b can mean two things: a file or a bishop."""
    target = chess.parse_square(parts["target"])
    files = chess.BB_FILES[chess.FILE_NAMES.index(parts["file"])] if parts["file"] else chess.BB_ALL
    ranks = chess.BB_RANKS[chess.RANK_NAMES.index(parts["rank"])] if parts["rank"] else chess.BB_ALL
    piece = _piece_type(parts["piece"])
    names_origin = bool(parts["file"] and parts["rank"])
    if piece is None and not names_origin:
        piece = chess.PAWN
    if piece == chess.PAWN and not parts["file"]:
        # "d5" is a push and "xd5" a capture.
        own_file = chess.BB_FILES[chess.square_file(target)]
        files = chess.BB_ALL & ~own_file if parts["link"] in ("x", ":") else own_file
    reading = _Reading(piece, files & ranks, target, _piece_type(parts["promotion"]))
    if parts["piece"] or parts["file"] != "b" or parts["promotion"]:
        return [reading]

    bishop = replace(reading, piece=chess.BISHOP, origins=ranks)
    if names_origin:
        # "B1c3" is UCI in another case, unless it is the very SAN of a bishop's move.
        is_san = any(board.san(move).rstrip("+#") == text for move in _legal_matches(board, bishop))
        return [bishop if is_san else reading]
    # A pawn's move along its file, such as b5, never names the file twice.
    if parts["target"].startswith("b"):
        return [bishop]
    if text.startswith("B"):
        return [bishop, reading] if text.isupper() else [bishop]
    # "bxc3" is the pawn's move wherever a pawn attacks that square, even a pinned one.
    pawns = board.attackers_mask(board.turn, target) & board.pawns & chess.BB_FILE_B
    if pawns and (parts["link"] or _pseudo_legal_matches(board, reading)):
        return [reading]
    return [bishop] if _pseudo_legal_matches(board, bishop) else [reading]


def _piece_type(letter: str | None) -> chess.PieceType | None:
    return chess.Piece.from_symbol(letter).piece_type if letter else None


def _as_castling(board: chess.Board, reading: _Reading) -> str | None:
    """Recognise e1g1 and the king-takes-rook spelling e1h1, and return "short" or "long"."""
    home = chess.E1 if board.turn == chess.WHITE else chess.E8
    if (
        reading.piece not in (None, chess.KING)
        or reading.promotion
        or reading.origins != chess.BB_SQUARES[home]
        or board.king(board.turn) != home
    ):
        return None
    return {2: "short", 3: "short", -2: "long", -4: "long"}.get(reading.target - home)


def _castle(board: chess.Board, *, long: bool) -> chess.Move:
    for move in board.generate_castling_moves():
        if board.is_queenside_castling(move) == long:
            return move
    has_right = board.has_queenside_castling_rights if long else board.has_kingside_castling_rights
    if not has_right(board.turn):
        reason = f"{_side(board.turn)} has no right to castle {'queen' if long else 'king'}side"
    elif board.is_check():
        reason = "a king cannot castle out of check"
    else:
        reason = "a piece is in the way, or the king would cross or land on an attacked square"
    raise RefusedMove(f"is illegal: {reason}")


def _pseudo_legal_matches(board: chess.Board, reading: _Reading) -> list[chess.Move]:
    """Return the moves between those squares, whatever they promote to or leave in check."""
    origins = reading.origins
    if reading.piece is not None:
        origins &= board.pieces_mask(reading.piece, board.turn)
    # python-chess files castling under the rook's square, which this mask leaves out.
    targets = chess.BB_SQUARES[reading.target] & ~board.occupied_co[board.turn]
    return list(board.generate_pseudo_legal_moves(origins, targets))


def _legal_matches(board: chess.Board, reading: _Reading) -> list[chess.Move]:
    return [
        move
        for move in _pseudo_legal_matches(board, reading)
        if move.promotion == reading.promotion and board.is_legal(move)
    ]


def _why_illegal(board: chess.Board, reading: _Reading) -> str:
    side, target = _side(board.turn), chess.square_name(reading.target)
    if moves := _pseudo_legal_matches(board, reading):
        if not any(map(board.is_legal, moves)):
            return f"it would leave {side}'s king in check"
        if moves[0].promotion is None:
            return "only a pawn that reaches the last rank promotes"
        return f"the pawn must promote to q, r, b or n, as in {moves[0].uci()[:4]}q"
    if chess.popcount(reading.origins) > 1:
        name = chess.piece_name(reading.piece or chess.PAWN)
        such = "" if reading.origins == chess.BB_ALL else "such "
        return f"{side} has no {such}{name} that can move to {target}"
    square = chess.lsb(reading.origins)
    origin, piece = chess.square_name(square), board.piece_at(square)
    if piece is None:
        return f"there is no piece on {origin}"
    name = chess.piece_name(piece.piece_type)
    if piece.color != board.turn:
        return f"the {name} on {origin} is {_side(piece.color)}'s, and it is {side}'s turn"
    if reading.piece not in (None, piece.piece_type):
        return f"the piece on {origin} is a {name}"
    return f"the {name} on {origin} cannot move to {target}"


def _side(color: chess.Color) -> str:
    return chess.COLOR_NAMES[color].capitalize()
