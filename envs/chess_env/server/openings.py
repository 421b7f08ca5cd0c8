"""Collections of starting positions in PGN or EPD."""

from __future__ import annotations

import array
import functools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import chess

from chess_env.server.fen import PLACEMENT, read_fen
from chess_env.server.pgn import read_pgn
from chess_env.server.text import lines_of, plain
from openenv.errors import InvalidRequest

_MAX_LENGTH = 1_000_000
_REMARK_LINE = re.compile(r"\s*(?:[#%;]|//|$)")
_COMMENT = re.compile(r"\{[^}]*\}|;.*")
_RESULT = re.compile(r"(?:^|\s)(?:1-0|0-1|1/2-1/2|\*)$")
_FIRST_MOVE = re.compile(r"1\.(?!\s*\.)")
_FILE_NAME = re.compile(r"[^\n]*\.(?:pgn|epd|fen|txt)", re.IGNORECASE)


class Opening(NamedTuple):
    """One game or position of a collection, with the blank lines and remarks around it."""

    line: int
    text: str

    def options(self) -> dict[str, str]:
        """Return it as the reset option ``fen`` or ``pgn``."""
        lines = plain(self.text).split("\n")
        first = next(index for index, line in enumerate(lines) if not _REMARK_LINE.match(line))
        text = "\n".join(lines[first:]).strip()
        return {"fen" if _is_position(text) else "pgn": text}

    def board(self) -> chess.Board:
        """Return the position at its end, or raise ``InvalidRequest``, which names its line."""
        ((kind, text),) = self.options().items()
        try:
            return read_fen(text) if kind == "fen" else read_pgn(text)
        except InvalidRequest as error:
            raise InvalidRequest(f"The opening at line {self.line}: {error}") from None


def _is_position(line: str) -> bool:
    return bool(PLACEMENT.match(line.lstrip("\"' ")))


def split_openings(lines: Iterable[str]) -> Iterator[Opening]:
    """Cut lines into games or positions. Each runs up to the first line of the next."""
    held: list[str] = []
    start = size = depth = 0
    has_event = has_moves = ended = in_comment = False
    for number, raw in enumerate(lines, 1):
        line = plain(raw[:_MAX_LENGTH]).strip()
        event = line.startswith("[Event ")
        if in_comment and not event:  # A comment that is never closed spoils one game only.
            line = "{" + line
        header = line.startswith("[")
        line, opened, _ = (line if header else _COMMENT.sub("", line)).partition("{")
        in_comment, line = bool(opened) and not header, line.strip()
        if not _REMARK_LINE.match(line):
            restarts = header or (not depth and _FIRST_MOVE.match(line))
            if ended or (has_moves and restarts) or (event and has_event):
                yield Opening(start, "".join(held))
                held, start, size, depth = [], 0, 0, 0
                has_event = has_moves = False
            start, has_event = start or number, has_event or event
            ended = not header and not has_moves and _is_position(line)
            if not header:
                has_moves, depth = True, depth + line.count("(") - line.count(")")
                ended = ended or (not depth and bool(_RESULT.search(line)))
        held.append(raw)
        if (size := size + len(raw)) > _MAX_LENGTH:
            raise InvalidRequest(f"The opening at line {start} is over {_MAX_LENGTH:,} characters.")
    if start:
        yield Opening(start, "".join(held))


class Openings(Sequence[Opening]):
    """A collection's text, and 16 bytes for each opening in it."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines, self._offsets = array.array("q"), array.array("q", [0])
        for opening in split_openings(lines_of(text)):
            self._lines.append(opening.line)
            self._offsets.append(self._offsets[-1] + len(opening.text))

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Opening:  # type: ignore[override]
        line = self._lines[index]
        return Opening(line, self._text[self._offsets[index] : self._offsets[index + 1]])


@functools.lru_cache(maxsize=1)
def openings_in(text: str) -> Sequence[Opening]:
    """Return the openings of a client's text, which is never taken for a path."""
    if _FILE_NAME.fullmatch(text.strip()):
        raise InvalidRequest(
            "openings takes a collection's text, and the server opens no file that a client "
            "names. Pass a pathlib.Path to ChessEnv.reset, or write --set openings=@FILE."
        )
    return Openings(text)


def draw_opening(openings: Sequence[Opening], seed: int) -> chess.Board:
    """Return the position that ``seed`` chooses, or raise ``InvalidRequest``."""
    if not openings:
        raise InvalidRequest("The collection of openings holds no game and no position.")
    return random.Random(f"opening {seed}").choice(openings).board()
