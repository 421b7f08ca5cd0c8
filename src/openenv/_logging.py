"""Gives a server's log somewhere to go."""

from __future__ import annotations

import logging
import os
import re
import traceback

#: Whatever ends a line or steers a terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def _escaped(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _keep_as_text(record: logging.LogRecord) -> bool:
    """Keep a message to one line and indent its traceback, so that no text can pose as a record."""
    record.msg, record.args = _escaped(record.getMessage()), ()
    if record.exc_info and record.exc_info[1] is not None:
        lines = "".join(traceback.format_exception(record.exc_info[1])).rstrip().split("\n")
        record.exc_text = "\n".join(f"  | {_escaped(line)}" for line in lines)
    return True


def log_to_stderr() -> None:
    """Print our log at ``OPENENV_LOG_LEVEL``, unless the program has set logging up itself."""
    logger = logging.getLogger("openenv")
    logger.addFilter(_keep_as_text)
    if logger.hasHandlers():
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    level = os.environ.get("OPENENV_LOG_LEVEL", "info").upper()
    logger.setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
