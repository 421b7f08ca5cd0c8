"""Reads files, and undoes what editors, web pages and chat windows do to chess notation."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from openenv.core.inputs import decode_text
from openenv.errors import InvalidRequest

_MAX_FILE_GIB = 2
_PACKED = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18", b"\x1f\x8b", b"PK\x03\x04", b"BZh")
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_SHOWN_LENGTH = 40
_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        **dict.fromkeys("\u2018\u2019", "'"),
        # Byte-order mark, zero-width and direction marks, emoji selectors, DOS end of file.
        **dict.fromkeys("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\x1a", ""),
        **dict(zip("♔♕♖♗♘♙♚♛♜♝♞♟", "KQRBNP" * 2, strict=True)),
        "\u00d7": "x",
        "\u2044": "/",
        "\r": "\n",
    }
)
#: Starts the text of a caller who opened a UTF-8 file with Windows's default encoding.
_MISREAD_BOM = "ï»¿"


def read_file(path: Path) -> str:
    """Return the text of a user's file.

    Raises:
        InvalidRequest: It is compressed, or too large.
        OSError: It cannot be read.
    """
    path = path.expanduser()
    if path.stat().st_size > _MAX_FILE_GIB << 30:
        raise InvalidRequest(f"{path} is over {_MAX_FILE_GIB} GiB. Give a part of it.")
    data = path.read_bytes()
    if data.startswith(_PACKED):
        raise InvalidRequest(f"{path} is compressed. Unpack it first.")
    return decode_text(data)


def lines_of(text: str) -> Iterator[str]:
    """Yield the lines with their ends, and make no copy of the whole."""
    return (line[0] for line in _LINE.finditer(text))


def plain(text: str | bytes) -> str:
    """Return ``text`` with ASCII punctuation, letters for figurines and one kind of line end."""
    if isinstance(text, bytes):
        text = decode_text(text)
    text = text.removeprefix(_MISREAD_BOM).replace("\r\n", "\n")
    return unicodedata.normalize("NFKC", text).translate(_PLAIN)


def quoted(text: str) -> str:
    """Quote the start of a user's text for a one-line message."""
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")
