"""The opening of a step: send to each session, then read from each, in plain blocking code.

It sends the same bytes as any call, and keeps the same books. Whatever is unusual (a busy client, a
broken link, a ping, an error, a slow reply) it leaves as it stands, and ``Connection.call`` goes on
from there when it is given the same request.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from time import monotonic

from openenv.core.client import flow
from openenv.core.client.binary_session import RELAYED_FRAME_LIMIT, BinarySession
from openenv.core.client.connection import Connection
from openenv.core.client.fifo_lock import Ticket
from openenv.core.client.links import WebSocketLink
from openenv.core.protocol import codec, frames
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
        connections: Where the requests go.
        requests: A ``step`` or a ``group_step`` for each.
        ticket: With which the connections' locks are taken.
        bare: The requests hold only lists and dicts of scalars and arrays.
    """
    pid = os.getpid()
    replies: list[Reply] = []
    begun: list[tuple[Connection, BinarySession, WebSocketLink]] = []
    for connection, request in zip(connections, requests):  # noqa: B905
        if connection.pid != pid or not connection.lock.try_acquire(ticket):
            return replies
        connection.begun = request, ticket
        session, recovery = connection.base.session, connection.recovery
        if (
            type(session) is not BinarySession
            or connection.transport is not (recovery or connection.base)
            or (recovery is not None and recovery.session is not session)
            or connection.base.loss is not None
            or session.pending is not None
            or type(link := session.link) is not WebSocketLink
            or link.poll is None
            or link.early
            or link.reader.buffer
            or link.stream.unsent
        ):
            return replies
        request.seq, request.lz4, request.exact = session.seq + 1, True, True
        try:
            message = _encode(request) if bare else session.encode(request)
        except (InvalidRequest, OverflowError):
            return replies
        if (
            len(message) > RELAYED_FRAME_LIMIT
            or len(message) > session.greeting["max_message_bytes"]
        ):
            return replies
        frame, session.sent_at = frames.masked_frame(frames.BINARY, message), monotonic()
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
        begun.append((connection, session, link))

    if len(begun) > _LATE:
        _, session, link = begun[-_LATE]
        link.poll(session.prompt_seconds * 1000)  # type: ignore[misc]
    awake = len(begun) == 1 and ticket.thread == flow.MAIN_THREAD
    for (connection, session, link), request in zip(begun, requests):  # noqa: B905
        data: bytes | memoryview
        try:
            if awake:
                if link.waiter.first_ready(link.wanted, session.prompt_seconds) is None:
                    break
            elif not link.poll(session.prompt_seconds * 1000):  # type: ignore[misc]
                break
            if (size := len(session.received)) < _LONG:
                data = link.sock.recv(_LONG)
            else:
                data = (room := link.room(size))[: link.sock.recv_into(room)]
        except OSError as error:
            if error.errno is None:
                raise
            break
        start, size = 2, data[1] if len(data) > 10 and data[0] == frames.WHOLE_BINARY else -1
        if size == 126:
            start, size = 4, data[2] << 8 | data[3]
        elif size == 127:
            start, size = 10, int.from_bytes(data[2:10])
        if len(data) < start + size and size <= link.limit:
            data = link.read_on(data, start + size, session.prompt_seconds)
        reply = None
        if len(data) == start + size and size <= link.limit:
            received = memoryview(data)[start:]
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
            flow.run(recovery.checkpoint())
        replies.append(reply)
        connection.begun = None
        connection.lock.release(ticket)
    return replies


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
