"""The transport of ``recover=True``: it rebuilds a session that died, and carries on."""

from __future__ import annotations

import contextlib
import logging
import secrets
import warnings
import weakref
from collections import defaultdict
from collections.abc import Collection
from time import monotonic
from typing import Any

import msgspec

from openenv.core.client.binary_session import BinarySession, backoff
from openenv.core.client.flow import Flow, Offload, Wait, after
from openenv.core.client.journal import (
    READ_ONLY,
    STEPS,
    Call,
    Entry,
    Journal,
    Message,
    calls_in,
    digest,
)
from openenv.core.client.opening import Session, open_session
from openenv.core.client.session_transport import SessionTransport, starts_an_episode
from openenv.core.client.stream import Address, Unreachable
from openenv.core.client.transport import Transport
from openenv.core.protocol import codec, values
from openenv.core.protocol.messages import MIB, Reply, Request, error_from_wire, handles_in
from openenv.errors import (
    CallTimeout,
    CapacityReached,
    ConnectionFailed,
    EnvError,
    InvalidRequest,
    OpenEnvError,
    ProviderError,
    SessionLost,
    StepTimeout,
    Unsupported,
)

logger = logging.getLogger("openenv")

#: The most sessions that may die under one call, wherever in the replay each does.
_MAX_DEATHS = 10
#: Beside the places of a replay, deaths are counted for the caller's own request, and in all.
_CALL, _ANYWHERE = -1, -2
#: Members' checkpoints in one reply, and their bytes in one request.
_MEMBERS_AT_ONCE = 32
_BYTES_AT_ONCE = 4 * MIB
_LONGEST_PAUSE = 0.25
#: How long a provider may take to notice that a replica has ended.
_NOTICE_SECONDS = 2.0

#: The journal of each fork that no client has taken over yet.
_INHERITED: weakref.WeakKeyDictionary[Session, Journal] = weakref.WeakKeyDictionary()


