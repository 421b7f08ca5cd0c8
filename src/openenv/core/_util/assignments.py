"""Reads the ``KEY=VALUE`` of ``--set``."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openenv.core._util.text_files import decode_text
from openenv.errors import InvalidRequest

_MAX_FILE_BYTES = 64 * 1024 * 1024
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def _read_text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(
            f"Cannot read {path!r}: {error.strerror}. For a value that starts with @, write @@."
        ) from None
    if len(data) > _MAX_FILE_BYTES:
        raise InvalidRequest(f"{path!r} is over the limit of 64 MiB for a value.")
    return decode_text(data)


def _parse_value(text: str) -> Any:
    if text.startswith("@"):
        return text[1:] if text.startswith("@@") else _read_text(text[1:])
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read the ``KEY=VALUE`` words of a command line.

    Args:
        assignments: The words. A value is JSON where it parses as such, a file's text after
            ``@``, and otherwise text. ``@@`` stands for a leading ``@``.

    Returns:
        Each key's last value.

    Raises:
        InvalidRequest: A word has no key, or a file is unreadable or over 64 MiB.
    """
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise InvalidRequest(f"Write --set as KEY=VALUE, not {assignment!r}.")
        values[key.strip()] = _parse_value(text.strip())
    return values
