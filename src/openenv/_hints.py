"""Wording that error messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_SHOWN_NAME_LENGTH = 80


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that ``name`` is not a known ``kind``, and offer the nearest names or all of them."""
    name = name[:_SHOWN_NAME_LENGTH]
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=2):
        return f"Unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Unknown {kind} {name!r}. Known: {', '.join(choices) or 'none'}."


def missing_extra(what: str, extra: str) -> str:
    """Say which extra provides ``what``. The runtime is on no index, so name a checkout."""
    return (
        f"{what} needs the {extra!r} extra of openenv-runtime: "
        f"run pip install '.[{extra}]' in its checkout."
    )
