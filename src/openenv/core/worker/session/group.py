"""The operations with which one session serves several members of a vector."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import math
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

from openenv.core.env import columns
from openenv.core.env.batch import BatchEnvironment
from openenv.core.env.reading import INVALID_REPLY, FieldReader
from openenv.core.env.spaces import Spaces
from openenv.core.protocol import codec, rows, values
from openenv.core.protocol.messages import Reply, Request, error_to_wire
from openenv.core.worker.files.folders import SharedProcessFolder
from openenv.core.worker.session.batch_stepping import BatchStepper
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS, Operation, Runner
from openenv.core.worker.session.stepping import Observations, Stepper, StepWriter, sendable
from openenv.errors import InvalidRequest, OpenEnvError

logger = logging.getLogger("openenv")

T = TypeVar("T")
MAX_GROUP_SIZE = 65_536

_Index = Annotated[int, msgspec.Meta(ge=0)]


class StepClock(Protocol):
    """Told when steps start and end, so that the front can count them and enforce its deadline."""

    def step_started(self) -> None: ...
    def step_ended(self) -> None: ...
    def steps_ended(self, count: int, since: float) -> None: ...


class Host(Protocol):
    """What a group needs of its session's dispatcher."""

    @property
    def clock(self) -> StepClock: ...
    def run_on(self, runner: Runner, request: Request) -> bytes: ...
    def failure(self, error: BaseException, op: str) -> OpenEnvError: ...


class _Calls(msgspec.Struct):
    size: int
    #: A member, an operation and its argument.
    calls: list[tuple[_Index, str, Any]]


class _Layout(msgspec.Struct):
    same_step: bool
    #: The first one's observation space gives the order of the columns.
    spaces: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    #: For each member, its place in ``spaces`` and the options of its autoresets.
    members: list[tuple[_Index, dict[str, Any]]]


class _Step(msgspec.Struct):
    actions: Any
    members: list[_Index] | None = None
    resets: bytes | None = None


class _Member(NamedTuple):
    runner: Runner
    #: Calls a function in the context that knows the member's workspace.
    run: Callable[..., Any]
    folder: SharedProcessFolder | None


