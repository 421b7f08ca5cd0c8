"""JSON, for OpenEnv's wire and the HTTP routes."""

from __future__ import annotations

import base64
import json
from typing import Any

import msgspec
import numpy as np
import pydantic_core

from openenv.core.env.arrays import is_tensor, to_numpy
from openenv.core.protocol import parse_limits
from openenv.core.protocol.messages import MAX_NESTING, check_nesting, too_deep
from openenv.errors import InvalidRequest


def from_numpy(value: Any) -> Any:
    """Pydantic's ``fallback`` for the values that it cannot write as JSON."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if is_tensor(value):
        return to_numpy(value).tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent, as it is not data")


def to_plain(value: Any) -> Any:
    """Return ``value`` as the lists, dicts, strings and numbers that ``json.dumps`` takes."""
    if isinstance(value, dict):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return pydantic_core.to_jsonable_python(value, fallback=from_numpy)


#: Each byte's digits and a comma, padded with zero bytes to one word.
_BYTES_AS_TEXT = np.array([b"%d," % value for value in range(256)], "S4").view(np.uint32)


def _encode_other(value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == np.uint8 and value.ndim == 1:
        text = _BYTES_AS_TEXT.take(value).tobytes().translate(None, b"\0")
        return msgspec.Raw(b"[%s]" % text[:-1])
    return value.tolist() if type(value) is np.ndarray else to_plain(value)


def dump_json(value: Any) -> bytes:
    """Write JSON. NaN and the infinities become null."""
    return msgspec.json.encode(value, enc_hook=_encode_other)


def parse_json(text: bytes | bytearray | str) -> Any:
    """Read a client's JSON within the limits, or raise ``InvalidRequest``."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    parse_limits.check_json(data)
    try:
        # This parser takes what Python clients write (NaN) and what editors save (a BOM).
        value = json.loads(data)
    except RecursionError:
        raise too_deep() from None
    except MemoryError:
        raise parse_limits.out_of_memory() from None
    except ValueError as error:
        raise InvalidRequest(f"Invalid JSON: {error}", code="INVALID_JSON") from None
    if len(data) > MAX_NESTING:
        check_nesting(value)
    return value
