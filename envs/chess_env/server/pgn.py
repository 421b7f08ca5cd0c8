"""Reads one game in PGN, whole or not at all.

python-chess's reader skips words that it does not know and stops at a blank line, so a mistyped
move gives another position without an error. Here every character must be accounted for.
"""

from __future__ import annotations

import re

import chess
import chess.pgn

from chess_env.server.fen import PLACEMENT, read_fen
from chess_env.server.moves import ANNOTATION_MARKS, RefusedMove, parse_move
from chess_env.server.text import plain, quoted
from openenv.errors import InvalidRequest

_MAX_LENGTH = 1_000_000
# Variations included. The rules allow no game longer than 17,697 half-moves.
_MAX_MOVES = 20_000
_STANDARD_VARIANTS = {"", "standard", "chess", "normal", "classical", "from position"}
_TOKEN = re.compile(
    rf"""
      (?P<skip> \{{[^}}]*\}} | ;.* | ^%.* | ^```\w* | \$\d+ | \(?e\.p\.?\)? | [ \t]+ | [\s,] )
    | (?P<tag> \[ \s* (?P<name>\w[\w+\#=:-]*) \s* " (?P<value>(?:\\.|[^\\\n])*?\\??) " \s* \] )
    | (?P<open> \( ) | (?P<close> \) )
    | (?P<result> 1\ ?-\ ?0(?!-) | 0\ ?-\ ?1 | 1/2(?:\ ?-\ ?1/2)? | \* )
    | (?P<null> (?:--|Z0|0000|@@@@)(?![^\s)]) )
    | (?P<mark> [1-9]\d* | \.+ | (?:[{re.escape(ANNOTATION_MARKS)}]+|N)(?![^\s(){{]) )
    | (?P<move> [^\s(){{}}\[\];$,*]+ (?:\([QRBN]\))? )
    | (?P<stray> . )
    """,
    re.VERBOSE | re.MULTILINE,
)
#: A header's name, as the standard allows it.
HEADER_NAME = r"\A[A-Za-z0-9][A-Za-z0-9_+#=:-]*\Z"
_ROSTER = {name.lower(): name for name in chess.pgn.TAG_ROSTER}
# A game that is written again gets these from its board.
_SETUP_HEADERS = ("fen", "setup", "variant")
_RESULTS = {"1-0": "1-0", "0-1": "0-1", "1/2": "1/2-1/2", "1/2-1/2": "1/2-1/2"}
_STRAY = {"{": "a comment is never closed", "[": 'a header is not of the form [Name "value"]'}


def read_pgn(source: str | bytes) -> chess.Board:
    """Return the board after the main line, or raise ``InvalidRequest`` with the cause."""
    return read_game(source)[0]


def read_game(source: str | bytes) -> tuple[chess.Board, dict[str, str]]:
    """Like ``read_pgn``, and also return the headers that tell of the game."""
    if len(source) > _MAX_LENGTH:
        raise InvalidRequest(f"The PGN is longer than {_MAX_LENGTH:,} characters. Send one game.")
    text = plain(source)
    if PLACEMENT.match(text.lstrip()):
        raise InvalidRequest("The PGN starts with a FEN. Give a position as reset(fen=...).")
    headers, movetext, ending = _split(text)
    tags = {name.lower(): value for name, value in headers.items()}
    variant = tags.get("variant", "")
    if variant.strip().lower() not in _STANDARD_VARIANTS:
        raise InvalidRequest(f"The PGN is of the variant {quoted(variant)}, not standard chess.")
    board = read_fen(tags["fen"]) if tags.get("fen") else chess.Board()
    _play(board, movetext)
    kept = {
        _ROSTER.get(name.lower(), name): re.sub(r'\\(["\\])', r"\1", value)
        for name, value in headers.items()
        if name.lower() not in _SETUP_HEADERS and re.match(HEADER_NAME, name)
    }
    results = (_RESULTS.get(one.replace(" ", "")) for one in (tags.get("result", ""), ending))
    return board, kept | {"Result": next(filter(None, results), "*")}


def _split(text: str) -> tuple[dict[str, str], list[re.Match[str]], str]:
    """Return the headers, the tokens that change the board, and the result that ends them."""
    tags: dict[str, tuple[str, str]] = {}
    movetext: list[re.Match[str]] = []
    depth = moves = 0
    ending = ""
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind in ("skip", "mark"):
            continue
        if kind == "stray":
            raise _refusal(token, _STRAY.get(token[0], f"{quoted(token[0])} is out of place") + ".")
        if kind == "result":
            ending = ending or ("" if depth else token[0])
        elif ending or (kind == "tag" and movetext):
            raise _refusal(token, f"{quoted(token[0])} follows the game's end. Send one game.")
        elif kind == "tag":
            name = token["name"].lower()
            _, first = tags.setdefault(name, (token["name"], token["value"]))
            if first != token["value"] and name == "fen":
                raise _refusal(token, "this is a second FEN header. Send one game.")
        else:
            depth += (kind == "open") - (kind == "close")
            moves += kind != "close"
            if depth < 0:
                raise _refusal(token, "')' closes no variation.")
            if moves > _MAX_MOVES:
                raise InvalidRequest(f"The PGN has more than {_MAX_MOVES:,} half-moves.")
            movetext.append(token)
    if depth:
        raise InvalidRequest("The PGN has a variation that is never closed: a ')' is missing.")
    if not (tags or movetext or ending):
        raise InvalidRequest("The PGN is empty: it has no headers and no moves.")
    return dict(tags.values()), movetext, ending


def _play(board: chess.Board, movetext: list[re.Match[str]]) -> None:
    """Play the main line. Each variation is played too, as a check, and taken back."""
    # For each open variation: where it branches off, and the move that it stands in for.
    branches: list[tuple[int, chess.Move | None]] = []
    for token in movetext:
        if token.lastgroup == "open":
            line_start = branches[-1][0] if branches else 0
            replaced = board.pop() if len(board.move_stack) > line_start else None
            branches.append((len(board.move_stack), replaced))
        elif token.lastgroup == "close":
            line_start, replaced = branches.pop()
            while len(board.move_stack) > line_start:
                board.pop()
            if replaced is not None:
                board.push(replaced)
        elif token.lastgroup == "null":
            if not branches:
                raise _refusal(token, f"{quoted(token[0])} is a null move, which is illegal.")
            board.push(chess.Move.null())
        else:
            try:
                board.push(parse_move(board, token[0]))
            except RefusedMove as reason:
                side = chess.COLOR_NAMES[board.turn].capitalize()
                where = f"{side}'s move {board.fullmove_number}"
                aside = " of a variation" if branches else ""
                raise _refusal(token, f"at {where}{aside}, {reason}") from None


def _refusal(token: re.Match[str], reason: str) -> InvalidRequest:
    line = token.string.count("\n", 0, token.start()) + 1
    return InvalidRequest(f"Line {line} of the PGN: {reason}")