class Group:
    """A session's members. A group of one is the session's own environment.

    In a larger group each member has a runner and a workspace, which its first call builds.
    """

    def __init__(self, runner: Runner, host: Host) -> None:
        self._runner, self._host = runner, host
        #: The runner of a member that was called lately.
        self.latest_runner = runner
        self._size: int | None = None
        self._members: dict[int, _Member] = {}
        self._layout: _Layout | None = None
        self._readers: list[FieldReader] = []
        self._steppers: dict[int, Stepper] = {}
        self._batch: BatchStepper | None = None
        self.operations: dict[str, Operation] = {
            "group_info": self._info,
            "group_call": self._call,
            "group_layout": self._agree,
            "group_step": self._step,
            "group_reset": self._reset_batch,
        }

    def close(self) -> None:
        """Close each member's environment, apart from the session's own."""
        for index in list(self._members):
            self._drop(index)

    def _info(self, request: Request) -> Reply:
        with contextlib.suppress(OpenEnvError):  # A member's first call reports it.
            self._runner.build()
        env = self._runner.env
        batch = env.autoreset_mode() if isinstance(env, BatchEnvironment) else None
        return Reply(data={"cores": usable_cores(), "max_size": MAX_GROUP_SIZE, "batch": batch})

    def _call(self, request: Request) -> Reply:
        given = _read(request, _Calls)
        self._set_size(given.size)
        _check_members([index for index, _, _ in given.calls], given.size)
        replies: list[Any] = []
        for index, op, data in given.calls:
            if op == "close":
                self._drop(index)
                replies.append(Reply())
                continue
            runner, run, _ = self._member(index)
            self.latest_runner = runner
            inner = msgspec.structs.replace(request, op=op, data=data)
            replies.append(msgspec.Raw(run(self._host.run_on, runner, inner)))
        return Reply(data=replies)

    def _agree(self, request: Request) -> Reply:
        layout = _read(request, _Layout)
        try:
            readers = [FieldReader(Spaces.model_validate(one)) for one in layout.spaces]
        except ValueError as error:
            raise InvalidRequest(f"Invalid spaces: {error}") from None
        if any(place >= len(readers) for place, _ in layout.members):
            raise InvalidRequest(f"A member names spaces beyond the {len(readers)} given.")
        self._set_size(len(layout.members))
        self._observations = Observations(readers[0].spaces.observation, len(layout.members))
        self._layout, self._readers, self._steppers = layout, readers, {}
        self._masked = any(reader.spaces.action_mask_field for reader in readers)
        return Reply(data=self._size == 1 and self._new_stepper(0, layout).hooked)

    def _reset_batch(self, request: Request) -> Reply:
        self._runner.build()
        spaces = self._runner.description().spaces
        self._batch = BatchStepper(self._runner.env, spaces.observation if spaces else None)
        return Reply(data=self._batch.reset(request.data, MAX_GROUP_SIZE))

    def _step(self, request: Request) -> Reply:
        given, layout = _read(request, _Step), self._layout
        since, clock, count = monotonic(), self._host.clock, 0
        actions = given.actions
        if not isinstance(actions, list | tuple) and not getattr(actions, "ndim", 0):
            raise InvalidRequest("actions must be a list or an array, with one for each member.")
        try:
            if self._batch is not None:
                clock.step_started()
                data = self._batch.step(actions)
            elif layout is None:
                raise InvalidRequest("Send group_layout, or group_reset, before group_step.")
            else:
                data = self._step_members(request, given, layout)
            count = len(actions) - (given.resets or b"").count(rows.ENDED)
        finally:
            clock.steps_ended(count, since)
        return Reply(data=data)

    def _step_members(self, request: Request, given: _Step, layout: _Layout) -> dict[str, Any]:
        chosen: Sequence[int] = range(len(layout.members))
        if given.members is not None:
            _check_members(chosen := given.members, len(layout.members))
        actions, count = given.actions, len(chosen)
        resets = given.resets or bytes(count)
        if len(actions) != count or len(resets) != count:
            raise InvalidRequest(f"{count} members need {count} actions, and as many resets.")
        if type(actions) is np.ndarray and actions.ndim == 1:
            actions = actions.tolist()

        writer = StepWriter(functools.partial(_freeze, request))
        add, steppers, started = writer.rows.append, self._steppers, self._host.clock.step_started
        phases, same_step, masked = bytearray(count), layout.same_step, self._masked
        pack = rows.BARE.packer.pack
        for at, index in enumerate(chosen):
            started()
            reward, terminated, truncated, resetting = 0.0, False, False, resets[at] == rows.ENDED
            try:
                stepper = steppers.get(index) or self._new_stepper(index, layout)
                if not resetting:
                    reward, terminated, truncated, info = stepper.step(actions[at])
                    if (terminated or truncated) and same_step:
                        final = [self._observations.cells(index), sendable(info)]
                        writer.note("finals", at, writer.freeze(final))
                        resetting = True
                    elif terminated or truncated:
                        phases[at] = rows.ENDED
                if resetting:
                    phases[at], info = stepper.reset()
                if masked:
                    writer.note("masks", at, writer.freeze(stepper.mask))
                if info:
                    writer.add_with_info(reward, terminated, truncated, info)
                else:
                    add(pack(reward, terminated, truncated, False))
            except ENVIRONMENT_ERRORS as error:
                phases[at] = rows.FAILED
                op = "reset" if resetting else "step"
                writer.note("errors", at, op, self._report(request, error, op))
                add(pack(reward if resetting else 0, terminated, truncated, False))
        shown = self._observations.columns
        if given.members is not None:
            shown = [columns.take(column, chosen) for column in shown]
        return writer.finish(phases, shown)

    def _report(self, request: Request, error: BaseException, op: str) -> Any:
        if isinstance(error, OpenEnvError) and error.code == INVALID_REPLY:
            body = error_to_wire(error)
        else:
            body = error_to_wire(self._host.failure(error, op))
        try:
            return _freeze(request, body)
        except (TypeError, ValueError, RecursionError):  # An environment attached odd details.
            return {key: body[key] for key in ("code", "message")}

    def _new_stepper(self, index: int, layout: _Layout) -> Stepper:
        runner, run, _ = self._member(index)
        place, options = layout.members[index]
        stepper = Stepper(runner, run, self._readers[place], options, self._observations, index)
        self._steppers[index], self.latest_runner = stepper, runner
        return stepper

    def _set_size(self, size: int) -> None:
        if self._size is None:
            if not 1 <= size <= MAX_GROUP_SIZE:
                raise InvalidRequest(f"A group holds 1 to {MAX_GROUP_SIZE} members, not {size}.")
            self._size = size
            if size > 1:
                _discard(self._runner)
        elif size != self._size:
            raise InvalidRequest(f"This group holds {self._size} members, not {size}.")

    def _member(self, index: int) -> _Member:
        if index not in self._members:
            if self._size == 1:
                self._members[index] = _Member(self._runner, operator.call, None)
            else:
                folder = SharedProcessFolder()
                with folder.active():
                    context = contextvars.copy_context()
                self._members[index] = _Member(self._runner.sibling(), context.run, folder)
        return self._members[index]

    def _drop(self, index: int) -> None:
        self._steppers.pop(index, None)
        member = self._members.pop(index, None)
        if member is not None and member.folder is not None:
            member.run(_discard, member.runner)
            member.folder.close()


def _discard(runner: Runner) -> None:
    try:
        runner.discard()
    except ENVIRONMENT_ERRORS:
        logger.exception("close raised in a member of a group")


def _freeze(request: Request, value: Any) -> msgspec.Raw:
    if request.exact and not values.needs_no_marks(value):
        value = values.mark(value, [])
    return msgspec.Raw(codec.encode(value, request.lz4))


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
