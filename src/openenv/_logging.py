"""Gives a server's log somewhere to go."""

from __future__ import annotations

import logging
import os


def log_to_stderr() -> None:
    """Print our log at ``OPENENV_LOG_LEVEL``, unless the program has set logging up itself."""
    logger = logging.getLogger("openenv")
    if logger.hasHandlers():
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    level = os.environ.get("OPENENV_LOG_LEVEL", "info").upper()
    logger.setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