class RecoveringTransport(Transport):
    """Keeps a journal of a session, and replays it on a new one when that session dies.

    It is the innermost wrapper, so no other sees a replay. A group's session is journaled as it is
    driven, a whole step at a time, so groups need nothing of their own.
    """

    def __init__(self, base: SessionTransport) -> None:
        self._base = base
        #: How many times the session has been rebuilt.
        self.count = 0
        #: Other clients' servers, to move to if no one will start this one's again.
        self.spares: list[SessionTransport] = []
        #: Stands for the session and those that replace it. A new one means a new environment.
        self.identity = object()
        self.journal = Journal()
        #: The session that is in the state to which the journal leads.
        self.session: Session | None = None
        #: Why that session died, until it has been replaced.
        self._death: OpenEnvError | None = None
        #: By handle, a snapshot's journal, and the session that holds the snapshot itself.
        self._snapshots: dict[str, tuple[Journal, Session]] = {}
        self._revive_again = self._warned = False

    def connect(self) -> Flow[None]:
        """Open a first session. One that has died is left for the next call to rebuild."""
        if self.session is None or self.session is self._base.session:
            try:
                yield from self._base.connect()
            except ConnectionFailed:
                if not (yield from self._patience()):
                    raise
                yield from self._reopen()
            self.follow()

    def close(self, *, idle: bool = True) -> Flow[None]:
        """End the session for good."""
        self._drop_journal()
        return self._base.close(idle=idle)

    def follow(self) -> None:
        """Start a journal for the open session, or take over the one that its parent left."""
        session = self._base.session
        if session is not None and session is not self.session:
            self.journal = _INHERITED.pop(session, Journal())
            self._watch(session)
            self.session, self.identity = session, object()

    # Calls

    def call(self, request: Request) -> Flow[Reply]:
        base, deaths = self._base, defaultdict[int, int](int)
        closings, starts, seeding = base.closings, starts_an_episode(request), True
        while True:
            if request.op == "release":
                gone = set(filter(self._died_with_worker, handles_in(request)))
                for handle in gone:
                    del self._snapshots[handle]
                if gone:
                    if not (left := [one for one in handles_in(request) if one not in gone]):
                        return Reply()
                    request = msgspec.structs.replace(request, data=left)
            elif request.op == "restore" and self._died_with_worker(request.data):
                request = yield from self._replay_snapshot_next(request)
            if self.session is None or self.session is not base.session or base.loss:
                yield from self._prepare(request, deaths, closings)
            session, sent = self.session, request
            assert session is not None
            if starts:
                request.settings = base.settings_to_resend()
            unseeded = () if request.op in STEPS else self.journal.unseeded(request)
            try:
                if unseeded and seeding and not (yield from self._exports(request)):
                    sent = _with_seeds(request, unseeded)
                before = self.journal.copy() if unseeded else None
                reply = yield from base.send(sent)
                if request.op in STEPS and type(session) is BinarySession:
                    due = self.journal.add_step(request, session.sent_bytes, session.received)
                else:
                    due = self._keep(session, sent, reply)
            except BaseException as error:
                if sent is not request and isinstance(error, InvalidRequest):
                    seeding = False  # It may be the seed that was refused.
                elif self._died(session, sent, error, closings):
                    deaths[_CALL] += self._struck(session, sent)
                else:
                    raise
                continue
            if starts:
                base.clear_loss()
            if due:
                yield from self.checkpoint()
            if before is not None and session is not base.session:
                self.journal = before  # No replay could repeat that reset, so no one may see it.
                continue
            if sent is not request:
                reply.warnings = [one for one in reply.warnings or () if "no seed" not in one]
            return reply

    def _prepare(self, request: Request, deaths: dict[int, int], closings: int) -> Flow[None]:
        """Rebuild a session that has died, or open a first one, or refuse a lost episode's call."""
        base, dead = self._base, self.session
        if dead is not None and dead is not base.session:
            try:
                yield from self._recover(request, deaths, closings)
            except SessionLost as error:
                if closings != base.closings:
                    raise
                self._drop_journal()
                yield from base.discard(error, dead.settings)
                # As without recovery, a reset that finds its episode lost starts afresh.
                hopeless = deaths[_CALL] > 1 or error.details.get("unreachable")
                if hopeless or not starts_an_episode(request):
                    raise
        base.check_loss(request)
        yield from self.connect()

    def _died_with_worker(self, handle: Any) -> bool:
        kept = self._snapshots.get(handle) if isinstance(handle, str) else None
        return kept is not None and kept[1] is not self._base.session

    def _replay_snapshot_next(self, restore: Request) -> Flow[Request]:
        """Make a dead snapshot the state to rebuild, and return what then answers its restore."""
        self.journal = self._snapshots[restore.data][0].copy()
        self._death = self._death or SessionLost("The snapshot had ended with its worker.")
        yield from self._base.discard(self._death, None)
        return msgspec.structs.replace(restore, op="result", data=None)

    def _exports(self, request: Request) -> Flow[bool]:
        """Ask whether the first member that ``request`` names gives checkpoints."""
        ask = self.journal.request_for([(calls_in(request)[0][0], "checkpoint", None)])
        try:
            _results(ask, (yield from self._base.send(ask)))
        except (InvalidRequest, Unsupported):
            return False
        return True

    def _keep(self, session: Session, request: Request, reply: Reply) -> bool:
        """Note a request that succeeded, and return whether a checkpoint is due."""
        journal = self.journal
        if request.op == "fork":
            _INHERITED[reply.data] = journal.copy()
        elif request.op == "snapshot":
            self._snapshots[reply.data] = journal.copy(), session
        elif request.op == "release":
            for handle in handles_in(request):
                self._snapshots.pop(handle, None)
        elif request.op == "restore" and request.data in self._snapshots:
            self.journal = self._snapshots[request.data][0].copy()
            return False
        if all(op in READ_ONLY for _, op, _ in calls_in(request)):
            return False
        return journal.add(request, _sent(session, request), _received(session, reply))

    def _died(self, session: Session, request: Request, error: BaseException, closed: int) -> bool:
        """Return whether a call failed because its session died. If not, note what it did."""
        if closed != self._base.closings:
            return False
        if isinstance(error, OpenEnvError) and session is not self._base.session:
            if not isinstance(error, SessionLost | StepTimeout):  # Refused, in place of a session.
                self._drop_journal()
                return False
            self._death = error
            return True
        ran = session.sent is request and not isinstance(error, InvalidRequest | Unsupported)
        if ran and not all(op in READ_ONLY for _, op, _ in calls_in(request)):
            answered = isinstance(error, EnvError)
            seen = _received(session, Reply(error={"code": EnvError.code})) if answered else None
            self.journal.add(request, _sent(session, request), seen)
        return False

    def _struck(self, session: Session, request: Request) -> bool:
        """Whether the latest death may be this request's doing."""
        assert self._death is not None
        details = self._death.details
        innocent = details.get("during_call") is False or details.get("draining")
        return session.sent is request and not innocent

    def checkpoint(self) -> Flow[None]:
        """Start the journal again from checkpoints. Whatever fails, the caller gets its reply."""
        journal, session = self.journal, self.session
        members, restores = sorted(journal.started) if journal.size else [0], list[Call]()
        if self._revive_again:
            self._revive_again = False
            with contextlib.suppress(ProviderError):
                yield from self._patience()
        if not members or not isinstance(session, BinarySession):
            return journal.do_without_checkpoint()
        limit = session.greeting["max_message_bytes"] - 1024
        try:
            for start in range(0, len(members), _MEMBERS_AT_ONCE):
                some = members[start : start + _MEMBERS_AT_ONCE]
                request = journal.request_for([(at, "checkpoint", None) for at in some])
                taken = _results(request, (yield from self._base.send(request)))
                if max(map(len, taken)) > limit:
                    return journal.do_without_checkpoint()
                restores += [(at, "restore", data) for at, data in zip(some, taken, strict=True)]
        except OpenEnvError as error:
            if session is not self._base.session:
                self._death = error
            elif error.details.get("checkpoint") == "unsaved" and not self._warned:
                self._warned = True
                warnings.warn(f"Recovery can only replay this run's calls. {error}", stacklevel=2)
            return journal.do_without_checkpoint()
        journal.start_from(restores, min(limit, _BYTES_AT_ONCE))

    # Rebuilding

    def _recover(self, request: Request, deaths: dict[int, int], closings: int) -> Flow[None]:
        """Replace the session. ``deaths`` counts them by place in the replay.

        Raises:
            SessionLost: The episode cannot be rebuilt exactly.
        """
        journal, first = self.journal, self._death or "Its session ended."
        call = Entry(request, None, journal.steps)
        if deaths[_CALL] > 1:
            raise self._lost(call, "ended its session twice.")
        if journal.gap is not None:
            raise self._lost(call, f"cannot be recovered. {journal.gap}")
        while True:
            deaths[_ANYWHERE] += 1
            if deaths[_ANYWHERE] > _MAX_DEATHS:
                raise self._lost(call, f"was not reached in {_MAX_DEATHS} new sessions.")
            try:
                session = yield from self._reopen()
            except (ConnectionFailed, CapacityReached, ProviderError) as error:
                why = f"cannot be recovered, as no server gave a session. {error}"
                raise self._lost(call, why, unreachable=True) from error
            if closings != self._base.closings:
                yield from self._base.close()
                raise SessionLost("This client closed its session.")
            if (yield from self._replay(session, deaths)):
                break
            # OpenEnv's server says that it is full only once the session is used.
            yield Wait(None, False, after(backoff(deaths[_ANYWHERE] + 4)))
        self._base.clear_loss()
        self.session, self._death = session, None
        self.count += 1
        if self._base.lease:  # Another replica may have answered before the end was seen.
            self._revive_again = True
            journal.check_in(_NOTICE_SECONDS)
        logger.warning("Recovered on %s after step %d. %s", session.address, journal.steps, first)

    def _replay(self, session: Session, deaths: dict[int, int]) -> Flow[bool]:
        """Send the journal to a new session, and return False if that dies too."""
        start = len(self.journal.start)
        for place, entry in enumerate(self.journal.entries()):
            request = entry.request
            must_succeed = place < start and calls_in(request)[0][1] == "restore"
            try:
                reply = yield from self._base.send(request)
                if must_succeed:
                    _results(request, reply)
            except CallTimeout:
                raise
            except OpenEnvError as error:
                if session is not self._base.session:
                    self._death = error
                    deaths[place] += place >= start and self._struck(session, request)
                    if deaths[place] > 1:
                        raise self._lost(entry, "ended its session twice, in replays.") from None
                    return False
                if must_succeed:
                    step = error.details.get("step", entry.steps)
                    why = f"The checkpoint after step {entry.steps} was not restored. {error}"
                    raise SessionLost(f"{why} {self._cause()}", details={"step": step}) from None
                reply = Reply(error={"code": error.code})
            expected = entry.digest
            if expected is not None and expected != digest(request, _received(session, reply)):
                raise self._lost(
                    entry,
                    "gave another result in the replay, so the episode cannot be recovered. The "
                    "environment depends on something that neither its seed nor its export holds.",
                )
        return True

    def _reopen(self) -> Flow[Session]:
        """Open a new session, and wait for a server that is starting or full."""
        base, closings, since, attempt = self._base, self._base.closings, monotonic(), 0
        if base.session is not None:  # An interrupted replay left it.
            yield from base.discard(SessionLost("A replay was interrupted."), None)
        while True:
            failures: list[OpenEnvError] = []
            try:
                patience = yield from self._patience()
            except ProviderError as error:  # Another replica may still do.
                patience, failures = 0.0, [error]
            for place in (base, *(() if patience else self.spares)):
                try:
                    session = yield from open_session(place.servers, restarting=False)
                except (ConnectionFailed, CapacityReached, SessionLost) as error:
                    failures.append(error)
                    continue
                base.adopt(session)
                self._watch(session, place)
                return session
            full = isinstance(failures[0], CapacityReached)
            limit = max(0 if full else patience, base.options.reconnect_timeout)
            late = monotonic() > since + limit or closings != base.closings
            if late or isinstance(failures[0], ProviderError):
                raise failures[0]
            yield Wait(None, False, after(min(_LONGEST_PAUSE, backoff(attempt + 3))))
            attempt += 1

    def _patience(self) -> Flow[float]:
        """Have ended replicas started again, and return how long to wait for one."""
        return float((yield Offload(self._base.lease.revive))) if self._base.lease else 0.0

    def _watch(self, session: Session, place: SessionTransport | None = None) -> None:
        """Have a session stop waiting for a server that is gone, if there is somewhere to go."""
        servers, lease, spares = (place or self._base).servers, self._base.lease, self.spares

        def is_gone(address: Address, failure: Exception) -> Flow[bool]:
            urls, _ = yield from servers()
            elsewhere = len(urls) > 1 or (spares and lease is None)
            listed = address in map(Address.parse, urls)
            return not listed or bool(elsewhere and isinstance(failure, Unreachable))

        if isinstance(session, BinarySession):
            session.is_gone = is_gone

    def _lost(self, entry: Entry, what: str, **details: Any) -> SessionLost:
        ops = [op for _, op, _ in calls_in(entry.request)]
        step, name = entry.steps + 1, f"Step {entry.steps + 1}"
        if not {*STEPS, "mcp"}.intersection(ops):
            step = entry.steps
            name = f"The {ops[0].removeprefix('group_')} after step {step}"
            name = name.replace(" after step 0", " at step 0")
        return SessionLost(f"{name} {what} {self._cause()}", details={"step": step, **details})

    def _cause(self) -> str:
        return f"The cause of the loss: {self._death or 'the session ended between calls.'}"

    def _drop_journal(self) -> None:
        self.journal, self._snapshots = Journal(), {}
        self.session = self._death = None


def _with_seeds(request: Request, members: Collection[int]) -> Request:
    """Give these members' resets a random seed, which a replay can then give again."""
    first = secrets.randbits(30)  # A simulator that is a batch may take only seeds that count up.
    resets = [
        (data or {}) | {"seed": first + at} if at in members else data
        for at, _, data in calls_in(request)
    ]
    whole = request.data | {"resets": resets} if request.op == "group_reset" else resets[0]
    return msgspec.structs.replace(request, data=whole)


def _results(request: Request, reply: Reply) -> list[Any]:
    """Return the data of each member's call, or raise the first error among them."""
    if request.op != "group_call":
        return [reply.data]
    for one in reply.data:
        if one.get("error"):
            raise error_from_wire(one["error"])
    return [one.get("data") for one in reply.data]


def _sent(session: Session, request: Request) -> bytes:
    if isinstance(session, BinarySession):
        return session.sent_bytes
    return codec.encode(msgspec.structs.replace(request, data=values.mark(request.data, [])))


def _received(session: Session, reply: Reply) -> Message:
    return session.received if isinstance(session, BinarySession) else codec.encode(reply)
