"""A group: the members of a vector that share one session, and so one process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from openenv.core._util.addresses import is_loopback
from openenv.core._util.seeds import draw_seed
from openenv.core.client.flow import Flow
from openenv.core.env import columns
from openenv.core.env.action_batches import Actions
from openenv.core.env.arrays import equal
from openenv.core.env.description import ServedDescription
from openenv.core.env.games import GameSpaces
from openenv.core.env.plain_data import with_scalars
from openenv.core.env.reading import INVALID_REPLY, MASK
from openenv.core.protocol.messages import Request, error_from_wire
from openenv.core.protocol.rows import ENDED, FAILED, RUNNING
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, SessionLost, StepTimeout
from openenv.vector.batching import with_object_arrays
from openenv.vector.hosting import Host, Server
from openenv.vector.member import EXACT_SETTINGS, NEW, AutoresetMode, Fault, Layout, Options, Roster
from openenv.vector.plain import play_plainly
from openenv.vector.results import Chunk, Failure, Form, Transition

Outcomes: TypeAlias = list[Chunk | Failure]
Faults: TypeAlias = dict[int, Fault]

_CRASHES = (SessionLost, StepTimeout, EnvError)


class Group:
    """Resets and steps the members ``ids`` of a vector. It alone writes their phases.

    The server keeps nothing about episodes: each request brings back the phases that the last
    one left, and the server resets the members whose episode has ended.

    The arguments are those of its ``host``.
    """

    def __init__(
        self, roster: Roster, ids: range, server: Server, spares: Sequence[Server]
    ) -> None:
        self.ids, self.span = ids, slice(ids.start, ids.stop, ids.step)
        self.host = Host(roster, ids, server, spares)
        #: The form that the session has been told, and the client of that session.
        self.form: Form | None = None
        self._agreed: object = None
        self._roster, self._members = roster, roster.members
        self._same_step = roster.mode is AutoresetMode.SAME_STEP
        self._resets_apart = self._lz4 = False
        #: Where the members stack frames: all those of the latest step, member by member.
        self._frames: tuple[memoryview, ...] = ()

    # The usual step is a request, and the reading of its reply.

    def request(self, ids: Sequence[int], actions: Actions) -> Request:
        """Return the request that steps members, or resets those whose episode has ended."""
        roster = self._roster
        if ids is self.ids:
            orders: dict[str, Any] = {"actions": actions, "phases": bytes(roster.phases[self.span])}
            if self._frames and self.host.ready and roster.observer is None:
                orders["newest"] = True
        else:
            orders = {"actions": actions, "phases": bytes(map(roster.phases.__getitem__, ids))}
            orders["members"] = list(map(self.ids.index, ids))
        if roster.next_seeds:
            orders["seeds"] = [
                None if self._members[at].layout.goes_on else roster.next_seeds.get(at)
                for at in ids
            ]
        if roster.observer is not None:
            roster.observer.sending(ids, orders)
        return Request("group_step", 0, orders)

    def read(self, ids: Sequence[int], orders: dict[str, Any], data: Any, faults: Faults) -> Chunk:
        """Return the chunk in a reply, and add to ``faults`` what is left to do for any member."""
        roster, (phases, rows, shown, notes) = self._roster, data
        form: Any = self.form
        stacks = notes.pop("stacks", None) if notes else None
        if stacks is None and "newest" in orders:
            _, cut, shift, size = self._cutters
            newest = memoryview(columns.from_wire(shown[0], size)) if self._lz4 else shown[0]
            chunk = Chunk(ids, form, rows, [frames := shift(self._frames + cut(newest))])
            self._frames = () if notes and "errors" in notes else frames
        else:
            chunk = self.chunk_in(ids, data) if self._lz4 else Chunk(ids, form, rows, shown)
            self._frames = self._cutters[0](memoryview(chunk.columns[0])) if stacks else ()
        if ids is self.ids and not (notes and "errors" in notes):
            roster.phases[self.span] = phases
        else:
            for index, phase in zip(ids, phases, strict=True):
                if phase != FAILED:
                    roster.phases[index] = phase
        if notes:
            self._read_notes(chunk, orders, notes, faults)
        if self._resets_apart or "seeds" in orders or roster.observer is not None:
            self._after_step(chunk, orders, faults)
        return chunk

    @functools.cached_property
    def _cutters(self) -> tuple[Any, Any, Any, int]:
        """What cuts stacks into frames, cuts the newest, and shifts those in; and their bytes."""
        _, (depth, *_), _, size = self._roster.form.parts[0]
        count, size = len(self.ids), size // depth
        cuts = [slice(at * size, (at + 1) * size) for at in range(count * depth)]
        order = [at + 1 if (at + 1) % depth else len(cuts) + at // depth for at in range(len(cuts))]
        # Given one key, an itemgetter returns no tuple. So it cuts one frame too many.
        return itemgetter(*cuts), itemgetter(*cuts[: count + 1]), itemgetter(*order), count * size

    def _read_notes(
        self, chunk: Chunk, orders: dict[str, Any], notes: dict[str, Any], faults: Faults
    ) -> None:
        chunk.noted, chunk.kinds = True, dict(notes.get("kinds", ()))
        for at, cells, kinds, info in notes.get("finals", ()):
            info.pop(MASK, None)
            chunk.finals[at] = Transition(chunk.form.observation(cells, kinds), with_scalars(info))
        learning = "phases" in orders
        for at, info in notes.get("infos", ()):
            chunk.infos[at] = with_scalars(info)
            if learning and orders["phases"][at] == RUNNING and at not in chunk.finals:
                self._roster.learn(chunk.infos[at])
                learning = False
        if "batch" in notes:
            info, dtype = notes["batch"]
            chunk.batch = with_object_arrays(info, len(chunk.ids)), dtype
        for at, op, body in notes.get("errors", ()):
            index, last = chunk.ids[at], chunk.finals.get(at)
            if last is not None:
                self._roster.phases[index] = ENDED
                last = chunk.transition(at, observed=False).showing(last)
            faults[index] = self._fault(index, error_from_wire(body), op == "reset", last)

    def _after_step(self, chunk: Chunk, orders: dict[str, Any], faults: Faults) -> None:
        roster = self._roster
        if "resets" in orders:
            return
        if seeds := orders.get("seeds"):
            # A step's phases are RUNNING, which is 0, or ENDED. So these are the ones reset.
            for at in (*itertools.compress(range(len(seeds)), orders["phases"]), *chunk.finals):
                if seeds[at] is not None:
                    roster.next_seeds[chunk.ids[at]] = draw_seed(seeds[at])
        if roster.observer is not None:
            roster.observer.received(chunk.ids, chunk, faults)
        for at, index in enumerate(chunk.ids if self._resets_apart else ()):
            if roster.phases[index] == ENDED and index not in faults:
                faults[index] = Fault(None, True, chunk.transition(at))

    # Everything else

    def step(self, ids: Sequence[int], actions: Actions) -> Flow[Outcomes]:
        """Step members, or reset those whose episode has ended, whatever has become of them."""
        faults = Faults()
        for index in () if self.host.ready else ids:
            if (member := self._members[index]).lost or member.crashed:
                error = None if member.crashed else member.lost
                faults[index] = Fault(error, self._roster.phases[index] == ENDED)
        if faults:
            live = [at for at, index in enumerate(ids) if index not in faults]
            ids, actions = [ids[at] for at in live], [actions[at] for at in live]
            actions = [one.item() if isinstance(one, np.integer) else one for one in actions]
        if not ids:
            return (yield from self.mend(None, faults))
        chunk, more = yield from self._play(ids, self.request(ids, actions))
        return (yield from self.mend(chunk, faults | more))

    def resume(self, request: Request) -> Flow[Outcomes]:
        """Finish a step of everyone that the short path began."""
        return (yield from self.mend(*(yield from self._play(self.ids, request, begun=True))))

    def mend(self, chunk: Chunk | None, faults: Faults) -> Flow[Outcomes]:
        """Return a step's outcomes, after restarting or resetting the members in ``faults``."""
        if not faults:
            return [chunk] if chunk else []
        roster, outcomes = self._roster, _without(chunk, faults)
        done, owing, causes = dict[int, Transition](), dict[int, Transition | None](), {}
        for index, (error, resetting, last) in faults.items():
            if error is not None and not (roster.restart and isinstance(error, _CRASHES)):
                outcomes.append(self._failure(index, error))
                continue
            if error is not None:
                self._members[index].crashed, self.host.ready = True, None
                causes[index], roster.phases[index] = _cause(error), ENDED
            if not resetting:
                (seen,) = roster.latest([index]).transitions()
                last = Transition(seen.observation, causes[index], truncated=True, mask=seen.mask)
            (owing if resetting or self._same_step else done)[index] = last  # type: ignore[assignment]
        for outcome in (yield from self.reset(dict.fromkeys(owing), None, True, autoreset=True)):
            if isinstance(outcome, Failure):
                outcomes.append(outcome)
                continue
            for index, first in outcome.transitions():
                first.info.update(causes.get(index, ()))
                last = owing[index]
                done[index] = first if last is None else last.showing(first)._replace(final=last)
        return outcomes + ([Chunk.of(roster.form, dict(sorted(done.items())))] if done else [])

    def reset(
        self,
        seeds: Mapping[int, int | None],
        options: Sequence[Options] | None,
        carry_on: bool,
        autoreset: bool = False,
    ) -> Flow[Outcomes]:
        """Reset the members that ``seeds`` names, each with its item of ``options``.

        With ``carry_on``, a bare reset after an episode's end stays within the same game.
        """
        roster, members = self._roster, self._members
        # Those of which the trainer knows that they do not go on from where they were.
        known = {at for at in seeds if not autoreset and roster.phases[at] in (NEW, FAILED)}
        outcomes, causes, left = Outcomes(), dict[int, Any](), list(seeds)
        while left:
            new = [index for index in left if members[index].crashed]
            faults = (yield from self._replace(new)) if new else {}
            faults |= {at: Fault(members[at].lost, True) for at in left if members[at].lost}
            chunk, ids = None, [index for index in left if index not in faults]
            if ids:
                asked = {at: (seeds[at], options[at] if options else None) for at in ids}
                chunk, more = yield from self._reset(asked, carry_on)
                faults |= more
            for at, index in enumerate(ids if chunk else ()):
                if chunk and index in causes and index not in faults:
                    chunk.noted, chunk.infos[at] = True, chunk.infos.get(at, {}) | causes[index]
            outcomes += _without(chunk, faults)
            left = []
            for index, (error, _, _) in sorted(faults.items()):
                assert error is not None
                crash = isinstance(error, _CRASHES) and index not in new  # A new one must start.
                idle = not getattr(error, "details", {}).get("during_call")
                harmless = index in known or (idle and (seeds[index] is not None or roster.lone))
                if crash and (roster.restart or (members[index].lost and harmless)):
                    members[index].crashed, self.host.ready = True, None
                    causes[index] = _cause(error) if roster.restart else {}
                    left.append(index)
                else:
                    outcomes.append(self._failure(index, error))
        return outcomes

    def send(self, request: Request) -> Flow[Any]:
        """Send a request that changes no member, under the vector's layout. Return its data."""
        if self.host.ready is None or self.form is not self._roster.form:
            yield from self._agree()
        return (yield from self.host.send(request))

    def chunk_in(self, ids: Sequence[int], data: Any) -> Chunk:
        """Return the rows and the columns in a reply that has the form of a step's."""
        chunk = Chunk(ids, self.form, data[1], data[2])  # type: ignore[arg-type]
        for at, (*_, dtype, size) in enumerate(chunk.form.parts if self._lz4 else ()):
            if dtype is not None:
                chunk.columns[at] = columns.from_wire(chunk.columns[at], size * len(ids))
        return chunk

    def follow_settings(self, indices: Sequence[int]) -> Flow[Faults]:
        """Learn members' settings, which may change, though not the spaces of a trainer."""
        faults, self._agreed, layouts = Faults(), None, list[Layout]()
        asked = dict.fromkeys(indices, ("describe", EXACT_SETTINGS))
        for index, answer in (yield from self.host.call(asked)).items():
            member = self._members[index]
            if isinstance(answer, Exception):
                faults[index] = self._fault(index, answer, True)
                continue
            described = ServedDescription.model_validate(answer)
            spaces = (not self._roster.spaces_given and described.spaces) or member.layout.spaces
            if isinstance(spaces, GameSpaces) and described.agents is not None:
                theirs = GameSpaces.of(described.agents, spaces.masked)
                spaces = theirs.model_copy(update={"settings": spaces.settings})
            if not layouts or not equal(dict(layouts[-1].description), dict(described)):
                layouts.append(Layout(described, spaces))
            if difference := member.layout.difference(layouts[-1]):
                why = f"Those settings give {difference}. Make a new environment with them instead."
                member.crashed, faults[index] = True, self._fault(index, OpenEnvError(why), True)
            else:
                member.layout, member.given = layouts[-1], member.given | described.settings
        return faults

    def forget_layout(self) -> None:
        """Have the session told the layout again before its next reset or step."""
        self.host.ready = self._agreed = None

    def _reset(
        self, asked: Mapping[int, tuple[int | None, Options]], carry_on: bool
    ) -> Flow[tuple[Chunk | None, Faults]]:
        roster, ids, resets, changing = self._roster, list(asked), [], []
        for index, (seed, options) in asked.items():
            member, drawn = self._members[index], roster.next_seeds.get(index)
            described = member.layout.description
            goes_on = carry_on and seed is None and not options and not member.fresh
            goes_on = goes_on and roster.phases[index] == ENDED and member.layout.goes_on
            if seed is None and member.crashed and member.seeds is not None:
                # A seeded run stays seeded.
                first, used = member.seeds
                generator, member.seeds = np.random.default_rng([first, index]), (first, used + 1)
                seed = int([generator.integers(2**31) for _ in range(used + 1)][-1])
            elif seed is None and (drawn is not None or (roster.observer and described.needs_seed)):
                seed = draw_seed() if drawn is None else drawn
            resets.append(member.reset_options(seed, options, goes_on))
            if options and "options" not in resets[-1] and described.settings.keys() & options:
                changing.append(index)
        orders: dict[str, Any] = {"resets": resets}
        if len(ids) < len(self.ids):
            orders["members"] = list(map(self.ids.index, ids))
        if roster.observer is not None:
            roster.observer.sending(ids, orders)
        chunk, faults = yield from self._play(ids, Request("group_reset", 0, orders))
        for index, sent in zip(ids, resets, strict=True):
            if index not in faults:
                member, given = self._members[index], asked[index][0]
                member.fresh = member.crashed = False
                if given is not None and roster.restart:
                    member.seeds = given, 0
                if "seed" in sent:
                    chained = roster.next_seeds.pop(index, None) is not None and given is None
                    if chained or roster.observer:
                        roster.next_seeds[index] = draw_seed(sent["seed"])
        ran = [at for at in changing if at not in faults or _misfits(faults[at])]
        if ran and not self.host.server.batch:
            faults |= yield from self.follow_settings(ran)
        if roster.observer is not None:
            roster.observer.received(ids, chunk, faults)
        return chunk, faults

    def _play(
        self, ids: Sequence[int], request: Request, begun: bool = False
    ) -> Flow[tuple[Chunk | None, Faults]]:
        """Send a reset or a step, and read its reply."""
        roster, host, orders = self._roster, self.host, request.data
        try:
            if not begun and (host.ready is None or self.form is not roster.form):
                yield from self._agree()
            if host.server.plain:
                phase, result = yield from play_plainly(host.send, self._members[ids[0]], orders)
            else:
                data = yield from host.send(request)
        except OpenEnvError as error:
            phases = orders.get("phases") or itertools.repeat(ENDED)
            pairs = zip(ids, phases, strict=False)
            faults = {index: self._fault(index, error, phase == ENDED) for index, phase in pairs}
            if roster.observer is not None and "phases" in orders:
                roster.observer.received(ids, None, faults)
            return None, faults
        faults = Faults()
        if not host.server.plain:
            return self.read(ids, orders, data, faults), faults
        roster.phases[ids[0]], chunk = phase, Chunk.of(roster.form, {ids[0]: result})
        self._after_step(chunk, orders, faults)
        return chunk, faults

    def _agree(self) -> Flow[None]:
        """Tell the session the layout, unless it knows it."""
        roster, own = self._roster, self._members[self.span]
        self._frames = self._frames if self.host.ready else ()  # Another call may have moved them.
        flows, form = (yield from self.host.connect()), roster.form
        plain = self.host.server.plain
        # A crash in a reset that shared the step's reply would take that step's result too.
        self._resets_apart = self._same_step and (roster.restart or plain)
        if plain:
            return
        if self._agreed is not flows or self.form is not form:
            layouts = {id(one.layout): one.layout for one in (self._members[0], *own)}
            places = {key: place for place, key in enumerate(layouts)}
            self._agreed, session = None, flows.session
            self._lz4 = session is None or not is_loopback(session.address.host)
            layout = {
                "spaces": [one.spaces.model_dump() for one in layouts.values()],
                "members": [[places[id(one.layout)], one.autoreset_options()] for one in own],
                "cells": [
                    [key, kind, shape and list(shape)] for key, kind, shape in form.format.cells
                ],
                "same_step": self._same_step and not self._resets_apart,
                "kinds": roster.lone or self._same_step,
                "lone": roster.lone,
                "lz4": self._lz4,
            }
            yield from self.host.send(Request("group_layout", 0, layout))
            self._agreed, self.form = flows, form
        if not any(one.lost or one.crashed for one in own):
            self.host.ready = flows.connection

    def _replace(self, indices: Sequence[int]) -> Flow[Faults]:
        """Give members new environments, with their settings and the attributes that were set."""
        members = {index: self._members[index] for index in indices}
        yield from self.host.renew(indices)
        try:
            yield from self.host.connect()
            if self.host.server is not self.host.first_server:
                # Ask for the settings that were the first server's defaults.
                asked = {indices[0]: ("describe", EXACT_SETTINGS)}
                (answer,) = (yield from self.host.call(asked)).values()
                if isinstance(answer, Exception):
                    raise answer
                for member in members.values():
                    ours, theirs = member.layout.description.settings, answer.get("settings", {})
                    kept = {k: v for k, v in ours.items() if not equal(theirs.get(k), v)}
                    member.given = kept | member.given
        except OpenEnvError as error:
            return {index: self._fault(index, error, True) for index in indices}
        faults = Faults()
        for turn in range(max(len(one.assigned) for one in members.values())):
            calls = {
                index: (
                    "attribute",
                    {"verb": "set", "name": name, "args": [value, True], "settings": one.unsent},
                )
                for index, one in members.items()
                for name, value in list(one.assigned.items())[turn : turn + 1]
            }
            for index, answer in (yield from self.host.call(calls)).items():
                if isinstance(answer, Exception):
                    faults[index] = self._fault(index, answer, True)
        return faults

    def _fault(
        self, index: int, error: Exception, resetting: bool, last: Transition | None = None
    ) -> Fault:
        if not isinstance(error, InvalidRequest):  # After a refusal, nothing has changed.
            self._roster.phases[index] = FAILED
        return Fault(error, resetting, last)

    def _failure(self, index: int, error: Exception) -> Failure:
        """Return a member's failure. The loss of the session names, and stops, all that it took."""
        if error is self._members[index].lost and isinstance(error, OpenEnvError):
            if "members" not in error.details and not self._roster.lone:
                error.details["members"] = [at for at in self.ids if self._members[at].lost]
            for other in [index] if self._roster.restart else error.details.get("members", [index]):
                if self._members[other].lost:
                    self._roster.phases[other] = FAILED
        return Failure([index], error)


def _without(chunk: Chunk | None, faults: Faults) -> Outcomes:
    """Return the chunk of the other members, if there are any."""
    if chunk is None or not faults:
        return [chunk] if chunk else []
    fine = [at for at, index in enumerate(chunk.ids) if index not in faults]
    return [chunk.take(fine)] if fine else []


def _misfits(fault: Fault) -> bool:
    return getattr(fault.error, "code", None) == INVALID_REPLY


def _cause(error: Exception) -> dict[str, Any]:
    return {"crash": f"{type(error).__name__}: {error}"}
