"""What the front tells a worker about its session."""

from __future__ import annotations

from typing import Any

import msgspec

from openenv.core.protocol import codec, values


class WorkerConfig(msgspec.Struct):
    """The first message to a worker: its session's id, its row and its limits."""

    #: The secret with which a client resumes the session.
    session_id: str
    #: The session's name in logs.
    label: str
    row: int
    defaults: dict[str, Any]
    max_message_bytes: int
    max_snapshots: int
    max_copy_bytes: int = 2**30
    #: The attributes that clients may use.
    exposed: list[str] = []

    def encode(self) -> bytes:
        return codec.encode(msgspec.structs.replace(self, defaults=values.mark(self.defaults, [])))

    @staticmethod
    def decode(payload: bytes | bytearray) -> WorkerConfig:
        return codec.Decoder(WorkerConfig, 2**40).decode(payload)
