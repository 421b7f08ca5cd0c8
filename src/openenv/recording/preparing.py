"""What comes before a recording, and is shared with the command line: its folder."""

from __future__ import annotations

import os
from pathlib import Path

from openenv.errors import InvalidRequest
from openenv.recording._format import HEADER_NAME, ROWS_NAME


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
