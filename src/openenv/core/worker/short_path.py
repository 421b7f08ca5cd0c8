"""The opening of a group's step in its worker: one loop, from the socket to the members and back.

Between two steps, other processes have emptied the caches, and each layer of calls then costs ten
times what it does in a loop. The messages and the books are those of any request. Whatever is
unusual goes back, untouched, to the worker's own loop.
"""

from __future__ import annotations

import zlib
from time import monotonic
from typing import Any, Literal

import msgspec
from websockets.frames import apply_mask  # type: ignore[attr-defined]

from openenv.core._util.polling import Waiter
from openenv.core.protocol import codec, frames
from openenv.core.protocol.rows import ENDED
from openenv.core.worker.binding import SessionBinding
from openenv.core.worker.ipc.status_table import BUSY, LAST_SEEN, REQUESTS, Row
from openenv.core.worker.session.dispatcher import Dispatcher, error_reply
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS
from openenv.core.worker.session.stepping import Index
from openenv.errors import InvalidRequest


class _Orders(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    phases: bytes
    actions: list[int | None] | msgspec.msgpack.Ext
    seeds: list[Index | None] | None = None
    members: None = None


class _Step(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    op: Literal["group_step"]
    seq: int
    data: _Orders
    lz4: bool = False
    exact: bool = False


_decode = msgspec.msgpack.Decoder(_Step).decode


def take_steps(
    binding: SessionBinding, dispatcher: Dispatcher, row: Row, waiter: Waiter
) -> bytes | None:
    """Answer steps of the whole group for as long as they come whole and in order.

    Return a request that is no such step, if one came. Raise ``OSError`` if the link broke.
    """
    link, members, cache = binding.link, dispatcher.group.members, binding.reply_cache
    assert link is not None and members is not None
    sock, cells, size, step = link.sock, row.cells, dispatcher.group.size, members.step
    wanted, from_client = ((binding.control.sock, False), (sock, False)), sock.fileno()
    encode_into, limit = codec.ENCODERS[False].encode_into, binding.config.max_message_bytes
    first = last = cache.seq
    final = first + dispatcher.replies.unsearched
    asked, reply, header, length = b"", bytearray(), b"", -1
    try:
        while waiter.first_ready(wanted, None) == from_client:
            try:
                data = sock.recv(frames.READ_AT_LEAST)
            except BlockingIOError:
                return None
            if data[:1] == b"\x82" and 0 < len(data) - 6 == data[1] - 0x80 < 126 <= limit:
                message: Any = apply_mask(data[6:], data[2:6])
            elif not data:
                raise ConnectionResetError
            elif (message := link.reader.feed(data)) is None:
                return None
            try:
                request = _decode(message)
                orders: Any = request.data
                if type(orders.actions) is not list:
                    orders.actions = dispatcher.decoder.decode(message).data["actions"]
                phases = orders.phases
                whole = size == len(phases) == len(orders.actions) == len(orders.seeds or phases)
            except (msgspec.DecodeError, InvalidRequest, TypeError, ValueError):
                whole = False
            if not whole or request.seq != last + 1 or last == final:
                return message  # type: ignore[no-any-return]
            cells[BUSY] = 1
            cells[REQUESTS] += 1
            since = monotonic()
            try:
                answer = step(orders)
                answer.seq = last + 1
                encode_into(answer, reply)
            except ENVIRONMENT_ERRORS as error:
                reply[:] = error_reply(dispatcher.failure(error, "group_step"), last + 1)
            last, asked = last + 1, message
            cells[LAST_SEEN] = row.steps_ended(size - phases.count(ENDED), since)
            if len(reply) != length:
                length = len(reply)
                header = frames.header(frames.BINARY, length)
            try:
                link.write(header, reply)
            finally:
                cells[BUSY] = 0
            if link.unsent is not None:
                break
        return None
    finally:
        if last != first:
            cache.seq, cache.checksum, cache.reply = last, zlib.crc32(asked), bytes(reply)
            dispatcher.replies.unsearched -= last - first
