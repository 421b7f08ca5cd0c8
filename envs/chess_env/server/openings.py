"""Collections of starting positions in PGN or EPD, as text or as a file of any size."""

from __future__ import annotations

import array
import codecs
import functools
import io
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import chess

from chess_env.server.fen import PLACEMENT, read_fen
from chess_env.server.pgn import read_pgn
from chess_env.server.text import plain
from openenv.core.inputs import decode_text
from openenv.errors import InvalidRequest

_MAX_LENGTH = 1_000_000
_REMARK_LINE = re.compile(r"\s*(?:[#%;]|//|$)")
_COMMENT = re.compile(r"\{[^}]*\}|;.*")
_RESULT = re.compile(r"(?:^|\s)(?:1-0|0-1|1/2-1/2|\*)$")
_FIRST_MOVE = re.compile(r"1\.(?!\s*\.)")
_FILE_NAME = re.compile(r"[^\n]*\.(?:pgn|epd|fen|txt)", re.IGNORECASE)
_PACKED = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18", b"\x1f\x8b", b"PK\x03\x04", b"BZh")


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
        line = plain(raw).strip()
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


class TextFile:
    """A user's file, read a line at a time.

    Raises:
        InvalidRequest: It is compressed.
        OSError: It cannot be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        with self.path.open("rb") as file:
            head = file.read(4)
        if head.startswith(_PACKED):
            raise InvalidRequest(f"{path} is compressed. Unpack it first.")
        wide = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(head[:2])
        self._encoding, self._mark = (wide, head[:2]) if wide else ("latin-1", b"")

    def raw_lines(self) -> Iterator[bytes]:
        """Yield the lines' bytes, with their ends. A line past the limit comes in pieces."""
        with self.path.open(encoding=self._encoding, errors="replace", newline="") as file:
            while line := file.readline(_MAX_LENGTH + 1):
                yield line.encode(self._encoding)

    def lines(self) -> Iterator[str]:
        """Yield the lines, with their ends."""
        return map(self.decode, self.raw_lines())

    def decode(self, data: bytes) -> str:
        """Return the text of a part of the file."""
        return (
            data.decode() if data.isascii() and not self._mark else decode_text(self._mark + data)
        )


class OpeningFile(Sequence[Opening]):
    """A collection that stays on disk. Memory holds 16 bytes for each opening."""

    def __init__(self, path: Path) -> None:
        self._file = TextFile(path)
        self._lines, self._offsets = array.array("q"), array.array("q", [0])
        before = passed = 0

        def counted_lines() -> Iterator[str]:
            nonlocal before, passed
            for data in self._file.raw_lines():
                before, passed = passed, passed + len(data)
                yield self._file.decode(data)
            before = passed

        # An opening is yielded once the first line of the next has been read.
        for opening in split_openings(counted_lines()):
            self._lines.append(opening.line)
            self._offsets.append(before)

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Opening:  # type: ignore[override]
        line = self._lines[index]
        with self._file.path.open("rb") as file:
            file.seek(self._offsets[index])
            data = file.read(self._offsets[index + 1] - self._offsets[index])
        return Opening(line, self._file.decode(data))


@functools.lru_cache(maxsize=1)
def openings_in(text: str) -> Sequence[Opening]:
    """Return the openings of a client's text, which is never taken for a path."""
    if _FILE_NAME.fullmatch(text.strip()):
        raise InvalidRequest(
            "openings takes a collection's text, and the server opens no file that a client "
            "names. Pass a pathlib.Path to ChessEnv.reset, or write --set openings=@FILE."
        )
    return list(split_openings(io.StringIO(text, newline="")))


def draw_opening(openings: Sequence[Opening], seed: int) -> chess.Board:
    """Return the position that ``seed`` chooses, or raise ``InvalidRequest``."""
    if not openings:
        raise InvalidRequest("The collection of openings holds no game and no position.")
    return random.Random(f"opening {seed}").choice(openings).board()
