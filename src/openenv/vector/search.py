"""Search on a vector: handles for nodes, each of which stays on the worker that made it."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from openenv.core.client.flow import Flow
from openenv.core.env.action_batches import ActionChecker, Actions
from openenv.core.env.arrays import NDArray, to_numpy
from openenv.core.env.plain_data import to_data, with_scalars
from openenv.core.env.reading import MASK
from openenv.core.protocol.messages import MIB, Request
from openenv.core.protocol.rows import ENDED, FAILED, MAX_GROUP_SIZE, RUNNING
from openenv.errors import InvalidRequest, OpenEnvError, SessionLost, Unsupported
from openenv.vector.group import Group
from openenv.vector.member import NEW, REFUSALS, Layout, ResetNeeded
from openenv.vector.overlapping import overlap
from openenv.vector.pool import Pool
from openenv.vector.results import Chunk, Results, Transition

#: These bound the size of one message.
_NODES_AT_ONCE, _BYTES_AT_ONCE, _EXPORTS_AT_ONCE, _RELEASES_AT_ONCE = 4096, 16 * MIB, 32, 2**17


class Search:
    """A handle is a number that is never given twice. Its remainder says which group has it."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._stride = pool, len(pool.groups)
        # Each vector counts from a place of its own, so that it knows no other's handles.
        self._next = (1 + secrets.randbelow(2**62 // self._stride)) * self._stride
        self._space = pool.roster.members[0].layout.spaces.action
        self._checker = ActionChecker(self._space)
        #: Handles that a failed or interrupted call may have made, and that nobody was given.
        self._orphans: list[NDArray] = []
        #: Those under which snapshots were taken. With one, a restore changes no setting.
        self._layouts: set[Layout] = set()

    def snapshot(self) -> NDArray:
        """Return a new handle for each member."""
        pool, roster = self._pool, self._pool.roster

        def take(group: Group, rows: NDArray) -> Flow[None]:
            shown = []
            for index, one in zip(group.ids, roster.latest(group.ids).transitions(), strict=True):
                info = one.info if one.mask is None else one.info | {MASK: one.mask}
                ended = roster.phases[index] != RUNNING
                shown.append([ended, roster.form.cells(one.observation), to_data(info, repr)])
            data = {"shown": shown, **self._numbers(made, rows)}
            return group.send(Request("group_snapshot", 0, data))

        with self._turn():
            if pool.owed:
                raise InvalidRequest("Some results have not been collected. Call recv first.")
            for index, member in enumerate(roster.members):
                phase = FAILED if member.crashed or member.lost else roster.phases[index]
                if phase in (NEW, FAILED):
                    pool.raise_any({index: ResetNeeded(f"{REFUSALS[phase]}. Call reset.")})
            self._layouts.update(one.layout for one in roster.members)
            shares = [np.array(group.ids) for group in pool.groups]
            with self._making(shares) as made:
                self._on_shares(shares, MAX_GROUP_SIZE, take)
            return made

    def expand(self, handles: NDArray, actions: Any) -> tuple[NDArray, Results]:
        """Return a new handle and the result for each of these handles and actions."""
        roster, fields, shares = self._pool.roster, self._checked(actions), self._shares(handles)
        at_once = max(1, min(_NODES_AT_ONCE, _BYTES_AT_ONCE // roster.form.size))

        def grow(group: Group, rows: NDArray) -> Flow[Chunk]:
            ids, numbers = rows.tolist(), self._numbers(made, rows)
            own = [fields[at] for at in ids] if isinstance(fields, list) else fields[rows]
            data = yield from _about(group, "group_expand", handles, rows, actions=own, **numbers)
            chunk = group.chunk_in(ids, data)
            for at, info in (data[3] or {}).get("infos", ()):
                chunk.noted, chunk.infos[at] = True, with_scalars(info)
            return chunk

        with self._turn(), self._making(shares) as made:
            chunks = self._on_shares(shares, at_once, grow)
            results = Results.of(roster.form, chunks)
            if infos := next((one.infos for one in chunks if one.infos), None):
                roster.learn(next(iter(infos.values())))
            return made, results

    def restore(self, handles: NDArray) -> Results:
        """Put each member at its handle's node, by way of a checkpoint, and return what it sees."""
        pool, roster, nodes = self._pool, self._pool.roster, dict[int, Any]()
        if len(handles) != (count := len(roster.members)):
            raise InvalidRequest(f"{count} members need {count} handles, not {len(handles)}.")
        if roster.observer is not None:
            roster.observer.check("envs.restore")

        def export(group: Group, rows: NDArray) -> Flow[None]:
            data = yield from _about(group, "group_export", handles, rows)
            nodes.update(zip(rows.tolist(), data, strict=True))

        def load(group: Group, ids: Sequence[int]) -> Flow[dict[int, Any]]:
            members = roster.members
            if gone := [at for at in ids if members[at].lost or members[at].crashed]:
                yield from group.host.renew(gone)
            calls = {at: ("restore", bytes(nodes[at][0])) for at in ids}
            answers = yield from group.host.call(calls)
            done = [at for at in ids if not isinstance(answers[at], Exception)]
            for index in done:
                members[index].fresh = members[index].crashed = False
            if done and (gone or len(self._layouts | {one.layout for one in members}) > 1):
                faults = yield from group.follow_settings(done)
                answers |= {index: fault.error for index, fault in faults.items()}
            return answers

        with self._turn():
            self._on_shares(self._shares(handles), _EXPORTS_AT_ONCE, export)
            pool.drop_results(pool.everyone)
            pool.raise_any(pool.each(pool.everyone, load))
            seen = {}
            for index, (_, _, cells, info) in sorted(nodes.items()):
                mask = info.pop(MASK, None)
                observation = roster.form.observation(cells)
                seen[index] = Transition(observation, with_scalars(info), mask=mask)
            chunk = Chunk.of(roster.form, seen)
            roster.seen[:] = [chunk] * count
            roster.phases[:] = bytes([ENDED if nodes[at][1] else RUNNING for at in range(count)])
            return Results.of(roster.form, [chunk])

    def release(self, handles: NDArray) -> None:
        """Free these handles' nodes. One that is gone already is passed over."""
        with self._turn():
            self._release(handles)

    def _release(self, handles: NDArray) -> None:
        def free(group: Group, rows: NDArray) -> Flow[None]:
            if group.host.flows is not None and group.host.flows.session is not None:
                with contextlib.suppress(SessionLost):  # The members' next call reports it.
                    yield from group.send(Request("group_release", 0, {"nodes": handles[rows]}))

        self._on_shares(self._shares(handles), _RELEASES_AT_ONCE, free)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self._pool.is_batch or any(one.host.server.plain for one in self._pool.groups):
            raise Unsupported(
                "A vector cannot search a gym-vector: target, or a server of another project."
            )
        with self._pool.idle():
            if self._orphans:
                self._release(np.concatenate(self._orphans))
                self._orphans = []
            yield

    @contextlib.contextmanager
    def _making(self, shares: Sequence[NDArray]) -> Iterator[NDArray]:
        """Yield new handles for each group's rows. If the block fails, they will be released."""
        handles = np.empty(sum(map(len, shares)), np.int64)
        for place, rows in enumerate(shares):
            first = self._next + place
            handles[rows] = np.arange(first, first + len(rows) * self._stride, self._stride)
        self._next += max(map(len, shares)) * self._stride
        self._orphans.append(handles)
        yield handles
        self._orphans.pop()

    def _shares(self, handles: NDArray) -> list[NDArray]:
        """Return for each group the places of its handles."""
        owners = handles % self._stride
        return [np.flatnonzero(owners == place) for place in range(self._stride)]

    def _numbers(self, made: NDArray, rows: NDArray) -> dict[str, int]:
        """Return what tells a worker the new handles of these rows."""
        return {"first": int(made[rows[0]]), "stride": self._stride}

    def _on_shares(
        self, shares: Sequence[NDArray], at_once: int, work: Callable[[Group, NDArray], Flow[Any]]
    ) -> list[Any]:
        """Have each group work through its rows. Return the results, or raise the first error."""

        def in_parts(group: Group, rows: NDArray) -> Flow[None]:
            for start in range(0, len(rows), at_once):
                results.append((yield from work(group, rows[start : start + at_once])))

        results: list[Any] = []
        outcomes = overlap(dict(enumerate(map(in_parts, self._pool.groups, shares))))
        if failures := list(filter(None, outcomes.values())):
            raise min(failures, key=lambda error: getattr(error, "details", {}).get("node", -1))
        return results

    def _checked(self, actions: Any) -> Actions:
        if (checked := self._checker.checked(actions, len(actions))) is not None:
            return checked
        fields = list[Any]()
        try:
            fields.extend(map(self._space.to_field, actions))
        except ValueError as error:
            why = f"Node {len(fields)}: Invalid action: {error}"
            raise InvalidRequest(why, details={"node": len(fields)}) from None
        return fields


def as_handles(given: Any) -> NDArray:
    """Return any sequence of handles, or a single one, as a new array."""
    handles = np.atleast_1d(to_numpy(list(given) if isinstance(given, set | Iterator) else given))
    if handles.ndim > 1 or (handles.size and handles.dtype not in (np.int64, np.uint64)):
        raise InvalidRequest(
            "Handles are the 64-bit integers that snapshot and expand return, along one axis. "
            f"These are {handles.dtype}, in the shape {handles.shape}."
        )
    return handles.astype(np.int64)


def _about(group: Group, op: str, handles: NDArray, rows: NDArray, **data: Any) -> Flow[Any]:
    """Ask about these rows' nodes. An error names its node by its place in the caller's array."""
    try:
        return (yield from group.send(Request(op, 0, {"nodes": handles[rows], **data})))
    except OpenEnvError as error:
        lost = isinstance(error, SessionLost)
        if (at := 0 if lost else error.details.get("node")) is None or at >= len(rows):
            raise
        details = error.details | {"node": int(rows[at]), "handle": int(handles[rows[at]])}
        why = f"It was lost with its worker. {error}" if lost else error
        raise type(error)(f"Node {rows[at]}: {why}", code=error.code, details=details) from None
