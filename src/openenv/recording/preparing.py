"""What comes before a recording, and is shared with the command line: its seed and its folder."""

from __future__ import annotations

import hashlib
import os
import secrets
from pathlib import Path

from openenv.errors import InvalidRequest
from openenv.recording._format import HEADER_NAME, ROWS_NAME

#: Small enough for a C int, NumPy's legacy generator, a double and a spreadsheet.
_SEED_BITS = 31


def draw_seed(previous: object = None) -> int:
    """Follow from the previous seed, so that a program that seeds once stays repeatable."""
    if previous is None:
        return secrets.randbits(_SEED_BITS)
    return int(hashlib.sha256(f"after {previous}".encode()).hexdigest(), 16) % (1 << _SEED_BITS)


def already_recorded(folder: Path) -> InvalidRequest:
    """Return the error for a folder that holds a recording."""
    return InvalidRequest(f"{folder} already holds a recording. Name another folder.")


def check_destination(directory: str | os.PathLike[str]) -> Path:
    """Refuse a place where a recording would overwrite something."""
    folder = Path(directory).expanduser()
    if os.path.lexists(folder) and not folder.is_dir():
        raise InvalidRequest(f"{folder} is a file. A recording needs a folder.")
    if any(os.path.lexists(folder / name) for name in (HEADER_NAME, ROWS_NAME)):
        raise already_recorded(folder)
    return folder
