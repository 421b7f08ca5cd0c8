"""The loop that serves one session. It has one thread, so that the process can be copied."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
from time import monotonic

from openenv.core._util import polling
from openenv.core.env.definition import EnvDefinition
from openenv.core.protocol import frames
from openenv.core.protocol.messages import Reply, Request, too_large
from openenv.core.worker import served, short_path
from openenv.core.worker.binding import SessionBinding
from openenv.core.worker.copying import buffers
from openenv.core.worker.copying.operations import CopyOperations, ResumeAsCopy
from openenv.core.worker.ipc.channel import Channel, Kind
from openenv.core.worker.ipc.status_table import BUSY, LAST_SEEN, LINKED, PID, REQUESTS, StatusTable
from openenv.core.worker.ipc.worker_config import WorkerConfig
from openenv.core.worker.link import Link
from openenv.core.worker.session.dispatcher import Dispatcher, ReplyCache, error_reply
from openenv.core.worker.session.runner import Runner
from openenv.core.worker.session.snapshots import SnapshotLimits
from openenv.errors import EnvError, InvalidRequest

logger = logging.getLogger("openenv")

#: How long a client may stall, as the session ends, before its last reply is given up.
_CLOSE_SECONDS = 3.0
_NORMAL_CLOSURE = (1000).to_bytes(2, "big")


class _Finished(BaseException):
    """The session is over. Unlike an ``Exception``, this passes through the dispatcher."""


class Worker:
    """Reads requests from the client's link or the front's channel, and sends their replies."""

    def __init__(
        self,
        definition: EnvDefinition,
        status_table: StatusTable,
        control: Channel,
        *,
        own_process: bool,
        cannot_fork: str | None,
    ) -> None:
        """``cannot_fork`` says why this worker has no forks or snapshots, if it has none."""
        config = WorkerConfig.decode(control.receive().payload)
        served.note(definition)
        self._status_table = status_table
        self._own_process = own_process
        self._waiter = polling.Waiter(quick_seconds=0.0005 if own_process else 0)
        self._runner = Runner(
            definition, config.defaults, config.exposed, config.max_message_bytes, config.mcp
        )
        self._copy_operations = CopyOperations(
            self._runner,
            status_table,
            lambda: self._binding,
            cannot_fork,
            lambda guard: self._dispatcher.guard_operations(guard),
        )
        self._dispatcher = Dispatcher(
            self._runner,
            {**self._copy_operations.operations, "close": self._close},
            status_table.row(config.row),
            label=config.label,
            max_message_bytes=config.max_message_bytes,
            snapshot_limits=SnapshotLimits(
                config.max_snapshot_bytes,
                config.max_snapshots if config.counts_every_snapshot else None,
            ),
        )
        self._bind(SessionBinding(config, control, ReplyCache()))

    def run(self) -> None:
        """Serve until the session ends or the front is gone, then close the environment."""
        with contextlib.suppress(EnvError):  # The first request tries again, and reports it.
            self._runner.build()
        while True:
            try:
                self._serve()
            except ResumeAsCopy as copy:
                self._bind(copy.binding)
            except (_Finished, EOFError, ConnectionError):
                break
        self._dispatcher.group.close()
        try:
            self._runner.call_hook("close")
        except Exception:
            logger.exception("session %s: close raised", self._binding.config.label)
        if self._own_process:
            buffers.flush_files()  # Before the client learns that the session has ended.
        link = self._binding.link
        if link is not None:
            with contextlib.suppress(OSError), link.sock:
                link.drain(_CLOSE_SECONDS)
                link.send(frames.CLOSE, _NORMAL_CLOSURE)

    def _bind(self, binding: SessionBinding) -> None:
        row = self._status_table.row(binding.config.row)
        self._binding, self._cells = binding, row.cells
        self._dispatcher.reply_cache = binding.reply_cache
        self._dispatcher.clock = row
        self._dispatcher.label = binding.config.label
        if self._own_process:
            row.cells[PID] = os.getpid()

    def _serve(self) -> None:
        binding = self._binding
        if binding.request is not None:  # A restore, which the worker before this one began.
            self._answer(binding.request, binding.relayed)
        self._cells[BUSY] = 0
        control, first_ready = binding.control.sock, self._waiter.first_ready
        dispatcher, row = self._dispatcher, self._status_table.row(binding.config.row)
        from_front = control.fileno()
        while True:
            link = binding.link
            if link is None:
                self._handle_front_message()
                continue
            writing = link.unsent is not None
            if not writing and link.reader.buffer and self._take_message(link):
                continue
            usual = not (dispatcher.guarded or link.reader.in_message)
            if first_ready(((control, False), (link.sock, writing)), None) == from_front:
                self._handle_front_message()
                continue
            request = None
            try:
                if writing:
                    link.flush()
                elif usual:
                    request = short_path.take_steps(binding, dispatcher, row, self._waiter)
                else:
                    request = link.read()
            except OSError:
                self._drop_link()
            if request is not None:
                self._answer(request, relayed=False)

    def _handle_front_message(self) -> None:
        kind, payload, sockets = self._binding.control.receive()
        if kind is Kind.CALL:
            self._answer(payload, relayed=True)
        elif kind is Kind.ATTACH:
            self._attach(sockets[0])
        else:
            raise _Finished

    def _attach(self, sock: socket.socket) -> None:
        self._drop_link()
        self._binding.link = Link(sock, self._binding.config.max_message_bytes)
        self._cells[LINKED] = 1

    def _drop_link(self) -> None:
        if self._binding.link is not None:
            self._binding.link.sock.close()
            self._binding.link = None
            self._cells[LAST_SEEN] = monotonic()
            self._cells[LINKED] = 0

    def _take_message(self, link: Link) -> bool:
        """Act on the next whole message, and return whether there was one."""
        try:
            message = link.reader.next_message()
        except frames.FramingError:
            self._drop_link()
            return True
        if message is None:
            return False
        opcode, payload = message
        if opcode == frames.BINARY:
            self._answer(payload, relayed=False)
        elif opcode == frames.OVERSIZED:
            self._send(
                frames.BINARY, error_reply(too_large(self._binding.config.max_message_bytes))
            )
        elif opcode == frames.TEXT:
            self._send(frames.BINARY, error_reply(text_refusal()))
        elif opcode == frames.PING:
            self._cells[LAST_SEEN] = monotonic()
            self._send(frames.PONG, payload)
        elif opcode == frames.CLOSE:
            self._send(frames.CLOSE, payload[:2])
            self._drop_link()
        return True

    def _answer(self, request: bytes | bytearray, relayed: bool) -> None:
        binding, cells = self._binding, self._cells
        binding.request, binding.relayed = request, relayed
        cells[BUSY] = 1
        cells[REQUESTS] += 1
        reply = self._dispatcher.answer(request)
        if relayed:
            binding.control.send(Kind.REPLY, reply)
        else:
            self._send(frames.BINARY, reply)
        binding.request = None
        cells[LAST_SEEN] = monotonic()
        cells[BUSY] = 0

    def _send(self, opcode: int, payload: bytes | bytearray) -> None:
        assert self._binding.link is not None
        try:
            self._binding.link.send(opcode, payload)
        except OSError:
            self._drop_link()

    def _close(self, request: Request) -> Reply:
        # Wait for the front's answer, so that it knows before the client sees the socket close.
        with contextlib.suppress(EOFError, ConnectionError):
            self._binding.control.send(Kind.CLOSE)
            while self._binding.control.receive().kind is not Kind.CLOSE:
                pass
        raise _Finished


def text_refusal() -> InvalidRequest:
    return InvalidRequest("This subprotocol takes MessagePack in binary frames, not text frames.")
