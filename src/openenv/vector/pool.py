"""Overlaps the calls of a vector's groups on one thread, and keeps track of their results."""

from __future__ import annotations

import collections
import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import getpid
from typing import Any, TypeAlias, TypeVar

from openenv.core.client.connection import CLOSE_GRACE_SECONDS
from openenv.core.client.fifo_lock import Ticket
from openenv.core.client.flow import Batch, Flow, after, passed, remaining
from openenv.core.client.pending import finish
from openenv.core.client.short_path import abandon, exchange
from openenv.core.client_flows import ClientFlows
from openenv.core.env.action_batches import ActionChecker, Actions
from openenv.core.protocol.messages import Request
from openenv.core.protocol.rows import ENDED, FAILED, RUNNING
from openenv.errors import InvalidRequest, OpenEnvError, SessionLost, StepTimeout, Unsupported
from openenv.vector.group import Faults, Group, Outcomes
from openenv.vector.hosting import Server, close_all
from openenv.vector.member import REFUSALS, AutoresetMode, Options, ResetNeeded, Roster, fill
from openenv.vector.overlapping import raise_any, run_all
from openenv.vector.results import Chunk, Failure, Form, Results, order_of

T = TypeVar("T")
#: Turns results into what the trainer gets. Ctrl-C in it drops them.
Presenter: TypeAlias = Callable[[Results], T]
#: The members that a group's flow is about, and that flow.
_Call: TypeAlias = tuple[Sequence[int], Flow[Outcomes]]


