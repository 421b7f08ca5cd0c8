"""Fits a value to its space on the server, with the outcome that a client would have had."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from openenv.core.protocol import codec

_DECODER_LIMIT = 2**40


def fit(read: Callable[[Any], Any], value: Any) -> Any:
    """Return ``read(value)``, or if that raises, ``read`` of the value as the wire delivers it.

    The wire turns models into dicts, and any library's tensors into NumPy's arrays.
    """
    try:
        return read(value)
    except (ValueError, TypeError, RuntimeError):
        return read(codec.Decoder(object, _DECODER_LIMIT).decode(codec.encode(value)))
