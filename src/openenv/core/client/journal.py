"""What a recovering client keeps to rebuild its session: a starting point, and the calls since."""

from __future__ import annotations

import copy
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

import msgspec
from xxhash import xxh3_64_intdigest as _hash

from openenv.core.protocol import codec, rows
from openenv.core.protocol.messages import GROUP_PLAYS, MIB, Reply, Request

#: Operations that leave the episode as it is.
READ_ONLY = frozenset(
    {"state", "describe", "metadata", "render", "tasks", "result", "conversions", "group_info"}
    | {"checkpoint", "snapshot", "release", "expand", "fork"}
    | {"group_snapshot", "group_expand", "group_export", "group_release"}
)
STEPS = frozenset({"step", "group_step"})

#: A checkpoint is due after this many calls, bytes or seconds, whichever comes first.
CALLS_BETWEEN_CHECKPOINTS = 1000
BYTES_BETWEEN_CHECKPOINTS = 8 * MIB
SECONDS_BETWEEN_CHECKPOINTS = 30.0
#: But play must last this many times as long as checkpoints take, unless it keeps 64 MiB of calls.
PLAY_PER_CHECKPOINT = 50
_BYTES_AT_ANY_COST = 64 * MIB
#: A vector waits for its sessions' checkpoints in turn, so up to this many share that allowance.
_SHARING = 64
#: With no checkpoint or seeded reset to start from, a journal stops at this size.
MAX_BYTES = 256 * MIB
#: What Python spends on each call that is kept, beyond its bytes.
_OVERHEAD = 160
#: A reply this short is kept whole, which is quicker than a digest, until the calls are this large.
_SHORT, _BYTES_KEPT_WHOLE = 4096, 32 * MIB
#: Gymnasium's ``RecordEpisodeStatistics`` puts the time, ``t``, after an episode's length.
_EPISODE_TIME = re.compile(rb"(\xa1l.{1,32}\xa1t\xcb).{8}", re.DOTALL)

Message: TypeAlias = bytes | bytearray | memoryview
#: A reply's bytes or its digest. None if the caller never saw it.
Seen: TypeAlias = Message | int | None
#: The calls before, a request's bytes, its reply, and the steps taken before it.
_Link: TypeAlias = "tuple[_Link | None, bytes, Seen, int]"
#: A member, an operation and its argument. A session that is no group is member 0.
Call: TypeAlias = Sequence[Any]


class Entry(NamedTuple):
    """One request of a replay."""

    request: Request
    #: The digest of what the caller saw, or None if any outcome will do.
    digest: int | None
    #: The steps taken before it, since the latest reset.
    steps: int


class _Outcome(msgspec.Struct, gc=False):
    """A reply without its number and its warnings, which differ in a replay."""

    data: msgspec.Raw = msgspec.Raw(b"\xc0")
    error: dict[str, msgspec.Raw] | None = None


_read_outcome = msgspec.msgpack.Decoder(_Outcome).decode
_read_outcomes = msgspec.msgpack.Decoder(list[_Outcome]).decode
_read_parts = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_read_play = msgspec.msgpack.Decoder(
    tuple[bytes, bytearray, msgspec.Raw, dict[str, msgspec.Raw] | None]
).decode
#: The bytes of a row before its cells of ``info``.
_ROW_HEAD = rows.RowFormat().packer.size


def calls_in(request: Request) -> Sequence[Call]:
    """Return what a request asks of each member."""
    if request.op == "group_call":
        calls: Sequence[Call] = request.data["calls"]
        return calls
    if request.op == "group_reset":
        resets = request.data["resets"]
        members = request.data.get("members") or range(len(resets))
        return [(at, "reset", options) for at, options in zip(members, resets, strict=True)]
    return [(0, request.op, request.data)]


def _is_seeded(op: str, data: Any) -> bool:
    """Whether a call is a reset with a seed."""
    return op == "reset" and isinstance(data, dict) and data.get("seed") is not None


def digest(request: Request, reply: Message) -> int:
    """Return a number for what a reply told its caller about the episode."""
    outcome, total = _read_outcome(reply), 0
    if outcome.error or not request.op.startswith("group_"):
        return 0 if request.op == "attribute" else _add(total, outcome)
    if request.op in GROUP_PLAYS:
        return _digest_play(request.data.get("phases"), outcome.data)
    answers = _read_outcomes(outcome.data) if request.op == "group_call" else ()
    for (_, op, _), one in zip(calls_in(request), answers, strict=False):
        if op not in READ_ONLY and op != "attribute":
            total = _add(total, one)
    return total


