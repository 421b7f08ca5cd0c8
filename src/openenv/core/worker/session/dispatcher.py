"""Answers encoded requests, and runs each numbered one exactly once."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from openenv._hints import unknown_name
from openenv.core.protocol import codec, parse_limits
from openenv.core.protocol.messages import (
    MAX_NESTING,
    OUT_OF_SEQUENCE,
    Reply,
    Request,
    check_nesting,
    error_to_wire,
)
from openenv.core.worker.ipc.status_table import Row
from openenv.core.worker.session.group import Group
from openenv.core.worker.session.replies import ReplyEncoder
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS, Operation, Runner
from openenv.core.worker.session.snapshots import NO_SNAPSHOTS, SnapshotLimits, Snapshots
from openenv.errors import CapacityReached, EnvError, InvalidRequest, OpenEnvError, Unsupported

logger = logging.getLogger("openenv")

#: The bytes with which no list or map starts in MessagePack.
NOT_NESTING = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})

#: Their errors have been logged where they struck.
_NAMING_NODES = ("expand", "group_expand", "group_export")


@dataclass
class ReplyCache:
    """The latest numbered request and its reply. A client waits for each, so one is enough."""

    seq: int = 0
    checksum: int = 0
    reply: bytes = b""


class _Numbered(msgspec.Struct):
    seq: int = 0


def error_reply(error: OpenEnvError, seq: int = 0) -> bytes:
    body = error_to_wire(error)
    try:
        return codec.encode(Reply(seq=seq, error=body))
    except (TypeError, ValueError, RecursionError):  # An environment attached odd details.
        return codec.encode(Reply(seq=seq, error={key: body[key] for key in ("code", "message")}))


class Dispatcher:
    """Turns a request's bytes into its reply's. An operation's exception becomes an error."""

    def __init__(
        self,
        runner: Runner,
        worker_operations: Mapping[str, Operation],
        clock: Row,
        *,
        label: str,
        max_message_bytes: int,
        snapshot_limits: SnapshotLimits = NO_SNAPSHOTS,
    ) -> None:
        self.reply_cache = ReplyCache()
        self.clock = clock
        self.label = label
        self.guarded = False
        self.runner = runner
        self._operations = {**runner.operations, "result": runner.last_result, **worker_operations}
        snapshots = Snapshots(runner, worker_operations, self._step_node, snapshot_limits)
        self._operations |= snapshots.operations
        self.group = Group(runner, self, snapshot_limits)
        self._operations |= self.group.operations
        self.replies = ReplyEncoder(lambda: self.group.latest_runner)
        self._operations["conversions"] = self.replies.conversions
        self.decoder = codec.Decoder(Request, max_message_bytes)

    def guard_operations(self, guard: Callable[[Operation, Request], Reply]) -> None:
        """From now on, have ``guard`` run each operation."""
        self.guarded = True
        self._operations = {name: partial(guard, one) for name, one in self._operations.items()}

    def answer(self, message: bytes | bytearray) -> bytes:
        request: Request | InvalidRequest
        try:
            # A short message with this few lists and maps is within every limit.
            short = len(message) < 4096 and len(message.translate(None, NOT_NESTING)) <= MAX_NESTING
            request = self.decoder.decode(message) if short else self._decode_long(message)
            seq = request.seq
        except InvalidRequest as error:
            request, seq = error, self._number_of(message)
        if seq == 0:
            return self._run(request, seq)
        reply_cache, checksum = self.reply_cache, zlib.crc32(message)
        if seq == reply_cache.seq + 1:
            if type(request) is Request:
                reply = self._run_among(self._operations, self.runner, request, seq)
            else:
                reply = self._run(request, seq)
            reply_cache.seq, reply_cache.checksum, reply_cache.reply = seq, checksum, reply
            return reply
        if seq == reply_cache.seq and checksum == reply_cache.checksum:
            return reply_cache.reply
        problem = "was used for another request" if seq == reply_cache.seq else "is out of order"
        return error_reply(
            InvalidRequest(
                f"Sequence number {seq} {problem}. The next one is {reply_cache.seq + 1}.",
                code=OUT_OF_SEQUENCE,
            )
        )

    def run_on(self, runner: Runner, request: Request) -> bytes:
        """Return the reply of a group's member to one of its runner's operations."""
        return self._run_among(runner.operations, runner, request, 0)

    def failure(self, error: BaseException, op: str) -> OpenEnvError:
        """Return what a client is told of an exception, and log any that is no refusal."""
        if isinstance(error, InvalidRequest | Unsupported | CapacityReached):
            return error
        if isinstance(error, EnvError) and op in _NAMING_NODES:
            return error
        if isinstance(error, EnvError) and error.code == "FACTORY_ERROR":
            cause = None if isinstance(error.__cause__, OpenEnvError) else error.__cause__
            logger.error("session %s: %s", self.label, error, exc_info=cause)
            return error
        logger.error("session %s: %s raised", self.label, op, exc_info=error)
        kind = type(error).__name__
        return EnvError(f"{kind}: {error}", details={"error_type": kind})

    def _decode_long(self, message: bytes | bytearray) -> Request:
        parse_limits.check_messagepack(message)
        request = self.decoder.decode(message)
        check_nesting(request.data)
        check_nesting(request.settings)
        return request

    def _run(self, request: Request | InvalidRequest, seq: int) -> bytes:
        if isinstance(request, InvalidRequest):
            return error_reply(request, seq)
        return self._run_among(self._operations, self.runner, request, seq)

    def _run_among(
        self, operations: Mapping[str, Operation], runner: Runner, request: Request, seq: int
    ) -> bytes:
        operation = operations.get(request.op)
        if operation is None:
            problem = unknown_name("operation", request.op, operations)
            return error_reply(InvalidRequest(problem, code="UNKNOWN_TYPE"), seq)
        try:
            if request.op != "close" and request.op not in self.group.operations:
                runner.build()
            if request.op == "step" or (request.op == "mcp" and runner.steps_by_tool(request)):
                self.clock.step_started()
                try:
                    reply = operation(request)
                finally:
                    self.clock.step_ended()
            else:
                reply = operation(request)
            reply.seq = seq
            return self.replies.encode(reply, request, runner)
        except ENVIRONMENT_ERRORS as error:
            return error_reply(self.failure(error, request.op), seq)

    def _step_node(self, request: Request) -> bytes:
        """Take one of an ``expand``'s steps, which is timed and counted like any other."""
        runner = self.runner
        self.clock.step_started()
        try:
            return self.replies.encode(runner.operations["step"](request), request, runner)
        except ENVIRONMENT_ERRORS as error:
            raise self.failure(error, "step") from None
        finally:
            self.clock.step_ended()

    @staticmethod
    def _number_of(message: bytes | bytearray) -> int:
        try:
            return msgspec.msgpack.decode(message, type=_Numbered).seq
        except (msgspec.DecodeError, RecursionError, ValueError):
            return 0
