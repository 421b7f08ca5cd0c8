"""What the routes use to reach sessions, from whichever event loop they run on."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, TypeVar

from openenv._logging import log_to_stderr
from openenv.core.env.definition import EnvDefinition
from openenv.core.env_server.config import ServerConfig, resolve_config
from openenv.core.env_server.sessions.record import Session
from openenv.core.env_server.sessions.supervisor import Supervisor
from openenv.core.loading import origin
from openenv.core.protocol import codec
from openenv.core.protocol.messages import Reply, Request, error_from_wire
from openenv.core.worker.template.boot import BOOTING
from openenv.errors import InvalidRequest, SessionLost

T = TypeVar("T")

_REPLIES = codec.Decoder(Reply, 2**40)


def _allow_many_files() -> None:
    """Each session costs the front a descriptor, and the usual soft limit is 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 < soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Runtime:
    """One app's sessions. ``create_app`` keeps it at ``app.state.openenv``."""

    def __init__(self, definition: EnvDefinition, authored: Mapping[str, Any]) -> None:
        self.definition = definition
        self.origin = origin.record(definition)
        #: Set by `serve`, before anything reads `config`.
        self.flags: dict[str, Any] = {}
        self.bound_host: str | None = None
        #: Paths that need no token. One that ends in a slash covers all below it.
        self.open_paths = ["/health"]
        self.instance = secrets.token_hex(8)
        self.started = time.time()
        self.supervisor: Supervisor | None = None
        self.authored = authored
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self._starting: asyncio.Task[Supervisor] | None = None
        self._answers: dict[str, Any] = {}

    @functools.cached_property
    def config(self) -> ServerConfig:
        return resolve_config(self.authored, self.flags)

    @property
    def step_path(self) -> str:
        isolation = self.supervisor.launcher.isolation if self.supervisor else self.config.isolation
        if isolation == "none":
            return "in-process"
        hands_over = self.bound_host is not None and self.config.handover
        return "handover" if hands_over and isolation == "fork" else "relay"

    async def start(self) -> None:
        """Make the running loop the supervisor's, and load the environment."""
        if BOOTING in os.environ:
            os._exit(1)  # A script with no `__main__` guard would start servers without end.
        if self._loop is None and sys.platform != "win32":
            self._loop = asyncio.get_running_loop()
        await self.apply(lambda supervisor: None)

    async def stop(self) -> None:
        if self.supervisor is not None:
            await self.run(Supervisor.stop)
        self.supervisor = self._starting = self._loop = None

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        await self.start()
        self._drain_before_sigterm()
        try:
            yield
        finally:
            await self.stop()

    async def run(self, action: Callable[[Supervisor], Coroutine[Any, Any, T]]) -> T:
        """Run ``action`` on the supervisor's loop."""
        loop = self._loop or self._own_loop()
        if loop is asyncio.get_running_loop():
            return await action(self.supervisor or await self._started())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.run(action), loop))

    async def apply(self, action: Callable[[Supervisor], T]) -> T:
        async def call(supervisor: Supervisor) -> T:
            return action(supervisor)

        return await self.run(call)

    async def open(self, *, nonce: str | None = None, **traits: bool) -> Session:
        return await self.run(lambda supervisor: supervisor.open(nonce=nonce, **traits))

    async def find(self, session_id: str) -> Session:
        async def look_up(supervisor: Supervisor) -> Session:
            session = supervisor.find(session_id)
            if session.channel is not None and session.channel.closed:
                await session.gone.wait()  # Its worker has died, and the cause is on its way.
                return supervisor.find(session_id)
            return session

        return await self.run(look_up)

    async def close(self, session: Session, why: str = "Its client closed it.") -> None:
        """End a session, and wait until its environment is closed."""

        async def end(supervisor: Supervisor) -> None:
            supervisor.end(session, SessionLost(why))
            await session.gone.wait()

        await self.run(end)

    async def relay(self, session: Session, request: bytes) -> bytes:
        return await self.run(lambda supervisor: supervisor.call(session, request))

    async def call(self, session: Session, op: str, data: Any = None, seq: int = 0) -> Reply:
        """Run one operation for a JSON client. An error in the reply is raised."""
        try:
            request = codec.encode(Request(op, seq, data, lz4=True, plain=True, pixels=True))
        except UnicodeEncodeError:
            raise InvalidRequest("The message holds text that is not valid Unicode.") from None
        reply = _REPLIES.decode(await self.relay(session, request))
        if reply.error is not None:
            raise error_from_wire(reply.error)
        return reply

    async def ask(self, op: str, data: Any = None) -> Any:
        """Run one operation on a new environment, which does not count toward capacity."""
        session = await self.open(counted=False)
        try:
            return (await self.call(session, op, data)).data
        finally:
            await self.close(session)

    async def ask_once(self, op: str) -> Any:
        if op not in self._answers:
            self._answers[op] = await self.ask(op)
        return self._answers[op]

    def greeting(self, session: Session) -> dict[str, Any]:
        return {
            "session_id": session.id,
            "label": session.label,
            "server": self.instance,
            "mode": self.step_path,
            "busy": session.busy,
            "max_message_bytes": self.config.max_message_bytes,
            "session_timeout_s": self.config.session_timeout,
            "exact": True,
        }

    async def _started(self) -> Supervisor:
        async def start() -> Supervisor:
            log_to_stderr()
            _allow_many_files()
            supervisor = Supervisor(self.config)
            await supervisor.start(self.definition, self.origin)
            self.supervisor = supervisor
            return supervisor

        if self._starting is None:
            self._starting = asyncio.create_task(start())
        return await asyncio.shield(self._starting)

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        """With no lifespan (a mounted app, a bare TestClient), a request's loop may not last."""
        if BOOTING in os.environ:
            os._exit(1)
        with self._loop_lock:
            if self._loop is None:
                self._loop = asyncio.SelectorEventLoop()
                threading.Thread(target=self._loop.run_forever, name="openenv", daemon=True).start()
            return self._loop

    def _drain_before_sigterm(self) -> None:
        """Uvicorn closes every WebSocket as soon as it is signalled, replies due or not."""
        stop_server = signal.getsignal(signal.SIGTERM)
        if not callable(stop_server) or threading.current_thread() is not threading.main_thread():
            return
        loop = asyncio.get_running_loop()

        async def drain() -> None:
            await self.run(Supervisor.drain)
            await asyncio.sleep(0.05)  # For the routes to pass the last replies on.
            stop_server(signal.SIGTERM, None)

        signal.signal(signal.SIGTERM, lambda *_: asyncio.run_coroutine_threadsafe(drain(), loop))