def _digest_play(asked: bytes | None, data: msgspec.Raw) -> int:
    """Leave out a reset's ``info``, where highway-env puts a draw that no seed decides."""
    phases, table, shown, noted = _read_play(data)
    notes = noted or {}
    infos = _read_parts(notes.pop("infos")) if "infos" in notes else []
    if asked is None or rows.ENDED in asked or "finals" in notes:
        reset = {at for at in range(len(phases)) if asked is None or asked[at] == rows.ENDED}
        reset.update(map(_place, _read_parts(notes["finals"]) if "finals" in notes else ()))
        infos, size = [one for one in infos if _place(one) not in reset], len(table) // len(phases)
        for at in reset:
            table[at * size + _ROW_HEAD : (at + 1) * size] = bytes(size - _ROW_HEAD)
    total = _hash(shown, _hash(table, _hash(phases)))
    for note in (*infos, *notes.values()):
        total = _add(total, _Outcome(note))
    return total


def _place(note: msgspec.Raw) -> int:
    return msgspec.msgpack.decode(_read_parts(note)[0], type=int)


def _add(total: int, outcome: _Outcome) -> int:
    if outcome.error:
        return _hash(outcome.error.get("code", b""), total)
    return _hash(_EPISODE_TIME.sub(rb"\1", bytes(outcome.data)), total)


def _decode(message: bytes) -> Request:
    return codec.Decoder(Request, 2**40).decode(message)


