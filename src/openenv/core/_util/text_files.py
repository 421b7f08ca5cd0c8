"""Reads text as editors save it. PowerShell's ``>`` writes UTF-16."""

from __future__ import annotations

import codecs
from pathlib import Path


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 where a byte-order mark says so, and drop the mark."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors)


def read_text(path: Path) -> str:
    """Read a file with one kind of line end, replacing any bytes that are not text."""
    text = decode_text(path.read_bytes(), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
