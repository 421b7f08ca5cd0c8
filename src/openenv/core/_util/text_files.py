"""Turns the bytes that people save into text. PowerShell's ``>`` writes UTF-16."""

from __future__ import annotations

import json
import re
from pathlib import Path


def decode_text(data: bytes) -> str:
    """Decode a user's file, such as a PGN game, whichever editor saved it.

    Args:
        data: UTF-8, UTF-16 with its byte-order mark, Windows-1252 or Latin-1.

    Returns:
        The text, without a byte-order mark. Line ends stay as they are.
    """
    from bs4 import UnicodeDammit  # Slow to import, and few programs get here.

    encodings = ["utf-8", "windows-1252", "latin-1"]
    return UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""


def decode_unicode(data: bytes) -> str:
    """Decode a project's file as UTF-8, UTF-16 or UTF-32. Any other byte becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")


def read_text(path: Path) -> str:
    """Read a project's file as ``decode_unicode`` does, with one kind of line end."""
    return re.sub(r"\r\n?", "\n", decode_unicode(path.read_bytes()))
