"""What the front tells a worker about its session."""

from __future__ import annotations

from typing import Any

import msgspec

from openenv.core.protocol import codec, values
from openenv.core.worker import server_port
from openenv.core.worker.session.mcp_rules import McpRules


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
    max_copy_bytes: int = 0
    max_snapshot_bytes: int = 0
    #: The owner chose ``max_snapshots``, so it holds for snapshots that are data too.
    counts_every_snapshot: bool = False
    #: The attributes that clients may use.
    exposed: list[str] = []
    mcp: McpRules = McpRules()
    #: ``encode`` takes these from ``server_port.known``, and ``decode`` adds them there.
    server_ports: list[int] = []

    def encode(self) -> bytes:
        defaults, ports = values.mark(self.defaults, []), sorted(server_port.known)
        return codec.encode(msgspec.structs.replace(self, defaults=defaults, server_ports=ports))

    @staticmethod
    def decode(payload: bytes | bytearray) -> WorkerConfig:
        config = codec.Decoder(WorkerConfig, 2**40).decode(payload)
        server_port.known.update(config.server_ports)
        return config
