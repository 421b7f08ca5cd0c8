"""The opening of a step in its worker: one loop, from the socket to the environment and back.

Between two steps, other work has emptied the caches, and each layer of calls then costs many times
what it does in a loop. The messages and the books are those of any request. Whatever is unusual
goes back, untouched, to the worker's own loop.
"""

from __future__ import annotations

import zlib
from time import monotonic
from typing import Any, Literal

import msgspec
from websockets.frames import apply_mask  # type: ignore[attr-defined]

from openenv.core._util.polling import Waiter
from openenv.core.protocol import codec, frames
from openenv.core.protocol.messages import MAX_NESTING
from openenv.core.protocol.rows import ENDED
from openenv.core.worker.binding import SessionBinding
from openenv.core.worker.ipc.status_table import BUSY, LAST_SEEN, REQUESTS, STEP_SINCE, Row
from openenv.core.worker.session.dispatcher import NOT_NESTING, Dispatcher, error_reply
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS
from openenv.core.worker.session.stepping import Index
from openenv.errors import InvalidRequest


class _Orders(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    phases: bytes
    actions: list[int | None] | msgspec.msgpack.Ext
    seeds: list[Index | None] | None = None
    members: None = None
    newest: bool = False


class _GroupStep(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    op: Literal["group_step"]
    seq: int
    data: _Orders
    lz4: bool = False
    exact: bool = False


_decode_group_step = msgspec.msgpack.Decoder(_GroupStep).decode
#: By its first two bytes, the length in all of a client's short binary frame.
_SHORT = {frames.header(frames.BINARY, size, 0x80): size + 6 for size in range(1, 126)}
_encode_into = codec.ENCODERS[False].encode_into


def take_steps(
    binding: SessionBinding, dispatcher: Dispatcher, row: Row, waiter: Waiter
) -> bytes | None:
    """Answer the session's steps, or its whole group's, while they come whole and in order.

    Return a request that is no such step, if one came. Raise ``OSError`` if the link broke.
    """
    link, cache, runner = binding.link, binding.reply_cache, dispatcher.runner
    assert link is not None
    members, size, replies = dispatcher.group.members, dispatcher.group.size, dispatcher.replies
    sock, cells = link.sock, row.cells
    short = _SHORT if binding.config.max_message_bytes > len(_SHORT) else {}
    wanted, from_client = ((binding.control.sock, False), (sock, False)), sock.fileno()
    first = last = cache.seq
    asked, header, length = b"", b"", -1
    reply: Any = bytearray()
    try:
        while waiter.first_ready(wanted, None) == from_client:
            try:
                data = sock.recv(frames.READ_AT_LEAST)
            except BlockingIOError:
                return None
            if len(data) == short.get(data[:2]):
                message: Any = apply_mask(data[6:], data[2:6])
            elif not data:
                raise ConnectionResetError
            elif (message := link.reader.feed(data)) is None:
                return None
            request: Any
            orders: Any
            try:
                if members is not None:
                    orders = (request := _decode_group_step(message)).data
                    if type(orders.actions) is not list:
                        orders.actions = dispatcher.decoder.decode(message).data["actions"]
                    phases = orders.phases
                    whole = (
                        size == len(phases) == len(orders.actions) == len(orders.seeds or phases)
                    )
                    usual = whole and replies.unsearched
                elif usual := len(message) < 4096 and runner.env is not None:
                    usual = len(message.translate(None, NOT_NESTING)) <= MAX_NESTING
                    usual = usual and (request := dispatcher.decoder.decode(message)).op == "step"
            except (msgspec.DecodeError, InvalidRequest, TypeError, ValueError):
                usual = False
            if not usual or request.seq != last + 1:
                return message  # type: ignore[no-any-return]
            cells[BUSY] = count = 1
            cells[REQUESTS] += 1
            since = monotonic()
            try:
                if members is not None:
                    count = size - phases.count(ENDED)
                    answer = members.step(orders)
                    answer.seq = last + 1
                    _encode_into(answer, reply)
                    replies.unsearched -= 1
                else:
                    cells[STEP_SINCE] = since
                    answer = runner.step(request)
                    answer.seq = last + 1
                    reply = replies.encode(answer, request, runner)
            except ENVIRONMENT_ERRORS as error:
                reply = bytearray(error_reply(dispatcher.failure(error, request.op), last + 1))
            last, asked = last + 1, message
            cells[LAST_SEEN] = row.steps_ended(count, since)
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
