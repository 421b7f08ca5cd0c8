"""Search on a group: the nodes that a vector's ``snapshot`` and ``expand`` make.

The client numbers them, and never uses a number twice.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from time import monotonic
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from openenv.core.env import columns
from openenv.core.env.reading import MASK, Outcome
from openenv.core.env.spaces import Dict, Discrete
from openenv.core.protocol import codec, values
from openenv.core.protocol.messages import Reply
from openenv.core.protocol.rows import ENDED, RUNNING
from openenv.core.worker.session.exports import Moment
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS, Runner
from openenv.core.worker.session.snapshots import SnapshotLimits, check_room, size_of
from openenv.core.worker.session.stepping import (
    Host,
    Members,
    Stepper,
    freeze,
    own_hook,
    sendable,
)
from openenv.errors import InvalidRequest

#: What a node costs beyond the environment's part: its number, its entry and its tuple.
_OVERHEAD = 200
_STALE = "Its handle is stale. It was released, or lost with its worker, or is another vector's."


class Search(msgspec.Struct):
    """The data of each operation on nodes, as docs/reference/protocol.md specifies it."""

    nodes: Any = None
    #: The number of the first new node. The others follow at intervals of ``stride``.
    first: int = 0
    stride: Annotated[int, msgspec.Meta(ge=1)] = 1
    actions: Any = None
    #: For a snapshot of each member: whether it has ended, its cells and its ``info``.
    shown: list[tuple[bool, list[Any], dict[Any, Any]]] = []


class _Kept(NamedTuple):
    """A node of an environment that has no cheaper form of its own."""

    moment: Moment
    #: The cells and the ``info``, encoded.
    shown: bytes
    #: A bit for each action, if there is a mask.
    legal: bytes | None


class _Node(msgspec.Struct, gc=False):
    state: Any
    #: The member that it comes from, and that member's settings.
    member: int
    settings: dict[str, Any]
    ended: bool
    #: The bytes that it counts for.
    size: int


#: The phases, the rows and the notes of a reply.
_Expanded = tuple[bytearray, bytes, dict[str, Any] | None]


class Nodes:
    """A session's nodes. Nothing here changes a member's own episode."""

    def __init__(self, host: Host, limits: SnapshotLimits) -> None:
        self._host, self._limits = host, limits
        self._nodes: dict[int, _Node] = {}
        self._bytes = 0

    def snapshot(self, members: Members, asked: Search) -> Reply:
        """Keep a node for each member."""
        if len(asked.shown) != len(members.steppers):
            raise InvalidRequest(f"{len(members.steppers)} members need as many items of shown.")
        numbers = itertools.count(asked.first, asked.stride)
        for index, (ended, cells, info) in enumerate(asked.shown):
            member = members.steppers[index]
            member.prepare()
            runner, state = member.runner, None
            runner.exports.check_exports()
            if member.plain_actions is not None and own_hook(runner.env, "expand_into", "step"):
                state = member.in_context(runner.env.save_node)()
            if state is None:
                state = member.in_context(_keep)(member, cells, info)
            self._add(next(numbers), state, index, runner.settings, ended, runner)
        return Reply()

    def expand(self, members: Members, asked: Search) -> Reply:
        """Play an action from each node, and answer as a group's step does."""
        parents, actions = _numbers(asked), asked.actions
        if type(actions) is np.ndarray and actions.ndim == 1:
            actions = actions.tolist()
        if not hasattr(actions, "__len__") or len(actions) != len(parents):
            raise InvalidRequest(f"{len(parents)} nodes need as many actions.")
        arrays, since = members.new_columns(len(parents)), monotonic()
        numbers = range(asked.first, asked.first + len(parents) * asked.stride, asked.stride)
        work, held = (members, parents, actions, numbers, arrays), len(self._nodes)
        try:
            phases, rows, notes = self._expand_at_once(*work) or self._expand_each(*work)
        finally:
            self._host.clock.steps_ended(len(self._nodes) - held, since)
        shown = [columns.to_wire(one, members.layout.lz4) for one in arrays]
        shown = [freeze(one) if type(one) is list else one for one in shown]
        return Reply(data=(phases, rows, shown, notes))

    def _expand_each(
        self, members: Members, parents: list[int], actions: Any, numbers: range, arrays: list[Any]
    ) -> _Expanded:
        packer, rows, phases, infos = members.format, list[bytes](), bytearray(), []
        started, hooks = self._host.clock.step_started, dict[int, Any]()
        with self._naming(rows), _Visits() as visits:
            for parent, action, number, out in zip(
                parents, actions, numbers, members.places_in(arrays), strict=True
            ):
                node = self._find(parent)
                if node.ended:
                    raise InvalidRequest("Its episode has ended.")
                state, member = node.state, members.steppers[index := node.member]
                started()
                if type(state) is _Kept:
                    visits.enter(member)
                    reward, terminated, truncated, info = _play(member, state, action, out)
                    child = member.in_context(_keep)(member, _cells(members, out), info)
                else:
                    if (hook := hooks.get(index)) is None:
                        member.prepare()
                        hook = hooks[index] = member.in_context(member.runner.env.expand_into)
                    if type(action) is not int or action not in (member.plain_actions or ()):
                        action = member.checked(action)
                    child, reward, terminated, truncated, info = hook(state, action, out)
                ended = terminated or truncated
                self._add(number, child, index, node.settings, ended, member.runner)
                if not (row := packer.pack_usual(reward, terminated, truncated, info or {})):
                    row, rest = packer.pack(reward, terminated, truncated, member.as_data(info))
                    if rest:
                        infos.append(freeze([len(rows), sendable(rest)], members.layout.lz4))
                phases.append(ENDED if ended else RUNNING)
                rows.append(row)
        return phases, b"".join(rows), {"infos": infos} if infos else None

    def _expand_at_once(
        self, members: Members, parents: list[int], actions: Any, numbers: range, arrays: list[Any]
    ) -> _Expanded | None:
        """Use ``expand_all_into``. If anything is amiss, keep nothing, so that it can be named."""
        nodes: list[Any] = list(map(self._nodes.get, parents))
        if not nodes or not all(nodes):
            return None
        env = members.steppers[nodes[0].member].runner.env
        hook = getattr(env, "expand_all_into", None)
        if hook is None or [one[0] for one in members.format.cells] != ["to_play", "rewards"]:
            return None
        states = [one.state for one in nodes if not one.ended and type(one.state) is not _Kept]
        if len(states) < len(nodes) or not self._nodes.keys().isdisjoint(numbers):
            return None
        out = columns.unflatten(members.space, iter(arrays))
        try:
            if min(actions) < 0:
                return None
            children, outcome = hook(states, actions, out, self._host.clock.step_started)
            sizes = _sizes(env, children)
            total = self._bytes + sum(sizes)
            check_room(self._limits, len(self._nodes) + len(nodes) - 1, total)
        except ENVIRONMENT_ERRORS:
            return None
        phases, rows = members.rows_of(outcome, len(nodes))
        made = zip(numbers, children, nodes, phases, sizes, strict=True)
        for number, child, one, phase, size in made:
            self._nodes[number] = _Node(child, one.member, one.settings, phase == ENDED, size)
        self._bytes = total
        return phases, rows, None

    def export(self, members: Members, asked: Search) -> Reply:
        """Answer with each node's checkpoint, whether it has ended, its cells and its ``info``."""

        def visit(member: Stepper, state: Any, settings: dict[str, Any]) -> tuple[bytes, Any]:
            runner = member.runner
            if type(state) is _Kept:
                runner.exports.go_to(state.moment)
                shown = codec.decode_own(state.shown)
            else:
                (out,) = members.places_in(members.new_columns(1))
                info = runner.env.load_node(state, out)
                runner.exports.adopt(settings)
                shown = _cells(members, out), sendable(info)
            return runner.exports.checkpoint(False, runner.max_message_bytes), shown

        found: list[Any] = []
        with self._naming(found), _Visits() as visits:
            for number in _numbers(asked):
                node = self._find(number)
                visits.enter(member := members.steppers[node.member])
                checkpoint, shown = member.in_context(visit)(member, node.state, node.settings)
                found.append(freeze([checkpoint, node.ended, *shown], members.layout.lz4))
        return Reply(data=found)

    def release(self, members: Members, asked: Search) -> Reply:
        """Free nodes. One that is gone already is passed over."""
        for number in _numbers(asked):
            if (node := self._nodes.pop(number, None)) is not None:
                self._bytes -= node.size
        return Reply()

    def _add(
        self, number: int, state: Any, index: int, settings: Any, ended: bool, runner: Runner
    ) -> None:
        if type(state) is _Kept:
            size = size_of(state.moment) + len(state.shown) + len(state.legal or b"") + _OVERHEAD
        else:
            (size,) = _sizes(runner.env, [state])
        if number in self._nodes:
            raise InvalidRequest(f"The number {number} is another node's.")
        check_room(self._limits, len(self._nodes), self._bytes + size)
        self._nodes[number] = _Node(state, index, settings, ended, size)
        self._bytes += size

    def _find(self, number: int) -> _Node:
        if (node := self._nodes.get(number)) is None:
            raise InvalidRequest(_STALE)
        return node

    @contextlib.contextmanager
    def _naming(self, done: list[Any]) -> Iterator[None]:
        """Have an error say at which of the request's nodes it struck."""
        try:
            yield
        except ENVIRONMENT_ERRORS as error:
            failure = self._host.failure(error, "step")
            failure.details["node"] = len(done)
            raise failure from None


