"""The session's own folder."""

from __future__ import annotations

from pathlib import Path

from openenv.core.worker.files import folders


def workspace() -> Path:
    """Return this session's own folder, which is empty at first and lasts across resets.

    A fork copies it, a restore brings it back, and it is removed however the session ends.
    Call this each time, as a copy may get another path. Outside a server, the folder is the
    process's, and goes when that ends.

    Raises:
        Unsupported: No temporary folder can be written to. Or sessions share the process, and
            the caller is a thread that the environment started.
    """
    return folders.workspace()
