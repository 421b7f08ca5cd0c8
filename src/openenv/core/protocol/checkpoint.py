"""The format of a checkpoint, as docs/reference/protocol.md specifies it."""

from __future__ import annotations

import hashlib
import struct
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from openenv.core.protocol import codec, parse_limits, values
from openenv.core.protocol.messages import MIB, TOO_LARGE, check_nesting
from openenv.errors import InvalidRequest

VERSION = 1
#: As in PNG's signature, the odd bytes show a file that was saved as text.
_SIGNATURE = b"\x89OEC\r\n\x1a\n"
#: The signature, the version, the body's length and its SHA-256.
_HEADER = struct.Struct("<8sIQ32s")
HEADER_SIZE = _HEADER.size

Cause = Literal["damaged", "too_large", "format", "environment", "simulator", "state"]


class _Result(TypedDict):
    observation: dict[Any, Any]
    reward: Any
    done: Any
    truncated: NotRequired[bool]


class Checkpoint(msgspec.Struct):
    """A checkpoint's body."""

    #: The served name and the class of the environment.
    environment: str
    environment_class: str
    #: The settings that someone chose.
    settings: dict[str, Any]
    #: What ``export_state`` returned.
    state: Any
    #: The latest reset's or step's result, as in its reply: exact, and in its JSON form.
    result: _Result | None = None
    plain_result: _Result | None = None


def refused(cause: Cause, why: str) -> InvalidRequest:
    """Return the refusal of a checkpoint. ``why`` completes "The checkpoint ..."."""
    return InvalidRequest(
        f"The checkpoint {why}. The session is as it was.", details={"checkpoint": cause}
    )


def too_large(limit: int) -> InvalidRequest:
    """Return the refusal of a checkpoint that is over the server's limit, packed or unpacked."""
    return refused(
        "too_large",
        f"is too large for the limit of {limit / MIB:g} MiB, which --max-message-mb sets",
    )


def write(checkpoint: Checkpoint) -> bytes:
    """Return a checkpoint's bytes."""
    body = codec.encode(values.mark(msgspec.structs.asdict(checkpoint), []), compress=True)
    return _HEADER.pack(_SIGNATURE, VERSION, len(body), hashlib.sha256(body).digest()) + body


def read(data: object, limit: int) -> Checkpoint:
    """Check and decode a checkpoint, whose arrays may unpack to ``limit`` bytes.

    Raises:
        InvalidRequest: It is damaged, too large, or in a later version of the format.
    """
    if not isinstance(data, bytes) or not data.startswith(_SIGNATURE[: len(data)]):
        raise refused("damaged", "is damaged, or is no checkpoint: it does not start as one does")
    if len(data) < _HEADER.size:
        raise refused("damaged", f"is damaged: it ends after {len(data)} bytes")
    _, version, length, digest = _HEADER.unpack_from(data)
    if version != VERSION:
        why = f"is in version {version} of the format, and this server reads version {VERSION}"
        raise refused("format", why)
    body = data[_HEADER.size :]
    if len(body) != length:
        whole = length + _HEADER.size
        raise refused("damaged", f"is damaged: it has {len(data):,} bytes, and not {whole:,}")
    if hashlib.sha256(body).digest() != digest:
        raise refused("damaged", "is damaged: its checksum does not match")
    try:
        parse_limits.check_messagepack(body)
        fields = codec.Decoder(object, limit).decode(body)
        check_nesting(fields)
        return msgspec.convert(fields, Checkpoint)
    except (InvalidRequest, msgspec.ValidationError) as error:
        if isinstance(error, InvalidRequest) and error.code == TOO_LARGE:
            raise too_large(limit) from None
        raise refused("damaged", f"is damaged: {str(error).rstrip('.')}") from None
