"""The operations with which one session serves several members of a vector."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import msgspec

from openenv.core.env.batch import BatchEnvironment
from openenv.core.protocol import rows
from openenv.core.protocol.messages import Reply, Request, error_to_wire
from openenv.core.worker.files.folders import SharedProcessFolder
from openenv.core.worker.session.batch_stepping import BatchMembers
from openenv.core.worker.session.nodes import Nodes, Search
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS, Operation, Runner
from openenv.core.worker.session.snapshots import SnapshotLimits
from openenv.core.worker.session.stepping import Host, Index, Layout, Members, Orders, Place
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported

logger = logging.getLogger("openenv")

T = TypeVar("T")


class _Calls(msgspec.Struct):
    size: int
    #: A member, an operation and its argument.
    calls: list[tuple[Index, str, Any]]


class Group:
    """A session's members. A group of one, or a batch, is the session's own environment.

    In any other each member has a runner and a workspace, and its first call builds it.
    """

    def __init__(self, runner: Runner, host: Host, limits: SnapshotLimits) -> None:
        self._runner, self._host = runner, host
        #: The runner of a member, whose results stand for all in the search for conversions.
        self.latest_runner = runner
        self.size = 0
        self._places: dict[int, Place] = {}
        self._folders: dict[int, SharedProcessFolder] = {}
        self.members: Members | BatchMembers | None = None
        nodes = Nodes(host, limits)
        self.operations: dict[str, Operation] = {
            "group_info": self._info,
            "group_call": self._call,
            "group_layout": self._agree,
            "group_step": self._play,
            "group_reset": self._play,
            "group_snapshot": partial(self._search, nodes.snapshot),
            "group_expand": partial(self._search, nodes.expand),
            "group_export": partial(self._search, nodes.export),
            "group_release": partial(self._search, nodes.release),
        }

    def close(self) -> None:
        """Close each member's environment, apart from the session's own."""
        for index in list(self._folders):
            self._drop(index)

    def _play(self, request: Request) -> Reply:
        orders, members = _read(request, Orders), self.members
        if members is None:
            raise InvalidRequest(f"Send group_layout before {request.op}.")
        count = self.size
        if orders.members is not None:
            _check_members(orders.members, count)
            count = len(orders.members)
        if request.op == "group_reset":
            if len(orders.resets or ()) != count:
                raise InvalidRequest(f"{count} members need {count} resets.")
            return members.reset(orders, request.settings or {})
        actions = orders.actions
        if type(actions) is not list and not getattr(actions, "ndim", 0):
            raise InvalidRequest("actions must be a list or an array, with one for each member.")
        if not count == len(actions) == len(orders.phases) == len(orders.seeds or actions):
            raise InvalidRequest(f"{count} members need {count} actions, and as many phases.")
        since, stepped = monotonic(), 0
        try:
            reply = members.step(orders)
            stepped = count - orders.phases.count(rows.ENDED)
        finally:
            self._host.clock.steps_ended(stepped, since)
        return reply

    def _search(self, operation: Callable[[Members, Search], Reply], request: Request) -> Reply:
        if not isinstance(self.members, Members):
            raise InvalidRequest(f"Send group_layout before {request.op}, which no batch takes.")
        return operation(self.members, _read(request, Search))

    def _info(self, request: Request) -> Reply:
        theirs = request.data.get("version") if isinstance(request.data, dict) else None
        if theirs != rows.VERSION:
            later = isinstance(theirs, int) and theirs > rows.VERSION
            return Reply(error=error_to_wire(rows.other_version("server" if later else "client")))
        batch = self._runner.env.autoreset_mode() if self._is_batch() else None
        return Reply(data={"version": rows.VERSION, "cores": usable_cores(), "batch": batch})

    def _call(self, request: Request) -> Reply:
        given = _read(request, _Calls)
        if self._is_batch():
            raise Unsupported("The members of a gym-vector: target can only be reset and stepped.")
        self._set_size(given.size)
        _check_members([index for index, _, _ in given.calls], given.size)
        replies: list[Any] = []
        for index, op, data in given.calls:
            if op == "close":
                self._drop(index)
                if isinstance(self.members, Members):
                    self.members.renew(index)
                replies.append(Reply())
                continue
            runner, run = self._place(index)
            inner, run_on = msgspec.structs.replace(request, op=op, data=data), self._host.run_on
            replies.append(
                msgspec.Raw(run(run_on, runner, inner) if run else run_on(runner, inner))
            )
        return Reply(data=replies)

    def _agree(self, request: Request) -> Reply:
        layout, batch = _read(request, Layout), self._is_batch()
        self._set_size(len(layout.members), own=batch)
        if not layout.lone and sys.platform == "linux":
            # Waking this worker must not interrupt a trainer that has other groups to send to.
            with contextlib.suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if batch:
            self.members = BatchMembers(layout, self._runner, self._host)
        else:
            self.members = Members(layout, self._place, self._host)
        return Reply()

    def _is_batch(self) -> bool:
        if not self.size:
            with contextlib.suppress(OpenEnvError):  # A member's first call reports it.
                self._runner.build()
        return isinstance(self._runner.env, BatchEnvironment)

    def _set_size(self, size: int, own: bool = False) -> None:
        if not self.size:
            if not 1 <= size <= rows.MAX_GROUP_SIZE:
                limit = rows.MAX_GROUP_SIZE
                raise InvalidRequest(f"A group holds 1 to {limit} members, not {size}.")
            self.size = size
            if size > 1 and not own:
                _discard(self._runner)
        elif size != self.size:
            raise InvalidRequest(f"This group holds {self.size} members, not {size}.")

    def _place(self, index: int) -> Place:
        if self.size == 1:
            return self._runner, None
        if index not in self._places:
            folder = self._folders[index] = SharedProcessFolder()
            with folder.active():
                context = contextvars.copy_context()
            self.latest_runner = self._runner.sibling()
            self._places[index] = self.latest_runner, context.run
        return self._places[index]

    def _drop(self, index: int) -> None:
        runner, run = self._places.pop(index, (self._runner, None))
        if run is not None:
            run(_discard, runner)
            self._folders.pop(index).close()


def _discard(runner: Runner) -> None:
    try:
        runner.discard()
    except ENVIRONMENT_ERRORS:
        logger.exception("close raised in a member of a group")


def _read(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(request.data, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"Invalid {request.op}: {error}") from None


def _check_members(indices: Sequence[int], size: int) -> None:
    if max(indices, default=0) >= size or len(set(indices)) < len(indices):
        raise InvalidRequest(f"Name members from 0 to {size - 1}, each at most once.")


def usable_cores() -> int:
    """Return the cores that this process may use, which in a container is its CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # With no limit, the quota is "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1
