"""Tells an engine's passing fault from a lasting one. Engines give only words to go by."""

from __future__ import annotations

import re

_PASSING = re.compile(
    r"""
    QPS\ exceeded | toomanyrequests: | Too\ Many\ Requests
    | Internal\ (Server\ )?Error | Bad\ Gateway | Service\ Unavailable | Gateway\ Time-?out
    | failed\ to\ sync\ \w+\ cache | is\ reserved\ for | Operation\ cannot\ be\ fulfilled
    | (i/o|handshake)\ timeout | timed\ out | deadline\ exceeded
    | connection\ reset | unexpected\ EOF
    """,
    re.VERBOSE | re.IGNORECASE,
)


def may_pass(fault: object) -> bool:
    """Whether a message, or an exception's, tells of a busy registry, node or API server."""
    return bool(_PASSING.search(str(fault)))