class Pool:
    """A member is *owed* from the start of a call until its result is handed to the trainer.

    An owed member cannot be stepped, and one whose result is dropped has to be reset. So no
    transition goes missing unnoticed, whatever fails and wherever Ctrl-C strikes. Threads take
    turns.

    Args:
        roster: The vector's members.
        groups: Their groups, by their first members.
        servers: The groups' servers.
    """

    def __init__(self, roster: Roster, groups: list[Group], servers: Sequence[Server]) -> None:
        self.roster, self.groups, self._servers = roster, groups, servers
        self.everyone = range(count := len(roster.members))
        self.is_batch = servers[0].batch is not None
        self._group_of = [0] * count
        for place, group in enumerate(groups):
            self._group_of[group.span] = [place] * len(group.ids)
        self._order = order_of([group.ids for group in groups])
        # Equal spaces of Gymnasium's may stand for different fields.
        acted = list({id(one.layout): one.layout.spaces.action for one in roster.members}.values())
        self._checker = ActionChecker(acted[0]) if acted.count(acted[0]) == len(acted) else None
        #: The phases in which a member may be given an action.
        resets_now = roster.mode is AutoresetMode.NEXT_STEP
        self._may_step = bytes([RUNNING, ENDED] if resets_now else [RUNNING])
        self._batch = Batch[int]()
        self._owed = bytearray(count)
        #: For each group, the call that is under way and those that wait for it.
        self._calls = [collections.deque[_Call]() for _ in groups]
        self._arrived: Outcomes = []
        #: The form under which every group is known to be ready, and their connections.
        self._steady: Form | None = None
        self._connections: list[Any] = []
        self._lock = threading.RLock()
        #: The process that the sessions belong to, or 0 once they are closed.
        self._pid = getpid()

    @property
    def owed(self) -> int:
        """The number of members that are owed."""
        return self._owed.count(1)

    def step(self, actions: Any, present: Presenter[T], checked: bool = False) -> T:
        """Step everyone, and return what ``present`` makes of the results.

        ``actions`` is a list, or an array whose first axis runs over the members.
        """
        if self._pid != getpid():
            self._check_process()
        roster, everyone = self.roster, self.everyone
        handed: Sequence[int] = ()
        try:
            with self._lock:
                fields, bare = (actions, True) if checked else self._check(everyone, actions)
                handed, form, groups = everyone, roster.form, self.groups
                if self._steady is not form and not self._is_steady():
                    self._start_steps(everyone, fields)
                    return self._collect(everyone, present)
                requests, ticket = [], Ticket()
                for group in groups:
                    requests.append(group.request(group.ids, fields[group.span]))
                chunks: list[Chunk] = []
                faults: Faults = {}
                try:
                    replies = exchange(self._connections, requests, ticket, bare)
                    for group, request, reply in zip(groups, requests, replies):  # noqa: B905
                        chunks.append(group.read(group.ids, request.data, reply.data, faults))
                    if unusual := faults or len(chunks) < len(groups):
                        self._carry_on(requests, chunks, faults)
                except BaseException:
                    self.drop_results(handed)
                    abandon(self._connections, requests, ticket)
                    raise
                if unusual:
                    return self._collect(everyone, present)
                roster.unfiled = chunks
                return present(Results(form, chunks, len(everyone), self._order))
        except OpenEnvError:
            raise
        except BaseException:
            self.drop_results(handed)
            raise

    def autoreset_lone(self, present: Presenter[T]) -> T | None:
        """Start the next episode of ``make`` as a step would, or return None if that cannot be."""
        with self._lock:
            if self.roster.phases[0] != ENDED or self._pid != getpid() or not self._is_steady():
                return None
            try:
                return self.step([None], present, checked=True)
            except (SessionLost, StepTimeout) as error:
                if error.details.get("during_call") or self.roster.members[0].lost is None:
                    raise
                return None  # It had ended earlier, so an ordinary reset starts afresh.

    def send(self, indices: Sequence[int], actions: Any) -> None:
        """Send one action to each of these members. If any is refused here, none is sent."""
        with self._turn():
            self._start_steps(indices, self._check(indices, actions)[0])

    def start_resets(
        self, seeds: Mapping[int, int | None], options: Sequence[Options], carry_on: bool = False
    ) -> None:
        """Reset the members that ``seeds`` names, dropping any result that they owe."""
        with self._turn(resetting=True):
            shares = self._by_group(list(seeds), self.roster.mode is not AutoresetMode.DISABLED)
            if dropped := [index for index in seeds if self._owed[index]]:
                self._wait_for(dropped)
                for index in dropped:
                    self.roster.phases[index] = FAILED
                self._take_arrived(set(dropped))
            for place, (ids, _) in shares.items():
                own = {index: seeds[index] for index in ids}
                self._start(place, ids, self.groups[place].reset(own, options, carry_on))

    def collect(self, indices: Sequence[int], present: Presenter[T]) -> T:
        """Wait for these members' results, and return what ``present`` makes of them."""
        with self._turn() as handed:
            if 0 in map(self._owed.__getitem__, indices):
                raise InvalidRequest("Nothing was sent that could be waited for.")
            handed += indices
            return self._collect(indices, present)

    def collect_first(self, count: int, timeout: float | None, present: Presenter[T]) -> T:
        """The same for the first ``count`` results to arrive, put in the members' order."""
        with self._turn() as handed:
            deadline = after(timeout)
            while len(self._batch) and sum([len(one.ids) for one in self._arrived]) < count:
                self._receive(1, remaining(deadline))
                if passed(deadline):
                    self._receive(None, 0)
                    break
            first = [index for one in self._arrived for index in one.ids]
            handed += first[:count]
            return self._hand_over(set(handed) if len(first) > count else None, present)

    def each(
        self, indices: Sequence[int], work: Callable[[Group, Sequence[int]], Flow[dict[int, Any]]]
    ) -> dict[int, Any]:
        """Once every step has finished, run ``work`` for each group's share of these members."""
        if self.is_batch:
            raise Unsupported("The members of a gym-vector: target can only be reset and stepped.")
        with self.idle():
            shares = self._by_group(list(set(indices)), False).items()
            found = run_all({at: work(self.groups[at], ids) for at, (ids, _) in shares})
            return {index: one for answers in found.values() for index, one in answers.items()}

    def ask(self, calls: Mapping[int, tuple[str, Any]]) -> list[Any]:
        """Run an operation for each of these members, and return their data.

        Raises:
            OpenEnvError: The first member's error, which names those that failed.
        """
        answers = self.each(
            list(calls), lambda group, ids: group.host.call({at: calls[at] for at in ids})
        )
        self.raise_any(answers)
        return [answers[index] for index in calls]

    def raise_any(self, answers: Mapping[int, Any]) -> None:
        """Raise the first error among members' answers, if there is one."""
        raise_any(answers, self.roster.lone)

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """Keep other threads out, once every step has finished."""
        with self._turn():
            self._wait_for(self.everyone)
            yield

    def drop_results(self, handed: Sequence[int] = ()) -> None:
        """Drop every result that is owed. Those members, and the ``handed``, then need a reset."""
        with self._lock:
            for index in (*handed, *(at for at, owed in enumerate(self._owed) if owed)):
                self.roster.phases[index] = FAILED
            for calls in self._calls:
                while calls:
                    calls.pop()[1].close()  # The client discards the reply when it comes.
            self._batch.cancel()
            self._arrived = []
            self._owed[:] = bytes(len(self._owed))

    def fork(self) -> Pool:
        """Return a pool of one whose own session goes on from exactly this one's state.

        Raises:
            Unsupported: The server cannot copy the session.
        """
        with self.idle():
            (member,), host = self.roster.members, self.groups[0].host
            if member.lost or host.flows is None:
                raise member.lost or ResetNeeded(f"{REFUSALS[FAILED]}. Call reset.")
            flows = ClientFlows(finish(host.flows.client.fork()))
            roster, server = self.roster.copy(), copy.copy(host.server)
            server.flows = ClientFlows(server.flows.sibling())
            group = Group(roster, self.everyone, server, ())
            group.host.flows = flows
            return Pool(roster, [group], [server])

    def close(self) -> None:
        """End every session, and stop the servers that were started for them."""
        if pid := self._pid:
            self._pid = 0
            if pid == getpid() and self._lock.acquire(timeout=CLOSE_GRACE_SECONDS):
                self._lock.release()
                self.drop_results()
            close_all([group.host for group in self.groups], self._servers)

    @contextlib.contextmanager
    def _turn(self, resetting: bool = False) -> Iterator[list[int]]:
        """Take this thread's turn. Ctrl-C drops what is owed, and the results of those listed."""
        if self._pid != getpid():
            self._check_process(resetting)
        handed: list[int] = []
        try:
            with self._lock:
                self._steady = None
                yield handed
        except OpenEnvError:
            raise
        except BaseException:
            self.drop_results(handed)
            raise

    def _is_steady(self) -> bool:
        """Whether a step needs nothing but its requests. That holds until other code has run."""
        form = self.roster.form
        if self._steady is not form and all(
            group.host.ready and group.form is form for group in self.groups
        ):
            self._steady, self._connections = form, [one.host.ready for one in self.groups]
        return self._steady is form

    def _check_process(self, resetting: bool = False) -> None:
        """After ``os.fork``, leave the sessions to the parent, whose replies we would steal."""
        if not self._pid:
            raise InvalidRequest("This environment has been closed.")
        self._pid, self._lock, self._steady = getpid(), threading.RLock(), None
        self.drop_results(self.everyone)
        why = "These sessions belong to the process that this one was forked from. Call reset."
        for group in self.groups:
            group.host.lose(SessionLost(why))
            group.host.ready = group.host.flows = None
        if not resetting:
            raise SessionLost(why)

    def _check(self, indices: Sequence[int], actions: Any) -> tuple[Actions, bool]:
        """Return a copy of the actions as their fields hold them, and whether all are numbers."""
        if 1 in self._owed and (busy := [index for index in indices if self._owed[index]]):
            raise InvalidRequest(
                f"These members have results that were not collected: {str(busy)[1:-1]}. "
                "Call recv for them, or reset."
            )
        phases = self.roster.phases
        if indices is not self.everyone:
            phases = bytearray(map(phases.__getitem__, indices))
        checker = None if phases.translate(None, self._may_step) else self._checker
        if checker and (checked := checker.checked(actions, len(indices))) is not None:
            return checked, True
        fields, bare = list[Any](), True
        for index, phase, action in zip(indices, phases, actions, strict=True):
            try:
                if phase not in self._may_step:
                    raise ResetNeeded(f"{REFUSALS[phase]}. Call reset.")
                space = self.roster.members[index].layout.spaces.action
                value = space.to_field(action) if phase == RUNNING else None
                if type(value) is not int:
                    value, bare = copy.deepcopy(value), False
                fields.append(value)
            except ValueError as error:
                self.raise_any({index: InvalidRequest(f"Invalid action: {error}")})
            except InvalidRequest as error:
                self.raise_any({index: error})
        return fields, bare

    def _start_steps(self, indices: Sequence[int], fields: Actions) -> None:
        if indices is self.everyone:
            for place, group in enumerate(self.groups):
                self._start(place, group.ids, group.step(group.ids, fields[group.span]))
            return
        for place, (ids, rows) in self._by_group(indices, True).items():
            own = [fields[at] for at in rows] if isinstance(fields, list) else fields[rows]
            self._start(place, ids, self.groups[place].step(ids, own))

    def _carry_on(self, requests: list[Request], chunks: list[Chunk], faults: Faults) -> None:
        """Go on with the general code, from wherever the short path left each group."""
        for place, group in enumerate(self.groups):
            if place < len(chunks):
                own = {index: one for index, one in faults.items() if index in group.ids}
                self._start(place, group.ids, group.mend(chunks[place], own))
            else:
                self._start(place, group.ids, group.resume(requests[place]))

    def _by_group(
        self, indices: Sequence[int], whole_batches: bool
    ) -> dict[int, tuple[Sequence[int], list[int]]]:
        """Return for each group those of its members that are in ``indices``, and where."""
        found: dict[int, list[int]] = {}
        for row in sorted(range(len(indices)), key=indices.__getitem__):
            found.setdefault(self._group_of[indices[row]], []).append(row)
        shares: dict[int, tuple[Sequence[int], list[int]]] = {}
        for place, rows in found.items():
            ids: Sequence[int] = self.groups[place].ids
            if len(rows) < len(ids):
                if self.is_batch and whole_batches:
                    raise Unsupported(
                        f"Member {indices[rows[0]]} is one of a batch of {len(ids)}, which this "
                        "simulator steps and resets only as a whole."
                    )
                ids = [indices[row] for row in rows]
            shares[place] = ids, rows
        return shares

    def _start(self, place: int, ids: Sequence[int], flow: Flow[Outcomes]) -> None:
        self._steady = None
        fill(self._owed, ids, 1)
        self._calls[place].append((ids, flow))
        if len(self._calls[place]) == 1:
            self._batch.start(place, flow)

    def _receive(self, count: int | None, timeout: float | None = None) -> None:
        """Wait for ``count`` groups' calls, or for all that are under way."""
        for place, outcomes in self._batch.collect(count, timeout).items():
            calls = self._calls[place]
            ids, _ = calls.popleft()
            if isinstance(outcomes, Exception):
                for index in () if isinstance(outcomes, InvalidRequest) else ids:
                    self.roster.phases[index] = FAILED
                outcomes = [Failure(ids, outcomes)]
            self._arrived += outcomes
            if calls:
                self._batch.start(place, calls[0][1])

    def _wait_for(self, indices: Sequence[int]) -> None:
        if len(indices) == len(self.everyone):
            while len(self._batch):
                self._receive(None)
            return
        wanted = set(indices)
        for place in {self._group_of[index] for index in wanted}:
            while any(not wanted.isdisjoint(ids) for ids, _ in self._calls[place]):
                self._receive(1)

    def _take_arrived(self, wanted: set[int] | None) -> Outcomes:
        """Return these members' results, or all that have arrived. They are then not owed."""
        taken: Outcomes = []
        kept: Outcomes = []
        for one in self._arrived:
            if wanted is None or wanted.issuperset(one.ids):
                taken.append(one)
            elif wanted.isdisjoint(one.ids):
                kept.append(one)
            else:
                taken.append(one.take([at for at, index in enumerate(one.ids) if index in wanted]))
                kept.append(
                    one.take([at for at, index in enumerate(one.ids) if index not in wanted])
                )
        self._arrived = kept
        for one in taken:
            fill(self._owed, one.ids, 0)
        return taken

    def _collect(self, indices: Sequence[int], present: Presenter[T]) -> T:
        self._wait_for(indices)
        wanted = None if len(indices) == len(self.everyone) else set(indices)
        return self._hand_over(wanted, present)

    def _hand_over(self, wanted: set[int] | None, present: Presenter[T]) -> T:
        """Present these members' results. If any failed, raise that and keep the rest."""
        failed = [one for one in self._arrived if type(one) is Failure]
        failures = {
            at: one.error for one in failed for at in one.ids if wanted is None or at in wanted
        }
        if failures:
            self._take_arrived(set(failures))
            self.raise_any(failures)
        chunks: Any = self._take_arrived(wanted)
        for chunk in chunks:
            fill(self.roster.seen, chunk.ids, chunk)
        return present(Results.of(self.roster.form, chunks))
