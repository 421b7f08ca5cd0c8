"""One thread per process that tells servers which of our sessions are still wanted.

Heartbeats go by HTTP, so they do not depend on the caller's event loop, on the session's own
link, or on a tunnel passing pongs.
"""

from __future__ import annotations

import json
import math
import os
import threading
import weakref
from collections import defaultdict
from time import monotonic

from openenv.core.client.binary_session import BinarySession
from openenv.core.client.fifo_lock import FifoLock, Ticket
from openenv.core.client.flow import Batch
from openenv.core.client.http import fetch
from openenv.core.client.opening import Session
from openenv.core.client.options import Route
from openenv.core.client.stream import Address

#: How often idle links are read for the server's pings.
_PING_CHECK_SECONDS = 2.0
#: One address may be two servers, behind two proxies.
_Server = tuple[Address, str | None, Route]


def _interval(session: Session) -> float | None:
    if isinstance(session, BinarySession) and session.options.ping_interval:
        return min(session.options.ping_interval, float(session.greeting["session_timeout_s"]) / 4)
    return None


class _HeartbeatThread:
    """Sends each server one heartbeat for all its sessions, and answers idle links' pings."""

    def __init__(self) -> None:
        self._sessions: dict[int, tuple[weakref.ref[Session], FifoLock]] = {}
        self._last_beat: dict[_Server, float] = {}
        self._beats: Batch[_Server] = Batch()
        self._pause = _PING_CHECK_SECONDS
        self._wake = threading.Event()
        self._started = threading.Lock()

    def watch(self, session: Session, lock: FifoLock) -> None:
        """Keep a session alive. Its link is read only while ``lock`` is free."""
        self._sessions[id(session)] = weakref.ref(session), lock
        if (_interval(session) or _PING_CHECK_SECONDS) < self._pause:
            self._wake.set()
        if self._started.acquire(blocking=False):  # It is never released.
            threading.Thread(target=self._run, name="openenv-keepalive", daemon=True).start()

    def forget(self, session: Session) -> None:
        self._sessions.pop(id(session), None)

    def _run(self) -> None:
        while True:
            self._wake.clear()
            self._round()
            until = monotonic() + self._pause
            # A server that hangs keeps its heartbeat in the batch, and delays no other's.
            for server, outcome in self._beats.collect(timeout=min(self._pause, 0.25)).items():
                # A proxy's 429, say. The next round tries again.
                if isinstance(outcome, Exception):
                    self._last_beat[server] = -math.inf
            self._wake.wait(max(0.0, until - monotonic()))

    def _round(self) -> None:
        groups: defaultdict[_Server, list[BinarySession]] = defaultdict(list)
        for reference, lock in list(self._sessions.copy().values()):
            session = reference()
            if session is None:
                continue
            if lock.try_acquire(ticket := Ticket()):
                try:
                    if session.link is not None:
                        session.link.answer_pings()
                finally:
                    lock.release(ticket)
            if isinstance(session, BinarySession) and _interval(session):
                groups[session.address, session.options.token, session.options.route].append(
                    session
                )
        self._last_beat = {key: self._last_beat.get(key, monotonic()) for key in groups}
        pause = _PING_CHECK_SECONDS
        for key, sessions in groups.items():
            interval = min(_interval(one) or _PING_CHECK_SECONDS for one in sessions)
            pause = min(pause, interval)
            if monotonic() - self._last_beat[key] >= interval * 0.9 and key not in self._beats:
                self._last_beat[key] = monotonic()
                body = json.dumps({"session_ids": [one.id for one in sessions]}).encode()
                options, path = sessions[0].options, "/sessions/heartbeat"
                self._beats.start(key, fetch(key[0], options, "POST", path, 10, body=body))
        self._pause = pause


heartbeat_thread = _HeartbeatThread()
if hasattr(os, "register_at_fork"):
    # A forked child has neither the thread nor any claim on its parent's sessions.
    os.register_at_fork(after_in_child=heartbeat_thread.__init__)  # type: ignore[misc]