class Journal:
    """The requests that make a new session equal to this one, and the replies that it must give.

    The calls are a linked list, so a copy for a fork or a snapshot shares them.
    """

    #: Until when this process's play has to last, to pay for the checkpoints so far.
    _booked = 0.0

    def __init__(self) -> None:
        #: The steps since the latest reset.
        self.steps = 0
        #: Why a replay would not reach the present state, if it would not.
        self.gap: str | None = None
        #: The number of members, in a session that is a group.
        self.size: int | None = None
        #: The members that have an episode.
        self.started: set[int] = set()
        #: Whether the last attempt at a checkpoint gave one, or none has been made.
        self.exports = True
        #: The first of the entries, which lead to the starting point.
        self.start: Sequence[Entry] = ()
        self._last: _Link | None = None
        self._bytes = 0
        self._layout: Request | None = None
        #: By member and name, the latest request that set or called an attribute.
        self._attributes: dict[tuple[int, str], Request] = {}
        #: When the latest call was kept, and the earliest and the latest for the next checkpoint.
        self._kept_at = self._affordable = self._due = 0.0
        self._put_off(CALLS_BETWEEN_CHECKPOINTS)

    def copy(self) -> Journal:
        """Return a journal that goes on from here by itself."""
        twin = copy.copy(self)
        twin.started = set(self.started)
        twin._attributes = dict(self._attributes)  # noqa: SLF001
        return twin

    def unseeded(self, request: Request) -> set[int]:
        """Return the members whose first reset this request is, and gives no seed."""
        return {
            at
            for at, op, data in calls_in(request)
            if op == "reset" and at not in self.started
            if isinstance(data, dict | None) and not _is_seeded(op, data)
        }

    def add_step(self, request: Request, sent: bytes, received: Message) -> bool:
        """Keep a step that was answered, and return whether a checkpoint is due."""
        size = len(received)
        if size > _SHORT or not self.exports or self._bytes > _BYTES_KEPT_WHOLE:
            return self._append(sent, digest(request, received), 0, True)
        # A view would be larger, and the collector would go through every one that is kept.
        return self._append(sent, bytes(received), size, True)

    def add(self, request: Request, sent: bytes, received: Message | None) -> bool:
        """Keep any request that may have changed the episode, and return the same.

        ``received`` is None if the caller saw no reply.
        """
        if self._last is not None and self._last[1] is sent:  # Ctrl-C struck after `add_step`.
            return False
        if request.op == "restore" and not isinstance(request.data, bytes):
            self._forget("A snapshot was restored, and no checkpoint of it has been taken.")
            self._kept_at = self._due = monotonic()
            return True
        seen = None if received is None else digest(request, received)
        due = self._append(sent, seen, 0, request.op in STEPS or request.op == "mcp")
        if received is None:
            self.started.update(at for at, op, _ in calls_in(request) if op in ("reset", "restore"))
            self._note_shape(request)
        elif request.op not in STEPS and self._follow(_decode(sent), received):
            return True
        return due

    def start_from(self, checkpoints: Sequence[Call], limit: int) -> None:
        """Replace everything with calls that restore checkpoints, in messages of ``limit``."""
        batches: list[list[Call]] = []
        total = room = 0
        for call in checkpoints:
            size = len(call[2]) + _OVERHEAD
            if size > room:
                batches.append([])
                room = limit
            batches[-1].append(call)
            total, room = total + size, room - size
        self._restart([Entry(self.request_for(batch), None, self.steps) for batch in batches])
        self.exports, now = True, monotonic()
        price = (now - self._kept_at) * PLAY_PER_CHECKPOINT
        if self._calls_left > 0 and self._bytes <= self._bytes_due and now <= self._due:
            self._affordable = now + price  # A reset asked for it, and it books no turn.
        else:
            self._affordable = min(max(now, Journal._booked) + price, now + price * _SHARING)
            Journal._booked = max(Journal._booked, self._affordable)
        # One that is made of an episode's actions grows, and must then be taken less often.
        self._put_off(max(CALLS_BETWEEN_CHECKPOINTS, total // (64 * len(checkpoints))))

    def do_without_checkpoint(self) -> None:
        """Go on after a checkpoint was refused, and drop the calls if they are past the limit."""
        self.exports = False
        if self.gap is None and self._bytes > MAX_BYTES:
            self.gap = (
                f"The environment gives no checkpoint, and the calls since its latest seeded "
                f"reset passed the limit of {MAX_BYTES // MIB} MiB."
            )
        if self.gap is not None:
            self._forget(self.gap)
        self._put_off(CALLS_BETWEEN_CHECKPOINTS)

    def check_in(self, seconds: float) -> None:
        """Have the next checkpoint fall due within ``seconds``."""
        self._due = min(self._due, monotonic() + seconds)

    def request_for(self, calls: Sequence[Call], like: Request | None = None) -> Request:
        """Return the request that makes members' calls, in the form that this session takes."""
        like = like or Request("")
        if self.size is None:
            ((_, op, data),) = calls
        else:
            op, data = "group_call", {"size": self.size, "calls": [list(one) for one in calls]}
        return msgspec.structs.replace(like, op=op, data=data)

    def entries(self) -> Iterator[Entry]:
        """Yield the requests of a replay, in order."""
        for entry in self.start:
            yield entry._replace(request=copy.copy(entry.request))
        links, link = [], self._last
        while link is not None:
            links.append(link)
            link = link[0]
        for _, sent, seen, steps in reversed(links):
            request = _decode(sent)
            known = seen is None or isinstance(seen, int)
            yield Entry(request, seen if known else digest(request, seen), steps)  # type: ignore[arg-type]

    def _append(self, sent: bytes, seen: Seen, size: int, steps: bool) -> bool:
        self._last = self._last, sent, seen, self.steps
        self.steps += steps
        self._calls_left -= 1
        self._bytes += len(sent) + size + _OVERHEAD
        now = self._kept_at = monotonic()
        if self._calls_left > 0 and self._bytes <= self._bytes_due:
            return now > self._due
        return now > self._affordable or now > self._due or self._bytes > self._bytes_at_most

    def _note_shape(self, request: Request) -> None:
        if request.op == "group_call":
            self.size = request.data["size"]
        elif request.op == "group_layout":
            self._layout, self.size = copy.copy(request), len(request.data["members"])

    def _follow(self, request: Request, received: Message) -> bool:
        """Note what a request did to each member, and return whether to take a checkpoint."""
        reply = codec.Decoder(Reply, 2**40).decode(received)
        if reply.error:
            return False
        self._note_shape(request)
        failed = [False]
        if request.op == "group_call":
            failed = ["error" in one for one in reply.data]
        elif request.op == "group_reset":
            failed = [phase == rows.FAILED for phase in reply.data[0]]
        decided, begun, new = 0, 0, False
        for call in itertools.compress(calls_in(request), map(operator.not_, failed)):
            at, op, data = call
            if op == "close":
                self.started.discard(at)
                self._attributes = {k: v for k, v in self._attributes.items() if k[0] != at}
            elif op == "attribute" and data["verb"] in ("set", "call"):
                self._attributes.pop((at, data["name"]), None)
                self._attributes[at, data["name"]] = self.request_for([call], request)
            elif op in ("reset", "restore"):
                new, begun = new or at not in self.started, begun + 1
                decided += op == "restore" or _is_seeded(op, data)
                self.started.add(at)
        if begun == (self.size or 1):
            self.steps = 0
        if decided == (self.size or 1):  # Nothing before it matters, apart from attributes.
            if request.op.endswith("reset"):  # The settings that earlier resets chose go with it.
                request.settings = reply.settings
            first = Entry(request, digest(request, received), 0)
            self._restart([*(Entry(one, None, 0) for one in self._attributes.values()), first])
            return new or self.exports
        return new or (self.exports and self.size is None and begun > 0)

    def _restart(self, entries: list[Entry]) -> None:
        layout = [] if self._layout is None else [Entry(self._layout, None, self.steps)]
        self.start, self._last, self._bytes, self.gap = layout + entries, None, 0, None

    def _forget(self, why: str) -> None:
        self.start, self._last, self._bytes, self.gap = (), None, 0, why

    def _put_off(self, calls: int) -> None:
        self._calls_left = calls
        self._bytes_due = self._bytes + BYTES_BETWEEN_CHECKPOINTS
        self._bytes_at_most = self._bytes + _BYTES_AT_ANY_COST
        self._due = max(monotonic() + SECONDS_BETWEEN_CHECKPOINTS, self._affordable)
