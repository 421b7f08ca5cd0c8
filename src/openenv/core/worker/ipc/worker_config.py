"""What the front tells a worker about its session."""

from __future__ import annotations

from typing import Any

import msgspec

from openenv.core.protocol import codec


class Identity(msgspec.Struct):
    #: The secret with which a client resumes the session.
    session_id: str
    #: The session's name in logs.
    label: str
    row: int
    defaults: dict[str, Any]
    max_message_bytes: int
    max_snapshots: int

    @staticmethod
    def decode(payload: bytes | bytearray) -> Identity:
        return codec.Decoder(Identity, 2**40).decode(payload)
