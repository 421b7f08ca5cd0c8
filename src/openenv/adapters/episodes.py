"""Plays one group's episodes: as arrays where it can, and member by member where it cannot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from openenv.adapters.batching import objects
from openenv.adapters.group import Group
from openenv.adapters.member import Layout, Member, Phase, Transition
from openenv.adapters.results import Chunk, Failure, observation_at
from openenv.adapters.saving import SavedMember
from openenv.bridges.gym_import import gymnasium
from openenv.core.client.flow import Flow
from openenv.core.env import columns
from openenv.core.env.action_batches import Actions
from openenv.core.env.columns import Column
from openenv.core.env.plain_data import with_scalars
from openenv.core.env.spaces import Space
from openenv.core.protocol import rows
from openenv.core.protocol.messages import Request, error_from_wire
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, SessionLost, StepTimeout

AutoresetMode = gymnasium.vector.AutoresetMode
Outcomes: TypeAlias = list[Chunk | Failure]
Options: TypeAlias = Mapping[str, Any] | None

_CRASHES = (SessionLost, StepTimeout, EnvError)


class Episodes:
    """Resets and steps the members ``ids`` of a vector, which are those of ``group``.

    The server keeps nothing about episodes. A member's pending autoreset is its byte of
    ``phases``, and what a restart needs is in ``crashed`` and ``seeds``.

    Args:
        group: Carries the requests.
        ids: The members' numbers in the vector.
        members: All of the vector's members.
        phases: The phase of each of those.
        mode: When a member is reset after its episode's end.
        restart: A member that crashes reports a truncation, and is replaced.
    """

    def __init__(
        self,
        group: Group,
        ids: range,
        members: Sequence[Member],
        phases: bytearray,
        mode: AutoresetMode,
        restart: bool,
    ) -> None:
        self.group, self.ids = group, ids
        self.span = slice(ids.start, ids.stop, ids.step)
        self._members, self._phases = members, phases
        self._same_step, self._restart = mode is AutoresetMode.SAME_STEP, restart
        self._space: Space = members[0].layout.spaces.observation
        self._leaves = columns.leaves(self._space)
        self._all_arrays = all(map(columns.array_type, self._leaves))
        #: The observations that the trainer last saw.
        self.latest: list[Column] = [columns.new_column(one, len(ids)) for one in self._leaves]
        #: The members whose next reset builds a new environment.
        self.crashed: set[int] = set()
        #: With ``restart``, each member's last seed, and how many seeds have been derived from it.
        self.seeds: dict[int, tuple[int, int]] = {}
        #: The client of the session that has been told the present layout.
        self._agreed: object = None

    def remember(self, chunk: Chunk) -> None:
        """Note that the trainer has been given a chunk's observations."""
        if chunk.ids is self.ids:
            self.latest = chunk.columns
            return
        places = [self.ids.index(index) for index in chunk.ids]
        for kept, column in zip(self.latest, chunk.columns, strict=True):
            for place, cell in zip(places, column, strict=True):
                kept[place] = cell

    def save(self, index: int, seen: bool) -> Flow[SavedMember]:
        """Return one member's state, with its latest observation if one has been ``seen``."""
        saved = yield from self._members[index].save(crashed=index in self.crashed)
        saved.seeds, at = self.seeds.get(index), self.ids.index(index)
        if seen:
            saved.latest = [
                leaf.to_field(column[at]) if isinstance(column, list) else column[at, ...]
                for leaf, column in zip(self._leaves, self.latest, strict=True)
            ]
        return saved

    def load(self, index: int, saved: SavedMember) -> Flow[None]:
        """Undo ``save``, in any group."""
        self._agreed, at = None, self.ids.index(index)
        yield from self._members[index].load(saved)
        (self.crashed.add if saved.crashed else self.crashed.discard)(index)
        self.seeds.pop(index, None)
        if saved.seeds is not None:
            self.seeds[index] = saved.seeds
        if saved.latest is not None:
            for leaf, column, cell in zip(self._leaves, self.latest, saved.latest, strict=True):
                column[at] = leaf.from_field(cell) if isinstance(column, list) else cell

    def reset(
        self, seeds: Mapping[int, int | None], options: Sequence[Options], carry_on: bool
    ) -> Flow[Outcomes]:
        """Reset the members that ``seeds`` names, each with its item of ``options``."""
        if any(options[index] for index in seeds):  # They may change a member's settings.
            self._agreed = None
        flows = {at: self._reset(at, seed, options[at], carry_on) for at, seed in seeds.items()}
        return self._each(flows)

    def step(self, ids: Sequence[int], actions: Actions) -> Flow[Outcomes]:
        """Step members, or reset those whose episode has ended."""
        group, phases, whole = self.group, self._phases, ids is self.ids
        if group.lost or group.wrappers or self.crashed or not group.server.max_size:
            return (yield from self._step_each(ids, actions))
        data: dict[str, Any] = {"actions": actions}
        before = phases[self.span] if whole else bytearray([phases[index] for index in ids])
        if rows.ENDED in before:
            data["resets"] = bytes(before)
        if not whole:
            data["members"] = [self.ids.index(index) for index in ids]
        try:
            if self._agreed is not group.flows:
                yield from self._agree()
            reply = yield from group.send(Request("group_step", 0, data))
        except OpenEnvError as error:
            if group.lost and self._restart:
                return (yield from self._step_each(ids, actions))
            return self._fail(ids, error)
        chunk = self._read(ids, reply)
        if "errors" in reply or (
            self._same_step and self._restart and rows.ENDED in reply["phases"]
        ):
            return (yield from self._follow_up(chunk, reply.get("errors", ()), before))
        return [chunk]

    def _agree(self) -> Flow[None]:
        own = [self._members[index] for index in self.ids]
        layouts: dict[int, Layout] = {}
        for member in (self._members[0], *own):
            layouts.setdefault(id(member.layout), member.layout)
        places = {key: place for place, key in enumerate(layouts)}
        layout = {
            # A crash in a reset that shared the step's reply would take that step's result too.
            "same_step": self._same_step and not self._restart,
            "spaces": [one.spaces.model_dump() for one in layouts.values()],
            "members": [[places[id(one.layout)], one.autoreset_options()] for one in own],
        }
        yield from self.group.send(Request("group_layout", 0, layout))
        self._agreed = self.group.flows

    def _read(self, ids: Sequence[int], reply: dict[str, Any]) -> Chunk:
        if ids is self.ids:
            self._phases[self.span] = reply["phases"]
        else:
            for index, phase in zip(ids, reply["phases"], strict=True):
                self._phases[index] = phase
        chunk = Chunk(ids, reply["columns"], reply["format"], reply["rows"], {}, {})
        if not self._all_arrays:
            chunk.columns = [
                [None if one is None else leaf.from_field(one) for one in column]
                if isinstance(column, list)
                else column
                for leaf, column in zip(self._leaves, chunk.columns, strict=True)
            ]
        if len(reply) > 4:
            self._read_notes(chunk, reply)
        return chunk

    def _read_notes(self, chunk: Chunk, reply: dict[str, Any]) -> None:
        for at, info in reply.get("infos", ()):
            chunk.infos[at] = with_scalars(info)
        for at, (cells, info) in reply.get("finals", ()):
            parts = (
                columns.from_cell(leaf, cell) if columns.array_type(leaf) else leaf.from_field(cell)
                for leaf, cell in zip(self._leaves, cells, strict=True)
            )
            chunk.finals[at] = Transition(columns.unflatten(self._space, parts), with_scalars(info))
        for at, mask in reply.get("masks", ()):
            member = self._members[chunk.ids[at]]
            member.fields = {member.layout.spaces.action_mask_field or "": mask}
        if "batch_info" in reply:
            chunk.batch_info = _with_object_arrays(reply["batch_info"], len(chunk.ids))

    def _fail(self, ids: Sequence[int], error: OpenEnvError) -> Outcomes:
        if self.group.lost:
            self._distrust_all()
        elif not isinstance(error, InvalidRequest):
            for index in ids:
                self._phases[index] = rows.FAILED
        return [Failure(ids, self._naming_group(error))]

    def _distrust_all(self) -> None:
        self._phases[self.span] = bytes([rows.FAILED]) * len(self.ids)

    def _naming_group(self, error: Exception) -> Exception:
        if isinstance(error, OpenEnvError) and error in self.group.lost.values():
            error.details["members"] = list(self.ids)
        return error

    def _follow_up(self, chunk: Chunk, errors: Sequence[Any], before: Any) -> Flow[Outcomes]:
        """Finish, member by member, the steps that failed on the server or that owe a reset."""
        flows = {}
        if self._same_step:
            for at, index in enumerate(chunk.ids):
                if self._phases[index] == rows.ENDED:
                    flows[index] = self._reset_after(index, chunk.transition(self._space, at))
        for at, op, body in errors:
            index, error = chunk.ids[at], error_from_wire(body)
            if isinstance(error, InvalidRequest):  # Refused, so nothing changed.
                self._phases[index] = rows.ENDED if at in chunk.finals else before[at]
            if op == "step":
                flows[index] = self._step(index, None, error)
            elif at in chunk.finals:
                last = chunk.finals[at]
                ended = chunk.transition(self._space, at)
                ended = ended._replace(observation=last.observation, info=last.info)
                flows[index] = self._reset_after(index, ended, error)
            else:
                flows[index] = self._reset(index, None, None, True, autoreset=True, failure=error)
        fine = [at for at, index in enumerate(chunk.ids) if index not in flows]
        return [*([chunk.take(fine)] if fine else []), *(yield from self._each(flows))]

    def _step_each(self, ids: Sequence[int], actions: Actions) -> Flow[Outcomes]:
        if isinstance(actions, np.ndarray) and actions.ndim == 1:
            actions = actions.tolist()
        return self._each(
            {
                index: self._reset(index, None, None, True, autoreset=True)
                if self._phases[index] == rows.ENDED
                else self._step(index, action)
                for index, action in zip(ids, actions, strict=True)
            }
        )

    def _each(self, flows: Mapping[int, Flow[Transition]]) -> Flow[Outcomes]:
        results = yield from self.group.gather(flows)
        outcomes: Outcomes = [
            Failure([index], self._naming_group(one))
            for index, one in results.items()
            if isinstance(one, Exception)
        ]
        if outcomes and len(self.group.lost) == len(self.ids) and not self._restart:
            self._distrust_all()
        if fine := {at: one for at, one in results.items() if not isinstance(one, Exception)}:
            outcomes.append(Chunk.of(self._space, fine))
        return outcomes

    def _step(
        self, index: int, action: Any, failure: OpenEnvError | None = None
    ) -> Flow[Transition]:
        """Step one member, or with a ``failure`` carry on as if its step had raised that."""
        member = self._members[index]
        field = member.layout.spaces.action_field
        try:
            if failure is not None:
                raise failure
            result = yield from member.step(action if field is None else {field: action})
        except _CRASHES as error:
            if not self._restart:
                raise
            row = [columns.take(column, [self.ids.index(index)]) for column in self.latest]
            seen = observation_at(self._space, self._leaves, row, 0)
            result = Transition(seen, _cause(error), truncated=True)
            self.crashed.add(index)
            member.phase = Phase.ENDED
        if member.phase is Phase.ENDED and self._same_step:
            return (yield from self._reset_after(index, result))
        return result

    def _reset_after(
        self, index: int, last: Transition, failure: OpenEnvError | None = None
    ) -> Flow[Transition]:
        cause = last.info if index in self.crashed else {}
        first = yield from self._reset(index, None, None, True, autoreset=True, failure=failure)
        return last._replace(observation=first.observation, info=first.info | cause, final=last)

    def _reset(
        self,
        index: int,
        seed: int | None,
        options: Options,
        carry_on: bool,
        *,
        autoreset: bool = False,
        failure: OpenEnvError | None = None,
    ) -> Flow[Transition]:
        member = self._members[index]
        # Whether the trainer already knows that this member does not go on from where it was.
        known = not autoreset and member.phase in (Phase.NEW, Phase.UNKNOWN)
        cause: dict[str, Any] = {}
        while True:
            replacing, chosen = index in self.crashed, seed
            try:
                if replacing:
                    yield from self._replace(member)
                    chosen = self._derived_seed(index) if seed is None else seed
                elif failure is not None:
                    raise failure
                first = yield from member.reset(chosen, options, carry_on=carry_on)
                break
            except _CRASHES as error:
                gone = self.ids.index(index) in self.group.lost
                harmless = known or (seed is not None and not error.details.get("during_call"))
                # One that cannot even start is an error.
                if replacing or not (self._restart or (gone and harmless)):
                    raise
                self.crashed.add(index)
                cause = _cause(error) if self._restart else {}
        self.crashed.discard(index)
        if seed is not None and self._restart:
            self.seeds[index] = seed, 0
        first.info.update(cause)
        return first

    def _replace(self, member: Member) -> Flow[None]:
        member.phase = Phase.UNKNOWN
        yield from member.start_afresh()
        yield from self.group.connect()
        if self.group.server is not self.group.first_server:
            yield from member.keep_settings()

    def _derived_seed(self, index: int) -> int | None:
        """Return the next seed for a replacement, so that a seeded run stays seeded."""
        if index not in self.seeds:
            return None
        seed, used = self.seeds[index]
        self.seeds[index] = seed, used + 1
        generator = np.random.default_rng([seed, index])
        return int([generator.integers(2**31) for _ in range(used + 1)][-1])


