"""The seeds that a recording gives to resets that have none."""

from __future__ import annotations

import hashlib
import secrets

#: Small enough for a C int, NumPy's legacy generator, a double and a spreadsheet.
_SEED_BITS = 31


def draw_seed(previous: object = None) -> int:
    """Follow from the previous seed, so that a program that seeds once stays repeatable."""
    if previous is None:
        return secrets.randbits(_SEED_BITS)
    return int(hashlib.sha256(f"after {previous}".encode()).hexdigest(), 16) % (1 << _SEED_BITS)