class _Visits(contextlib.ExitStack):
    """Takes each member that was lent to other nodes back to its own episode."""

    def __init__(self) -> None:
        super().__init__()
        self._entered: set[Stepper] = set()

    def enter(self, member: Stepper) -> None:
        if member not in self._entered:
            member.prepare()
            exports = member.runner.exports
            self.callback(
                member.in_context(exports.go_to), member.in_context(exports.moment)(False)
            )
            self._entered.add(member)


def _sizes(env: Any, states: list[Any]) -> list[int]:
    """Return what an environment's own nodes count for."""
    if callable(size := env.node_bytes):
        return [size(one) + _OVERHEAD for one in states]
    return [size + _OVERHEAD] * len(states)


def _numbers(asked: Search) -> list[int]:
    nodes = asked.nodes
    if type(nodes) is not np.ndarray or nodes.ndim != 1 or nodes.dtype != np.int64:
        raise InvalidRequest("nodes must be an array of int64 with one axis.")
    numbers: list[int] = nodes.tolist()
    return numbers


def _cells(members: Members, out: Any) -> list[Any]:
    cells = columns.flatten(members.space, out)
    return [one[()] if one.dtype == object else one for one in cells]


def _keep(member: Stepper, cells: list[Any], info: dict[Any, Any]) -> _Kept:
    spaces, legal = member.reader.spaces, None
    if (name := spaces.action_mask_field) is not None and isinstance(spaces.action, Discrete):
        mask = info.get(MASK)
        if (
            mask is None
            and isinstance(spaces.observation, Dict)
            and name in spaces.observation.spaces
        ):
            mask = columns.unflatten(spaces.observation, iter(cells))[name]
        legal = None if mask is None else np.packbits(np.asarray(mask, bool)).tobytes()
    shown = codec.encode(values.mark([cells, sendable(member.as_data(info))], []), compress=True)
    return _Kept(member.runner.exports.moment(False), shown, legal)


def _play(member: Stepper, node: _Kept, action: Any, out: Any) -> Outcome:
    """Take a step from a node, in the member's own environment."""
    checked, space = member.checked(action), member.reader.spaces.action
    if node.legal is not None and isinstance(space, Discrete):
        at = int(checked) - space.start
        if not node.legal[at >> 3] & (0x80 >> (at & 7)):
            raise InvalidRequest(f"The action {checked} is illegal there.")
    member.in_context(member.runner.exports.go_to)(node.moment)
    outcome = member.step_checking(action, out)
    if member.refusal_field and (why := (outcome[3] or {}).get(member.refusal_field)):
        raise InvalidRequest(f"The action was refused: {why}")
    return outcome
