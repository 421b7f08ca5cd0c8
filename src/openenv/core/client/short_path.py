"""The opening of a step: send to each session, then read from each, in plain blocking code.

It sends the same bytes as any call, and keeps the same books. Whatever is unusual (a busy client, a
broken link, a ping, an error, a slow reply) it leaves as it stands, and ``Connection.call`` goes on
from there when it is given the same request.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any

from openenv.core.client import flow
from openenv.core.client.binary_session import RELAYED_FRAME_LIMIT, BinarySession
from openenv.core.client.connection import Connection
from openenv.core.client.fifo_lock import Ticket
from openenv.core.client.links import WebSocketLink
from openenv.core.protocol import codec
from openenv.core.protocol.frames import BINARY, header_of, masked_frame
from openenv.core.protocol.messages import Reply, Request
from openenv.errors import InvalidRequest

#: After a reply of this size, the next is read into memory that the link keeps.
_LONG = 60_000
_encode = codec.ENCODERS[True].encode
#: Among many groups, replies are read once all but about this many have come. The trainer then
#: wakes once, and not for each.
_LATE = 3


def exchange(
    connections: Sequence[Connection], requests: Sequence[Request], ticket: Ticket, bare: bool
) -> list[Reply]:
    """Run a step on each connection, and return the replies of as many as were usual.

    The caller gives each other request to ``Connection.call``. If anything is raised before that
    has happened, it calls ``abandon``.

    Args:
        connections: Where the requests go. They belong to this process.
        requests: A ``step`` or a ``group_step`` for each.
        ticket: With which the connections' locks are taken.
        bare: The requests hold only lists and dicts of scalars and arrays.
    """
    replies: list[Reply] = []
    begun = []
    for connection, request in zip(connections, requests):  # noqa: B905
        lock = connection.lock
        lock.queue.append(ticket)
        if lock.queue[0] is not ticket:
            lock.release(ticket)
            return replies
        connection.begun = request, ticket
        if (lane := lock.left_behind or _lane(connection)) is None:
            return replies
        session, link, limit = lane
        request.seq, request.lz4, request.exact = session.seq + 1, True, True
        try:
            message = _encode(request) if bare else session.encode(request)
        except (InvalidRequest, OverflowError):
            return replies
        if len(message) > limit:
            return replies
        frame, session.sent_at = masked_frame(BINARY, message), monotonic()
        session.sent, session.sent_bytes, session.pending = request, message, message
        try:
            sent = link.sock.send(frame)
        except OSError as error:
            if error.errno is None:  # Not the socket's: a TimeoutError from an alarm, say.
                raise
            return replies
        link.unanswered = 1
        if sent < len(frame):
            link.stream.unsent = memoryview(frame)[sent:]
            return replies
        begun.append((connection, lock, request, session, link))

    if len(begun) > _LATE:
        begun[-_LATE][-1].poll(session.prompt_seconds * 1000)
    awake = len(begun) == 1 and ticket.thread == flow.MAIN_THREAD
    for connection, lock, request, session, link in begun:
        try:
            if awake:
                if link.waiter.first_ready(link.wanted, session.prompt_seconds) is None:
                    break
            elif not link.poll(session.prompt_seconds * 1000):
                break
            if len(session.received) < _LONG:
                data = link.sock.recv(_LONG)
            else:
                data = (room := link.room(len(session.received)))[: link.sock.recv_into(room)]
        except OSError as error:
            if error.errno is None:
                raise
            break
        whole = data[: len(header := header_of(len(data)))] == header
        if not whole:
            data = link.read_on(data, session.prompt_seconds)
            whole = data[: len(header := header_of(len(data)))] == header
        reply = None
        if whole and len(data) <= link.limit:
            received = memoryview(data)[len(header) :]
            try:  # noqa: SIM105
                reply = session.decoders.get(request.op, session.decoder).decode(received)
            except InvalidRequest:
                pass
        if reply is None or reply.seq != request.seq or reply.error or reply.warnings:
            link.reader.buffer += data
            break
        session.seq, session.pending, session.received = reply.seq, None, received
        link.unanswered, recovery = 0, connection.recovery
        if recovery and recovery.journal.add_step(request, session.sent_bytes, received):
            lock.left_behind = None
            flow.run(recovery.checkpoint())
        replies.append(reply)
        connection.begun = None
        lock.queue.remove(ticket)
        if lock.queue:
            lock.release(ticket)  # It admits the next in line.
    return replies


def _lane(connection: Connection) -> tuple[Any, Any, int] | None:
    """Return the session, its link and its largest request, if nothing stands in a step's way.

    That holds until other code has had the lock, so the answer is left there.
    """
    session, recovery = connection.base.session, connection.recovery
    if (
        type(session) is BinarySession
        and connection.transport is (recovery or connection.base)
        and (recovery is None or recovery.session is session)
        and connection.base.loss is None
        and session.pending is None
        and type(link := session.link) is WebSocketLink
        and link.poll is not None
        and not (link.early or link.reader.buffer or link.stream.unsent)
    ):
        limit = min(RELAYED_FRAME_LIMIT, session.greeting["max_message_bytes"])
        connection.lock.left_behind = lane = session, link, limit
        return lane
    return None


def abandon(connections: Sequence[Connection], requests: Sequence[Request], ticket: Ticket) -> None:
    """Give up on whichever of an exchange's requests nothing has taken over."""
    for connection, request in zip(connections, requests, strict=True):
        session = connection.base.session
        if connection.begun and connection.begun[1] is ticket:
            connection.begun = None
            if type(session) is BinarySession and session.sent is request:
                session.drop_link()  # Bytes may have been read and dropped.
                if connection.recovery is not None:
                    connection.recovery.journal.add(request, session.sent_bytes, None)
        connection.lock.release(ticket)
