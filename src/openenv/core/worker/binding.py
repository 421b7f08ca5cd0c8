"""What ties a worker's process to one session."""

from __future__ import annotations

import socket
from dataclasses import dataclass

from openenv.core.worker.ipc.channel import Channel
from openenv.core.worker.ipc.worker_config import WorkerConfig
from openenv.core.worker.link import Link
from openenv.core.worker.session.dispatcher import ReplyCache


@dataclass
class SessionBinding:
    """All that ties a process to a session, as opposed to the environment's state."""

    config: WorkerConfig
    control: Channel
    reply_cache: ReplyCache
    link: Link | None = None
    #: The request being answered, and whether it came through the front.
    request: bytes | bytearray | None = None
    relayed: bool = False

    def sockets(self) -> list[socket.socket]:
        """Return the sockets to the front and, if it was handed over, to the client."""
        return [self.control.sock, *([self.link.sock] if self.link else [])]
