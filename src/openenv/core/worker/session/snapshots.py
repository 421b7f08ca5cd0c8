"""Snapshots as data, and ``expand``, for an environment that exports its state directly."""

from __future__ import annotations

import itertools
import os
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from openenv.core.protocol.messages import MIB, Reply, Request, handles_in, too_large
from openenv.core.worker.session.exports import Moment
from openenv.core.worker.session.runner import Operation, Runner
from openenv.errors import CapacityReached, InvalidRequest, OpenEnvError, Unsupported

#: What a snapshot costs beyond its encoded parts: its handle, its entry and the objects' headers.
_OVERHEAD = 400


class SnapshotLimits(NamedTuple):
    """The memory that a session's snapshots may take, and how many there may be."""

    memory: int
    number: int | None


NO_SNAPSHOTS = SnapshotLimits(0, 0)


def too_many(limit: int) -> CapacityReached:
    """Return the refusal of a snapshot past ``--max-snapshots``."""
    return CapacityReached(
        f"This session holds its limit of {limit} snapshots. "
        "Release one, or raise the server's --max-snapshots."
    )


def unknown_handle() -> InvalidRequest:
    """Return the refusal of a handle that names no snapshot."""
    return InvalidRequest(
        "Unknown snapshot handle. It was released, or it belongs to another session."
    )


def check_room(limits: SnapshotLimits, held: int, total: int) -> None:
    """Refuse one more than the ``held`` snapshots, with which they would take ``total`` bytes."""
    if limits.number is not None and held >= limits.number:
        raise too_many(limits.number)
    if total > limits.memory:
        raise CapacityReached(
            f"This session's {held:,} snapshots fill its limit of {limits.memory / MIB:g} MiB. "
            "Release some, or raise the server's --max-snapshot-mb."
        )


def size_of(moment: Moment) -> int:
    """Return the bytes that a snapshot counts for."""
    return _OVERHEAD + len(moment.state) + len(moment.reply or "") + len(moment.plain_reply or "")


class Snapshots:
    """Answers ``snapshot``, ``restore``, ``release`` and ``expand``.

    Args:
        runner: Holds the environment.
        copying: The first three as copies of the process, for every other environment.
        step: Runs a step as any request's is run, and returns its encoded reply or raises.
        limits: Those of the snapshots that are data.
    """

    def __init__(
        self,
        runner: Runner,
        copying: Mapping[str, Operation],
        step: Callable[[Request], bytes],
        limits: SnapshotLimits,
    ) -> None:
        self._runner, self._copying, self._step = runner, copying, step
        self._limits, self._bytes = limits, 0
        self._moments: dict[str, Moment] = {}
        self._copies = False
        self._numbers = itertools.count()
        self._prefix, self._pid = "", 0
        self.operations: dict[str, Operation] = {
            "snapshot": partial(self._route, self._snapshot),
            "restore": partial(self._route, self._restore),
            "release": partial(self._route, self._release),
            "expand": self._expand,
        }

    def _route(self, as_data: Operation, request: Request) -> Reply:
        if request.op == "restore" and isinstance(request.data, bytes):
            return self._runner.operations["restore"](request)
        if self._as_data() and request.op == "snapshot" and not self._moments:
            try:
                return as_data(request)
            except Unsupported as error:
                if error.details.get("checkpoint") != "unsaved":
                    raise
        elif self._as_data():
            return as_data(request)
        self._copies |= request.op == "snapshot"
        return self._copying[request.op](request)

    def _as_data(self) -> bool:
        """A session keeps to one kind, since restoring a process would lose later data."""
        return not self._copies and (bool(self._moments) or self._runner.exports.kind == "direct")

    def _snapshot(self, request: Request) -> Reply:
        return Reply(data=self._keep(self._runner.exports.moment(request.plain)))

    def _restore(self, request: Request) -> Reply:
        self._runner.exports.go_to(self._find(request.data))
        return self._runner.last_result(request)

    def _release(self, request: Request) -> Reply:
        for handle in {one for one in handles_in(request) if self._find(one)}:
            self._forget(handle)
        return Reply()

    def _expand(self, request: Request) -> Reply:
        exports = self._runner.exports
        if not self._as_data():
            raise Unsupported(
                "This environment's snapshots are processes. Send restore, step and snapshot for "
                "each node.",
                details={"export": exports.kind},
            )
        try:
            pairs = msgspec.convert(request.data, list[tuple[str, Any]])
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"expand takes pairs of a handle and an action: {error}") from None
        step = msgspec.structs.replace(request, op="step", converted=None)
        made: list[list[Any]] = []
        latest, refusal_field = self._runner.latest, self._runner.description().refusal_field
        room, here = self._runner.max_message_bytes, exports.moment(request.plain)
        try:
            for handle, step.data in pairs:
                exports.go_to(self._find(handle))
                reply = self._step(step)
                if why := refusal_field and getattr(latest.observation, refusal_field, None):
                    raise InvalidRequest(f"Node {len(made)}: The action was refused: {why}")
                if (room := room - len(reply)) < 0:
                    raise too_large(self._runner.max_message_bytes, "The reply, with this node,")
                made.append([self._keep(exports.moment(request.plain)), msgspec.Raw(reply)])
        except BaseException as error:
            for handle, _ in made:
                self._forget(handle)
            if isinstance(error, OpenEnvError):
                error.details["node"] = len(made)
            raise
        finally:
            exports.go_to(here)
        return Reply(data=made)

    def _keep(self, moment: Moment) -> str:
        size = size_of(moment)
        check_room(self._limits, len(self._moments), self._bytes + size)
        if self._pid != os.getpid():  # A fork's new handles must not be its original's.
            self._prefix, self._pid = secrets.token_urlsafe(9), os.getpid()
        handle = f"{self._prefix}{next(self._numbers):x}"
        self._moments[handle] = moment
        self._bytes += size
        return handle

    def _find(self, handle: object) -> Moment:
        if not isinstance(handle, str) or handle not in self._moments:
            raise unknown_handle()
        return self._moments[handle]

    def _forget(self, handle: str) -> None:
        self._bytes -= size_of(self._moments.pop(handle))
