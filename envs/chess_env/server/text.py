"""Undoes what editors, web pages and chat windows do to chess notation."""

from __future__ import annotations

import codecs
import unicodedata

from openenv.core.inputs import decode_text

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
_MISREAD_BOM = codecs.BOM_UTF8.decode("latin-1")


def plain(text: str | bytes) -> str:
    """Return ``text`` with ASCII punctuation, letters for figurines and one kind of line end."""
    if isinstance(text, bytes):
        text = decode_text(text)
    text = text.removeprefix(_MISREAD_BOM).replace("\r\n", "\n")
    return unicodedata.normalize("NFKC", text).translate(_PLAIN)


def quoted(text: str) -> str:
    """Quote the start of a user's text for a one-line message."""
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")
