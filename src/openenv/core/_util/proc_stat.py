"""Reads what Linux says of a process in ``/proc/PID/stat``."""

from __future__ import annotations

from pathlib import Path


def stat_fields(process: int | str) -> list[bytes]:
    """Return the fields from the state on, so that proc(5)'s field N has the index N - 3."""
    # The name before them is in brackets, and may itself hold brackets and spaces.
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
