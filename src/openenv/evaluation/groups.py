"""Starts a task's rollouts alike: as forks of one reset, or else by resets with one seed."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable

from openenv.core.env.description import ServedDescription
from openenv.core.generic_client import GenericEnvClient
from openenv.core.seats import Result
from openenv.errors import CapacityReached, OpenEnvError, Unsupported

#: A session that was just closed may hold its place on the server for a moment.
_FORK_PATIENCE_S = 3.0
#: How long a server may stay full while nothing of ours is running on it.
_FULL_PATIENCE_S = 60.0


@dataclasses.dataclass
class Start:
    """A session that has been reset, and is ready for its first action."""

    client: GenericEnvClient
    result: Result
    description: ServedDescription


class Sessions:
    """Opens one evaluation's sessions on the servers of ``root``, and waits when they are full."""

    def __init__(self, root: GenericEnvClient) -> None:
        self._root = root
        self._open: set[GenericEnvClient] = set()
        self._freed = asyncio.Event()
        self._last_close = time.monotonic()
        #: The open sessions that wait to be forked.
        self.originals: set[GenericEnvClient] = set()
        #: Groups that found no room for their first session take turns.
        self.queue = asyncio.Lock()
        #: False once a server has turned out to hold one session only.
        self.room_for_forks = True

    async def open(self) -> GenericEnvClient:
        """Return a new session, on the next replica."""
        client = await self._root.new_session()
        self._open.add(client)
        return client

    async def fork(self, original: GenericEnvClient) -> GenericEnvClient:
        """Return a copy of a session."""
        client = await original.fork()
        self._open.add(client)
        return client

    async def close(self, client: GenericEnvClient, *, wake: bool = True) -> None:
        """End a session and, with ``wake``, tell those that wait for room."""
        self.originals.discard(client)
        with contextlib.suppress(OpenEnvError):
            await client.close()
        self._open.discard(client)
        if wake:
            self._last_close = time.monotonic()
            self._freed.set()
            self._freed = asyncio.Event()

    async def close_all(self) -> None:
        """End every session that is still open."""
        await asyncio.gather(*map(self.close, list(self._open)))

    def stalled_for(self, since: float) -> float:
        """Return the seconds for which no session of ours could have made room."""
        if self._open - self.originals:
            return 0.0
        return time.monotonic() - max(since, self._last_close)

    async def wait_for_room(self, since: float) -> None:
        """Wait until a session closes, or for a while, since others' sessions close too."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(0.05 + (time.monotonic() - since) / 2, 1.0)):
                await self._freed.wait()


class Group:
    """Hands out the starts of one task's rollouts.

    The original session waits at the start while it is forked, and is the last rollout itself. So
    the group needs no more sessions than it has rollouts, and two are enough.

    Args:
        sessions: Opens and closes the sessions.
        size: How often ``start`` will be called.
        reset: Starts the task in a new session.
    """

    def __init__(
        self,
        sessions: Sessions,
        size: int,
        reset: Callable[[GenericEnvClient], Awaitable[Result]],
    ) -> None:
        self._sessions, self._left, self._reset = sessions, size, reset
        self._lock = asyncio.Lock()
        self._original: Start | None = None
        self._forkable, self._forked = True, False

    async def start(self) -> Start:
        """Return the next rollout's session, which the caller closes through ``Sessions``.

        Raises:
            CapacityReached: The server stayed full of other programs' sessions.
            OpenEnvError: The session could not be opened, reset or copied.
        """
        async with self._lock:
            self._left -= 1
            if self._original or (self._left and self._forkable and self._sessions.room_for_forks):
                return await self._when_there_is_room(self._fork)
        return await self._when_there_is_room(lambda since: self._fresh())

    async def _when_there_is_room(self, attempt: Callable[[float], Awaitable[Start]]) -> Start:
        sessions, since = self._sessions, time.monotonic()
        if self._original or not sessions.queue.locked():
            with contextlib.suppress(CapacityReached):
                return await attempt(since)
        async with contextlib.nullcontext() if self._original else sessions.queue:
            since = time.monotonic()
            while True:
                try:
                    return await attempt(since)
                except CapacityReached:
                    if sessions.stalled_for(since) > _FULL_PATIENCE_S:
                        raise
                await sessions.wait_for_room(since)

    async def _fresh(self) -> Start:
        client = await self._sessions.open()
        try:
            return Start(client, await self._reset(client), await client.describe())
        except Exception:
            await self._sessions.close(client)
            raise

    async def _fork(self, since: float) -> Start:
        sessions = self._sessions
        original = self._original = self._original or await self._fresh()
        sessions.originals.add(original.client)
        try:
            if self._left and sessions.room_for_forks:
                copy = await sessions.fork(original.client)
                self._forked = True
                return dataclasses.replace(original, client=copy)
        except Unsupported:
            self._forkable = False
        except CapacityReached:
            if len(sessions.originals) > 1 and not self._forked:
                # Originals alone could fill the server, and each wait for the others for ever.
                self._original = None
                await sessions.close(original.client, wake=False)
                raise
            if sessions.stalled_for(since) < _FORK_PATIENCE_S:
                raise
            self._forkable, sessions.room_for_forks = False, self._forked
        except OpenEnvError:
            self._original = None
            await sessions.close(original.client)
            raise
        self._original = None
        sessions.originals.discard(original.client)
        return original
