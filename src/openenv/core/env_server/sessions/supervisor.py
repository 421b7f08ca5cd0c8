"""The table of sessions: capacity, deadlines, and why each one ended. It lives on one loop."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import logging
import secrets
import socket
from collections import Counter, OrderedDict
from time import monotonic
from typing import Any

import numpy as np

from openenv.core.env.definition import EnvDefinition
from openenv.core.env_server.config import ServerConfig
from openenv.core.env_server.sessions.async_channel import AsyncChannel
from openenv.core.env_server.sessions.launchers import Launcher, start_launcher
from openenv.core.env_server.sessions.record import Session, describe_exit
from openenv.core.env_server.sessions.stalls import Pauses, StoppedProcesses
from openenv.core.loading.origin import Origin
from openenv.core.protocol import codec
from openenv.core.protocol.messages import MIB, Reply, error_from_wire, error_to_wire
from openenv.core.worker.ipc.channel import MORE_DESCRIPTORS, Channel, Kind, Message
from openenv.core.worker.ipc.status_table import BUSY, LAST_SEEN, PID, STEP_SINCE, StatusTable
from openenv.core.worker.ipc.worker_config import WorkerConfig
from openenv.core.worker.session.mcp_rules import McpRules
from openenv.errors import CapacityReached, OpenEnvError, SessionLost, StepTimeout

logger = logging.getLogger("openenv")

#: Rows beyond capacity, for the server's own sessions.
_SPARE_ROWS = 32
_REMEMBERED_ENDINGS = 4096
#: How long a worker has to close its environment before it is killed.
_CLOSE_SECONDS = 5.0
#: How long to wait for the exit status of a worker whose channel has closed.
_STATUS_SECONDS = 2.0
#: A session played by plain HTTP requests may be idle for this many session timeouts.
_HTTP_IDLE_FACTOR = 60
#: A client is greeted after this long, even if its worker is still importing the environment.
_GREETING_SECONDS = 1.0


class Supervisor:
    """Opens, finds and ends sessions, holds them to their limits, and remembers their ends."""

    launcher: Launcher

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.status_table = StatusTable(config.max_sessions + _SPARE_ROWS)
        #: Counts of "opened", "reconnects", "crashes", "timeouts", "reclaimed" and "refused".
        self.events: Counter[str] = Counter()
        #: Sessions that count toward capacity, including those that are closing.
        self.occupied = 0
        self.stopping = False
        self._live: dict[str, Session] = {}
        self._by_row: dict[int, Session] = {}
        self._by_nonce: dict[str, Session] = {}
        self._endings: OrderedDict[str, dict[str, Any]] = OrderedDict()
        self._free_rows = list(reversed(range(self.status_table.rows)))
        step_timeout = config.step_timeout
        self._sweep_every = min(5.0, config.session_timeout / 4, max(0.25, step_timeout or 5.0))
        self._tick = min(self._sweep_every, 0.25, (step_timeout or 1) / 4)
        self._pauses = Pauses(self._tick)
        self._stopped = StoppedProcesses(
            lambda: self.launcher.watched(), self._pauses, step_timeout or config.session_timeout
        )

    async def start(self, definition: EnvDefinition, origin: Origin) -> None:
        self.launcher = await start_launcher(
            self.config.isolation, definition, origin, self.status_table, self._on_exit
        )
        self._watchdog = asyncio.create_task(self._watch())

    async def drain(self) -> None:
        """Refuse new sessions, let running calls finish, and end every session."""
        self.stopping = True
        for session in list(self._live.values()):
            self.end(session, SessionLost("The server shut down."), self.config.shutdown_timeout)
        for session in list(self._by_row.values()):
            await session.gone.wait()

    async def stop(self) -> None:
        await self.drain()
        self._watchdog.cancel()
        await self.launcher.stop()
        self.status_table.close()

    async def open(self, *, nonce: str | None = None, **traits: bool) -> Session:
        """Start a session. ``traits`` are ``heartbeats``, ``http_only`` and ``counted``."""
        earlier = self._by_nonce.get(nonce or "")
        if earlier is not None and not earlier.used:
            return earlier
        session = await self._reserve(traits)
        if nonce:
            session.nonce, self._by_nonce[nonce] = nonce, session
        session.launching = launching = asyncio.create_task(self._launch(session))
        launching.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([launching], timeout=_GREETING_SECONDS)
        if launching.done() and not launching.cancelled():
            launching.result()
        return session

    async def _launch(self, session: Session) -> None:
        try:
            sock, session.spawned_pid = await self.launcher.launch()
        except Exception as error:
            if isinstance(error, OSError):
                hint = f" {MORE_DESCRIPTORS}" if error.errno == errno.EMFILE else ""
                error = CapacityReached(f"The server cannot start another worker: {error}.{hint}")
            why = SessionLost(f"Its worker could not be started. {error}")
            self._record(session, why, logging.ERROR)
            self._forget(session)
            raise error from None
        finally:
            session.launching = None
        session.touch()
        self._connect(session, sock)

    def find(self, session_id: str) -> Session:
        """Return a live session, or raise the error that says what became of it."""
        if session := self._live.get(session_id):
            session.touch()
            return session
        if ending := self._endings.get(session_id):
            raise error_from_wire(ending | {"draining": True} if self.stopping else ending)
        raise SessionLost(
            "The server does not know this session. It has restarted, or another replica "
            "answered at the same address."
        )

    async def call(self, session: Session, request: bytes) -> bytes:
        """Relay an encoded request. If the session ends first, the reply says why."""
        if session.launching is not None:
            await asyncio.wait([session.launching])
        if session.ending is not None or session.channel is None:
            ending = session.ending or error_to_wire(SessionLost("It has not started yet."))
            return codec.encode(Reply(error=ending))
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        session.waiting.append(reply)
        session.channel.send(Kind.CALL, request)
        return await reply

    def attach(self, session: Session, sock: socket.socket) -> None:
        """Hand a client's socket to the worker."""
        if session.launching is not None:
            session.launching.add_done_callback(lambda _: self.attach(session, sock))
        elif session.channel is None:
            sock.close()
        else:
            session.channel.send(Kind.ATTACH, sockets=[sock])

    def end(self, session: Session, why: OpenEnvError, grace: float = _CLOSE_SECONDS) -> None:
        """Have the worker finish its call and close its environment, within ``grace`` seconds."""
        if session.ending is not None:
            return
        self._record(session, why)
        if session.channel is not None:
            session.channel.send(Kind.CLOSE)
        self._set_timer(session, grace, self._kill)

    async def _reserve(self, traits: dict[str, bool]) -> Session:
        counted = traits.get("counted", True)
        while not self.stopping and (
            not self._free_rows or (counted and self.occupied >= self.config.max_sessions)
        ):
            leaving = self._make_room()
            if leaving is None:
                self.events["refused"] += 1
                raise CapacityReached(
                    f"The server is full, with {self.occupied} of {self.config.max_sessions} "
                    "sessions. Close one, or raise its --max-sessions.",
                    details={
                        "active_sessions": self.occupied,
                        "max_sessions": self.config.max_sessions,
                    },
                )
            await leaving.gone.wait()
        if self.stopping:
            raise CapacityReached("The server is shutting down, and takes no new session.")
        worker_config = WorkerConfig(
            session_id=secrets.token_urlsafe(24),
            label=secrets.token_hex(4),
            row=self._free_rows.pop(),
            defaults=self.config.settings,
            max_message_bytes=self.config.max_message_bytes,
            max_snapshots=self.config.max_snapshots,
            counts_every_snapshot="max_snapshots" in self.config.model_fields_set,
            max_snapshot_bytes=int(self.config.max_snapshot_mb * MIB),
            max_copy_bytes=int(self.config.max_copy_mb * MIB),
            exposed=self.config.expose,
            mcp=McpRules(self.config.mcp_allow, self.config.seat, self.config.others),
        )
        session = Session(worker_config, self.status_table.row(worker_config.row), **traits)  # type: ignore[arg-type]
        session.row.cells[BUSY] = 1  # Until its environment is built.
        session.touch()
        self._live[session.id] = self._by_row[worker_config.row] = session
        self.occupied += counted
        self.events["opened"] += counted
        logger.log(logging.INFO if counted else logging.DEBUG, "session %s opened", session.label)
        return session

    def _make_room(self) -> Session | None:
        """Find a session that is closing, or reclaim the one that has been silent longest."""
        self._excuse_pause()
        counted = [session for session in self._by_row.values() if session.counted]
        for session in counted:
            if session.ending is not None:
                return session
        reclaimable = [one for one in counted if one.heartbeats or not one.linked]
        quietest = max(reclaimable, key=Session.silence, default=None)
        if quietest is None or quietest.silence() < self.config.session_timeout:
            return None
        self._reclaim(quietest)
        return quietest

    def _connect(self, session: Session, sock: socket.socket) -> None:
        if session.gone.is_set():
            sock.close()
            return
        session.channel = AsyncChannel(
            sock, lambda message: self._on_message(session, message), lambda: self._on_end(session)
        )
        session.channel.send(Kind.START, session.worker_config.encode())
        if session.ending is not None:
            session.channel.send(Kind.CLOSE)

    def _on_message(self, session: Session, message: Message) -> None:
        if message.kind is Kind.REPLY:
            reply = session.waiting.popleft()
            if not reply.done():
                reply.set_result(bytes(message.payload))
        elif message.kind is Kind.CLOSE:
            self.end(session, SessionLost("Its client closed it."))
        elif message.kind is Kind.FORK and message.sockets:
            asyncio.get_running_loop().create_task(self._open_fork(session, message.sockets[0]))

    async def _open_fork(self, parent: Session, sock: socket.socket) -> None:
        try:
            child = await self._reserve({"heartbeats": parent.heartbeats})
        except CapacityReached as error:
            with sock, contextlib.suppress(OSError):
                Channel(sock).send(Kind.FAILED, codec.encode(error_to_wire(error)))
        else:
            child.http_only = not parent.heartbeats
            logger.info("session %s is a fork of %s", child.label, parent.label)
            self._connect(child, sock)

    def _on_end(self, session: Session) -> None:
        if session.ending is None and session.pid:
            self._set_timer(session, _STATUS_SECONDS, self._handle_worker_end)
        else:
            self._handle_worker_end(session)

    def _on_exit(self, pid: int, code: int) -> None:
        for session in self._sessions_of(pid):
            self._handle_worker_end(session, code)

    def _sessions_of(self, pid: int) -> list[Session]:
        rows = np.flatnonzero(self.status_table.array[:, PID] == pid)
        return [self._by_row[row] for row in rows.tolist() if row in self._by_row]

    def _kill_worker(self, session: Session) -> None:
        """Kill nothing if two rows name one process, as then one of them is wrong."""
        if session.spawned_pid or self._sessions_of(session.pid) == [session]:
            self.launcher.kill(session.pid)

    def _kill(self, session: Session) -> None:
        if session.pid:
            self._kill_worker(session)
            self._set_timer(session, _STATUS_SECONDS, self._handle_worker_end)
        elif session.launching is not None:
            session.launching.cancel()
            session.launching = None
            self._forget(session)
        else:
            # A thread cannot be killed. It may still write to its row, so that is not reused.
            self._forget(session, reuse_row=False)

    def _handle_worker_end(self, session: Session, code: int | None = None) -> None:
        if session.ending is None:
            self.events["crashes"] += 1
            crash = SessionLost(
                f"The environment's process {describe_exit(code)}.",
                details={"exit_status": code, "during_call": session.answering},
            )
            self._record(session, crash, logging.ERROR)
            if code is None and session.pid:
                self._kill_worker(session)
        self._forget(session)

    def _record(self, session: Session, why: OpenEnvError, level: int = logging.INFO) -> None:
        message = f"Session {session.label} has ended. {why}"
        session.ending = self._endings[session.id] = error_to_wire(why) | {"message": message}
        if len(self._endings) > _REMEMBERED_ENDINGS:
            self._endings.popitem(last=False)
        self._live.pop(session.id, None)
        if self._by_nonce.get(session.nonce or "") is session:
            del self._by_nonce[session.nonce or ""]
        if session.counted or level > logging.INFO:
            logger.log(level, "session %s ended: %s", session.label, why)

    def _forget(self, session: Session, reuse_row: bool = True) -> None:
        if session.gone.is_set():
            return
        if session.timer is not None:
            session.timer.cancel()
        if session.channel is not None:
            session.channel.close()
        while session.waiting:
            reply = session.waiting.popleft()
            if not reply.done():
                reply.set_result(codec.encode(Reply(error=session.ending)))
        session.row.clear()
        del self._by_row[session.worker_config.row]
        if reuse_row:
            self._free_rows.append(session.worker_config.row)
        self.occupied -= session.counted
        session.gone.set()

    def _set_timer(self, session: Session, seconds: float, action: Any) -> None:
        if session.timer is not None:
            session.timer.cancel()
        session.timer = asyncio.get_running_loop().call_later(seconds, action, session)

    def _reclaim(self, session: Session) -> None:
        self.events["reclaimed"] += 1
        why = f"The server reclaimed it, after {session.silence():.0f} s without its client."
        self.end(session, SessionLost(why))

    async def _watch(self) -> None:
        step_timeout, timeout = self.config.step_timeout, self.config.session_timeout
        next_sweep = 0.0
        while True:
            await asyncio.sleep(self._tick)
            self._excuse_pause()
            now = monotonic()
            if step_timeout:
                started = self.status_table.array[:, STEP_SINCE].copy()
                for row in np.flatnonzero((started > 0) & (started < now - step_timeout)):
                    if self._pauses.awake_since(started[row]) > step_timeout:
                        self._time_out(self._by_row.get(int(row)))
            if now >= next_sweep:
                next_sweep = now + self._sweep_every
                for pid in self._stopped.overdue():
                    self._end_stopped(pid)
                for session in list(self._live.values()):
                    allowed = timeout * _HTTP_IDLE_FACTOR if session.http_only else timeout
                    if session.channel and not session.linked and session.silence() > allowed:
                        self._reclaim(session)

    def _excuse_pause(self) -> None:
        """No heartbeat can arrive while the front is suspended, so that time is not silence."""
        if pause := self._pauses.notice():
            for session in self._live.values():
                cells = session.row.cells
                cells[LAST_SEEN] = min(monotonic(), cells[LAST_SEEN] + pause)

    def _end_stopped(self, pid: int) -> None:
        """Kill a process that stays stopped, and tell the sessions that wait on it why."""
        stopped = f"was stopped by a signal, such as SIGSTOP, for over {self._stopped.limit:g} s"
        sessions, what = self._sessions_of(pid), "The environment's process"
        if self.launcher.kill_template(pid):
            sessions = [one for one in self._live.values() if one.channel and not one.pid]
            what = "The template process, which starts each session,"
        else:
            self.launcher.kill(pid)
        logger.error("Process %d %s, and was killed.", pid, stopped)
        for session in sessions:
            if session.ending is None:
                self.events["crashes"] += 1
                why = SessionLost(f"{what} {stopped}, and was killed.")
                self._record(session, why, logging.ERROR)

    def _time_out(self, session: Session | None) -> None:
        if session is not None and session.ending is None:
            self.events["timeouts"] += 1
            why = f"A step ran past the limit of {self.config.step_timeout:g} s, and was killed."
            self._record(session, StepTimeout(why, details={"during_call": True}), logging.ERROR)
            self._kill(session)