def _cause(error: OpenEnvError) -> dict[str, Any]:
    return {"crash": f"{type(error).__name__}: {error}"}


def _with_object_arrays(info: dict[Any, Any], count: int) -> dict[Any, Any]:
    """An array of objects, such as ``final_obs``, travels as a list."""
    for key, value in info.items():
        if isinstance(value, dict):
            _with_object_arrays(value, count)
        elif isinstance(value, list) and len(value) == count:
            info[key] = objects(with_scalars(value))
        else:
            info[key] = with_scalars(value)
    return info


class BatchEpisodes(Episodes):
    """The same for a simulator that is a batch, whose members are reset and stepped together."""

    def reset(
        self, seeds: Mapping[int, int | None], options: Sequence[Options], carry_on: bool
    ) -> Flow[Outcomes]:
        ids, member = self.ids, self._members[self.ids[0]]
        given = [seeds.get(index) for index in ids]
        first = given[0]
        # A simulator may take only one seed, from which it derives its members'.
        counted = [None if first is None else first + index - ids[0] for index in ids]
        own = dict(options[next(iter(seeds))] or {})
        if len(seeds) < len(ids):
            own["reset_mask"] = np.array([index in seeds for index in ids])
        data = {
            "size": len(ids),
            "seed": first if given == counted else given,
            "options": own or None,
        }
        try:
            if self.group.lost:
                yield from member.start_afresh()
            if self.group.flows is None or self._agreed is not self.group.flows:
                yield from member.flows.play("reset", member.first_options())
                self._agreed = self.group.flows
            reply = yield from self.group.send(Request("group_reset", 0, data))
        except OpenEnvError as error:
            return self._fail(list(seeds), error)
        before = self._phases[self.span]
        chunk = self._read(ids, reply)
        if len(seeds) == len(ids):
            return [chunk]
        for index, phase in zip(ids, before, strict=True):
            if index not in seeds:
                self._phases[index] = phase
        return [chunk.take([ids.index(index) for index in seeds])]
