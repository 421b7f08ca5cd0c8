"""Reads a position in FEN or EPD, and refuses one that no game can reach."""

from __future__ import annotations

import re

import chess

from chess_env.server.text import plain, quoted
from openenv.errors import InvalidRequest

_MAX_LENGTH = 10_000
_LABEL = re.compile(r"^\[?\s*(?:position\s+)?fen\b[:=]?", re.IGNORECASE)
_WRAPPING = " \t\n\"'`[],;"
PLACEMENT = re.compile(r"(?<!\S)(?:[1-8pnbrqk]+/){7}", re.IGNORECASE)
_COUNTER = re.compile(r"[0-9]{1,6}")
_OPCODE = r"(?:ac[dns]|[abdps]m|ce|eco|fmvn|hmvc|id|nic|[ps]v|rc)"
# Known opcodes only: other words after a position may be moves, which must not be dropped.
_EPD_START = re.compile(rf";|\b(?=(?:{_OPCODE}|[cv]\d) )", re.IGNORECASE)
# Where a semicolon shows EPD, any word that cannot be a move starts the operations.
_MOVE_LIKE = r"(?:moves|[pnbrqk]?[a-h]?[1-8]?x?[a-h][1-8][qrbn]?)\b"
_ANY_OPCODE = re.compile(rf"(?<!\S)(?!{_MOVE_LIKE})(?=[a-z]\w*(?:[\s;]|$))", re.IGNORECASE)
_PERFT_COUNT = re.compile(r"(?<!\S)(?=D\d+ \d+ *(?:;|$))")
# The next opcode ends an operation that lacks its semicolon, but not a bare comment. c4 is a move.
_NEXT = rf'\s(?:{_OPCODE}\s+[^\s;]|c[09]\s|c\d\s+")'
_OPERATION = re.compile(
    rf'(?:(c\d)\b(?!\s*")|([a-z]\w*))((?:"[^"]*"?|(?(1)|(?!{_NEXT}))[^;"])*)', re.IGNORECASE
)
_IMPOSSIBLE = {
    chess.Status.EMPTY_BOARD: "the board is empty",
    chess.Status.MISSING_KING: "a king is missing",
    chess.Status.TOO_MANY_KINGS: "there are too many kings",
    chess.Status.PAWNS_ON_BACKRANK: "a pawn is on the first or last rank",
    chess.Status.INVALID_CASTLING_RIGHTS: "a castling right has no king or rook at home",
    chess.Status.INVALID_EP_SQUARE: "no pawn has just passed the en passant square",
    chess.Status.OPPOSITE_CHECK: "the side that is not to move is in check",
    chess.Status.IMPOSSIBLE_CHECK: "no move could have given this check",
    chess.Status.TOO_MUCH_MATERIAL: "a side has too many pawns or pieces",
}


def read_fen(source: str | bytes) -> chess.Board:
    """Return the position, or raise ``InvalidRequest`` with the cause."""
    if len(source) > _MAX_LENGTH:
        raise InvalidRequest(f"The FEN is longer than {_MAX_LENGTH:,} characters.")
    whole = plain(source)
    text = _LABEL.sub("", whole.strip(_WRAPPING)).strip(_WRAPPING)
    if (count := len(PLACEMENT.findall(text))) > 1:
        raise InvalidRequest(f"The FEN holds {count} positions. Send one.")
    # Analysis sites write underscores for spaces in their addresses.
    fields = _spaced(text if " " in text else text.replace("_", " ")).split()
    try:
        board = _parse(fields, is_epd=";" in whole)
    except ValueError as error:
        # python-chess ends its messages with the whole input.
        reason = re.split(r": ['\"]", str(error), maxsplit=1)[0]
        raise InvalidRequest(f"The FEN {quoted(text)} is not valid: {reason}.") from None
    if not board.is_valid():
        status = board.status()
        reasons = "; ".join(reason for flag, reason in _IMPOSSIBLE.items() if flag & status)
        if _is_chess960(fields):
            if fields[2].lower().strip("kq"):  # Only Chess960 names the rooks' files.
                raise InvalidRequest("The FEN is of Chess960, and only standard chess is played.")
            reasons += ". If it is of Chess960, that variant is not played"
        raise InvalidRequest(f"The FEN is an impossible position: {reasons}.")
    return board


def epd_operations(line: str) -> dict[str, str]:
    """Return the operands of each operation in a line of EPD, without their quotes."""
    return _operations("".join(_spaced(line).split(maxsplit=4)[4:]))


def _spaced(text: str) -> str:
    """Part the position's last field from a counter or a semicolon that follows it."""
    text = re.sub(r"^((?:\S+\s+){3}-)(?=\d+\s+\d)", r"\1 ", text)
    return re.sub(r'^([^;"]*);', r"\1 ;", text)


def _operations(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for comment, opcode, operands in _OPERATION.findall(text):
        name = (comment or opcode).lower()
        earlier = found.get(name, "") if name in ("am", "bm") else ""
        found[name] = " ".join([earlier, operands.strip().strip('"')]).strip()
    return found


def _is_chess960(fields: list[str]) -> bool:
    if len(fields) < 3:
        return False
    fen = f"{fields[0]} {fields[1].lower()} {fields[2]} -"
    return chess.Board(fen, chess960=True).is_valid() and not chess.Board(fen).is_valid()


def _parse(fields: list[str], is_epd: bool) -> chess.Board:
    if not fields:
        raise ValueError("it is empty")
    placement, *flags = fields[:4]
    # Only the castling field's case has a meaning.
    flags = [flag if index == 1 else flag.lower() for index, flag in enumerate(flags)]
    board = chess.Board(" ".join([placement, *flags]))
    board.promoted = chess.BB_EMPTY
    if not flags:
        raise ValueError("it does not say whose turn it is; add w or b")
    if len(flags) == 1:
        board.set_castling_fen("KQkq")
        if board.clean_castling_rights():
            raise ValueError("it does not say who may castle; add KQkq, some of these, or -")
        board.set_castling_fen("-")
    _set_counters(board, " ".join(fields[4:]), is_epd)
    return board


def _set_counters(board: chess.Board, tail: str, is_epd: bool) -> None:
    """Read what follows the fourth field: up to two counters, then any EPD operations."""
    patterns = (_EPD_START, _ANY_OPCODE, _PERFT_COUNT) if is_epd else (_EPD_START,)
    start = min((at.start() for one in patterns if (at := one.search(tail))), default=len(tail))
    numbers, named = tail[:start].split(), _operations(tail[start:])
    numbers += [named.get("hmvc", "0"), named.get("fmvn", "1")][len(numbers) :]
    if len(numbers) > 2:
        raise ValueError(f"{quoted(numbers[2])} follows its six fields")
    for number in numbers:
        if not _COUNTER.fullmatch(number.strip()):
            raise ValueError(f"its move counters go from 0 to 999999, and one is {quoted(number)}")
    board.halfmove_clock, board.fullmove_number = int(numbers[0]), max(int(numbers[1]), 1)
