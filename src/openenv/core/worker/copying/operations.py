"""Forks and snapshots, for any environment: each is a copy of the worker's process.

A snapshot is a copy that sleeps. To restore it, it copies itself again, and that copy takes the
session's sockets and sequence numbers over from the worker, which then exits.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
from collections.abc import Callable
from typing import NoReturn

import msgspec

from openenv.core.protocol import codec
from openenv.core.protocol.messages import (
    Reply,
    Request,
    error_from_wire,
    error_to_wire,
    handles_in,
)
from openenv.core.worker import processes
from openenv.core.worker.binding import SessionBinding
from openenv.core.worker.copying.copier import Guard, SessionCopier
from openenv.core.worker.ipc.channel import MAX_SOCKETS, MORE_DESCRIPTORS, Channel, Kind
from openenv.core.worker.ipc.status_table import PID, StatusTable
from openenv.core.worker.ipc.worker_config import WorkerConfig
from openenv.core.worker.link import Link
from openenv.core.worker.session.dispatcher import ReplyCache
from openenv.core.worker.session.runner import Operation, Runner
from openenv.core.worker.session.snapshots import too_many, unknown_handle
from openenv.errors import CapacityReached, InvalidRequest, Unsupported


class ResumeAsCopy(BaseException):
    """Unwinds a new copy out of the original's request, back to the worker's loop."""

    def __init__(self, binding: SessionBinding) -> None:
        self.binding = binding


class _Takeover(msgspec.Struct):
    config: bytes
    seq: int
    request: bytes
    relayed: bool
    #: What the client has sent beyond the request, or None if no socket was handed over.
    buffered: bytes | None
    handles: list[str]


class CopyOperations:
    """Answers ``fork``, ``snapshot``, ``restore`` and ``release`` by copying the process."""

    def __init__(
        self,
        runner: Runner,
        status_table: StatusTable,
        binding: Callable[[], SessionBinding],
        cannot_fork: str | None,
        guard_operations: Callable[[Guard], None],
    ) -> None:
        self._runner = runner
        self._status_table = status_table
        self._binding = binding
        self._copier = SessionCopier(runner, cannot_fork, guard_operations)
        # A snapshot exits once every holder of its socket, forks included, has let go.
        self._snapshots: dict[str, socket.socket] = {}
        self._just_restored = False
        self.operations: dict[str, Operation] = {
            "fork": self._fork,
            "snapshot": self._snapshot,
            "restore": self._restore,
            "release": self._release,
        }

    def _prepared(self) -> contextlib.AbstractContextManager[None]:
        binding = self._binding()
        own_sockets = [*binding.sockets(), *self._snapshots.values()]
        return self._copier.prepared(own_sockets, binding.config.max_copy_bytes)

    def _fork(self, request: Request) -> Reply:
        binding = self._binding()
        with self._prepared():
            ours, fronts = socket.socketpair()
            control = Channel(ours)
            binding.control.send(Kind.FORK, sockets=[fronts])
            try:
                kind, payload, _ = control.receive()
            except EOFError:  # The kernel closes a socket for which its receiver has no room.
                ours.close()
                raise CapacityReached(
                    f"The server has too many open files to take a fork. {MORE_DESCRIPTORS}"
                ) from None
            if kind is Kind.FAILED:
                ours.close()
                raise error_from_wire(msgspec.msgpack.decode(payload))
            config = WorkerConfig.decode(payload)
            try:
                is_copy = self._copier.copy(plays_on=True)
            except BaseException:
                with ours:
                    control.send(Kind.CLOSE)  # The front frees the place, and counts no crash.
                raise
            if is_copy:
                self._close_all(binding.sockets())
                self._status_table.row(config.row).cells[PID] = os.getpid()
                self._copier.resume_copy(self._binding().config.label)
                raise ResumeAsCopy(SessionBinding(config, control, ReplyCache()))
            ours.close()
        return Reply(data={"session_id": config.session_id})

    def _snapshot(self, request: Request) -> Reply:
        binding = self._binding()
        if len(self._snapshots) >= binding.config.max_snapshots:
            raise too_many(binding.config.max_snapshots)
        handle = secrets.token_urlsafe(12)
        with self._prepared():
            ours, sleepers = socket.socketpair()
            try:
                is_copy = self._copier.copy(plays_on=False)
            except BaseException:
                self._close_all([ours, sleepers])
                raise
            if is_copy:
                self._close_all([ours, *binding.sockets(), *self._snapshots.values()])
                self._sleep(Channel(sleepers))
            sleepers.close()
            self._snapshots[handle] = ours
        return Reply(data=handle)

    def _release(self, request: Request) -> Reply:
        for handle in {one for one in handles_in(request) if self._find(one)}:
            self._snapshots.pop(handle).close()
        return Reply()

    def _restore(self, request: Request) -> Reply:
        if self._just_restored:
            self._just_restored = False
            return self._runner.last_result(request)
        snapshot, binding = self._find(request.data), self._binding()
        takeover = _Takeover(
            config=codec.encode(binding.config),
            seq=binding.reply_cache.seq,
            request=bytes(binding.request or b""),
            relayed=binding.relayed,
            buffered=bytes(binding.link.reader.buffer) if binding.link else None,
            handles=list(self._snapshots),
        )
        ours, successors = socket.socketpair()
        sockets = [*binding.sockets(), *self._snapshots.values()]
        with contextlib.closing(Channel(ours)) as channel, successors:
            try:
                Channel(snapshot).send(Kind.WAKE, sockets=[successors])
                if (answer := channel.receive()).kind is Kind.FAILED:
                    raise error_from_wire(msgspec.msgpack.decode(answer.payload))
                for start in range(0, len(sockets), MAX_SOCKETS):
                    copies = [one.dup() for one in sockets[start : start + MAX_SOCKETS]]
                    channel.send(Kind.ATTACH, sockets=copies)
                channel.send(Kind.TAKEOVER, codec.encode(takeover))
                channel.receive()
            except (EOFError, ConnectionError):
                raise InvalidRequest(
                    "That snapshot cannot be restored: its process was killed or stayed stopped, "
                    "or after_fork raised (see the server's log). The episode is as it was."
                ) from None
        self._close_all(sockets)
        self._copier.retire(binding.config.label)
        processes.flush_output()
        os._exit(0)

    def _find(self, handle: object) -> socket.socket:
        self._copier.check_supported()
        if not isinstance(handle, str) or handle not in self._snapshots:
            raise unknown_handle()
        return self._snapshots[handle]

    @staticmethod
    def _close_all(sockets: list[socket.socket]) -> None:
        """Close a copy's share of the original's sockets, which would hide its crash."""
        for sock in sockets:
            sock.close()

    def _sleep(self, channel: Channel) -> NoReturn:
        """Wait for restores, and make a copy for each. A copy leaves by ``ResumeAsCopy``."""
        try:
            while True:
                (requester,) = channel.receive().sockets
                with requester:
                    if self._copy_for(Channel(requester)):
                        channel.close()
                        raise ResumeAsCopy(self._take_over(Channel(requester)))
        except (EOFError, OSError):
            self._copier.remove_files()
            os._exit(0)

    def _copy_for(self, requester: Channel) -> bool:
        """Copy this snapshot, and return whether this is the copy. A failure is the requester's."""
        try:
            return self._copier.copy(plays_on=True)
        except (Unsupported, OSError) as error:
            refusal = Unsupported(
                f"That snapshot cannot be restored, and the episode is as it was. {error}"
            )
            with contextlib.suppress(OSError):
                requester.send(Kind.FAILED, codec.encode(error_to_wire(refusal)))
            return False

    def _take_over(self, channel: Channel) -> SessionBinding:
        self._copier.resume_copy(self._binding().config.label)
        channel.send(Kind.READY)
        sockets: list[socket.socket] = []
        while (message := channel.receive()).kind is Kind.ATTACH:
            sockets += message.sockets
        takeover = msgspec.msgpack.decode(message.payload, type=_Takeover)
        config = WorkerConfig.decode(takeover.config)
        binding = SessionBinding(config, Channel(sockets.pop(0)), ReplyCache(takeover.seq))
        binding.request, binding.relayed = takeover.request, takeover.relayed
        if takeover.buffered is not None:
            binding.link = Link(sockets.pop(0), config.max_message_bytes, takeover.buffered)
        self._snapshots = dict(zip(takeover.handles, sockets, strict=True))
        self._just_restored = True
        # From here on, the front does not take the old worker's exit for a crash.
        self._status_table.row(config.row).cells[PID] = os.getpid()
        channel.send(Kind.READY)
        return binding
