"""Reads puzzles from Lichess's CSV or from EPD with ``bm`` or ``am``."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from chess_env.server.fen import PLACEMENT, epd_operations
from chess_env.server.text import lines_of, plain, read_file
from openenv.errors import InvalidRequest

#: Lichess's older dumps have no header, and start with these.
_LICHESS_COLUMNS = ["puzzleid", "fen", "moves", "rating"]
_UCI_MOVES = re.compile(r"(?:[a-h][1-8][a-h][1-8][nbrq]?\s*){2,}", re.IGNORECASE)
#: Marks that stand apart from their move, and words between moves.
_NO_MOVE = re.compile(r"[+#!?]+|\+-|-\+|\$\d+|e\.?p\.?|or")
#: Padding, and the fence around what was copied from a chat.
_NO_TEXT = re.compile(r"\0|^```.*")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


def read_puzzles(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each puzzle as the reset options of ``PuzzleEnvironment``.

    Raises:
        InvalidRequest: A line is no puzzle. The message names it.
    """
    lines = (_NO_TEXT.sub("", plain(line)) for line in lines_of(read_file(path)))
    head = []
    for line in lines:
        head.append(line)
        if _has_position(line) or len(head) > _TITLE_LINES:
            break
    if not head or not _has_position(head[-1]):
        raise InvalidRequest(f"{path} holds no puzzles. Give Lichess's CSV, or EPD with bm.")
    everything = itertools.chain(head, lines)
    if PLACEMENT.match(head[-1].strip()) and not any("fen" in one.lower() for one in head[:-1]):
        return _from_epd(everything, path)
    return _from_table(everything, max(_DELIMITERS, key=head[-1].count), path)


def _has_position(line: str) -> bool:
    return not line.startswith("#") and bool(PLACEMENT.search(re.sub(r'[,;|"]', " ", line)))


def _from_epd(lines: Iterable[str], path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "%", ";", "//")):
            continue
        operations = epd_operations(line)
        best, avoid = (_moves(operations.get(name, "")) for name in ("bm", "am"))
        if not (best or avoid):
            raise InvalidRequest(f"Line {number} of {path} has no bm, which names the best move.")
        yield {"puzzle_id": operations.get("id"), "fen": line, "best": best, "avoid": avoid}


def _moves(operands: str) -> list[str]:
    return [one for one in operands.replace(",", " ").split() if not _NO_MOVE.fullmatch(one)]


def _from_table(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[dict[str, Any]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    columns, started = _LICHESS_COLUMNS, False
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if "fen" in names and "moves" in names:
                columns, started = names, True
            elif any(cells) and (started := started or _has_position(" ".join(cells))):
                yield _lichess_puzzle(dict(zip(columns, cells, strict=False)))
    except csv.Error as error:
        raise InvalidRequest(f"Line {reader.line_num} of {path}: {error}.") from None


def _lichess_puzzle(cells: dict[str, str]) -> dict[str, Any]:
    if not PLACEMENT.match(cells.get("fen", "")):
        raise csv.Error("its FEN column holds no position")
    if not _UCI_MOVES.fullmatch(cells.get("moves", "")):
        raise csv.Error("its Moves must be the opponent's move and then the solution, in UCI")
    rating = cells.get("rating")
    try:  # No rating has three decimals, so any mark before three digits groups thousands.
        number = round(float(re.sub(r"^(\d)\D(\d{3})$", r"\1\2", rating))) if rating else None
    except (ValueError, OverflowError):
        raise csv.Error(f"its Rating is {rating!r:.40}, and not a number") from None
    return {
        "puzzle_id": cells.get("puzzleid"),
        "fen": cells["fen"],
        "moves": cells["moves"].lower().split(),
        "rating": number,
    }
