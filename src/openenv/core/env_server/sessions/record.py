"""The front's record of one session."""

from __future__ import annotations

import asyncio
import signal
from collections import deque
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from openenv.core.env_server.sessions.async_channel import AsyncChannel
from openenv.core.worker.ipc.status_table import BUSY, LAST_SEEN, LINKED, PID, REQUESTS, Row
from openenv.core.worker.ipc.worker_config import WorkerConfig


@dataclass(eq=False)
class Session:
    """What the front knows of one session: its worker, its channel and why it ended."""

    worker_config: WorkerConfig
    row: Row
    #: Its client said that it sends heartbeats, so silence means that the client is gone.
    heartbeats: bool = False
    #: Its client has no link to lose: it makes HTTP requests, however far apart.
    http_only: bool = False
    #: It counts toward capacity, unlike the server's own sessions.
    counted: bool = True
    #: Lets a client repeat the request that opened it.
    nonce: str | None = None
    channel: AsyncChannel | None = None
    #: WebSockets that the front is relaying to it.
    relays: int = 0
    #: One for each relayed request that the worker has yet to answer, in order.
    waiting: deque[asyncio.Future[bytes]] = field(default_factory=deque)
    #: Why it ended, as an error on the wire.
    ending: dict[str, Any] | None = None
    #: Set once its worker is gone.
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    timer: asyncio.TimerHandle | None = None
    #: The start of its worker, which can outlast the greeting.
    launching: asyncio.Task[None] | None = None
    #: Its worker's id, if the front started that process itself.
    spawned_pid: int = 0

    @property
    def id(self) -> str:
        return self.worker_config.session_id

    @property
    def label(self) -> str:
        return self.worker_config.label

    @property
    def pid(self) -> int:
        """Its worker's id, or 0. Any worker can write to the table, so this proves nothing."""
        claimed = self.row.cells[PID]
        return self.spawned_pid or (int(claimed) if 0 < claimed < 2**31 else 0)

    @property
    def busy(self) -> bool:
        return bool(self.row.cells[BUSY] or self.waiting)

    @property
    def answering(self) -> bool:
        """Whether the worker itself has begun a request, and not merely been sent one."""
        return self.used and bool(self.row.cells[BUSY])

    @property
    def linked(self) -> bool:
        return bool(self.row.cells[LINKED] or self.relays)

    @property
    def used(self) -> bool:
        return self.row.cells[REQUESTS] > 0

    def touch(self) -> None:
        self.row.cells[LAST_SEEN] = monotonic()

    def silence(self) -> float:
        """Seconds since its client last gave a sign of life."""
        if self.waiting and not self.heartbeats:
            return 0.0
        return monotonic() - self.row.cells[LAST_SEEN]


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended unexpectedly"
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    hint = ", perhaps because memory ran out" if code == -9 else ""
    return f"was killed by {names.get(-code, 'a signal')} (exit status {code}){hint}"
