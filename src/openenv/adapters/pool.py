"""Overlaps the calls of a vector's groups on one thread, and keeps track of their results."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from openenv.adapters.episodes import AutoresetMode, BatchEpisodes, Episodes, Options, Outcomes
from openenv.adapters.group import Group
from openenv.adapters.member import Member, ResetNeeded
from openenv.adapters.overlapping import close_all, named, run_all
from openenv.adapters.results import Chunk, Failure, Results, join_columns, order_of
from openenv.adapters.saving import SavedMember
from openenv.core.client.flow import Batch, Flow, after, passed, remaining
from openenv.core.env import columns
from openenv.core.env.action_batches import ActionChecker, Actions
from openenv.core.env.arrays import NDArray
from openenv.core.protocol.rows import ENDED, FAILED, RUNNING
from openenv.errors import InvalidRequest, Unsupported

T = TypeVar("T")
#: Turns results into what the trainer gets. Ctrl-C in it drops them.
Presenter: TypeAlias = Callable[[Results], T]
#: The members that a group's flow is about, and that flow.
_Call: TypeAlias = tuple[Sequence[int], Flow[Outcomes]]


class Pool:
    """A member is *owed* from the start of a call until its result is handed to the trainer.

    An owed member cannot be stepped, and one whose result is dropped has to be reset. So no
    transition goes missing unnoticed, whatever fails and wherever Ctrl-C strikes. A step of
    everyone costs the trainer Python calls for each group, and none for each member.

    Args:
        members: The vector's members.
        groups: Each group, with the numbers of its members.
        autoreset: When a member is reset after its episode's end.
        restart: A member that crashes reports a truncation, and is replaced.
    """

    def __init__(
        self,
        members: list[Member],
        groups: Sequence[tuple[Group, range]],
        autoreset: AutoresetMode,
        restart: bool,
    ) -> None:
        self.members = members
        self.everyone = range(len(members))
        self.space = members[0].layout.spaces.observation
        self.is_batch = groups[0][0].server.batch is not None
        #: Each member's phase, as one byte.
        self.phases = bytearray(len(members))
        for index, member in enumerate(members):
            member.keep_phase_in(self.phases, index)
        kind = BatchEpisodes if self.is_batch else Episodes
        self.groups = [kind(*one, members, self.phases, autoreset, restart) for one in groups]
        self._group_of = [0] * len(members)
        for place, group in enumerate(self.groups):
            self._group_of[group.span] = [place] * len(group.ids)
        #: The members of which the trainer has seen no observation.
        self.unseen = set(self.everyone)
        self._autoreset = autoreset
        # Equal spaces of Gymnasium's may stand for different fields.
        acted = list({id(one.layout): one.layout.spaces.action for one in members}.values())
        self._checker = ActionChecker(acted[0]) if acted.count(acted[0]) == len(acted) else None
        self._batch = Batch[int](stay_awake=len(groups) == 1)
        self._owed = bytearray(len(members))
        #: For each group, the call that is under way and those that wait for it.
        self._calls = [collections.deque[_Call]() for _ in groups]
        self._arrived: Outcomes = []
        self._closed = False

    @property
    def owed(self) -> int:
        """The number of members that are owed."""
        return self._owed.count(1)

    def start_resets(
        self, seeds: Mapping[int, int | None], options: Sequence[Options], carry_on: bool = False
    ) -> None:
        """Reset the members that ``seeds`` names, dropping any result that they owe."""
        self._check_open()
        shares = self._by_group(list(seeds), self._autoreset is not AutoresetMode.DISABLED)
        try:
            if dropped := [index for index in seeds if self._owed[index]]:
                self._wait_for(dropped)
                for index in dropped:
                    self.phases[index] = FAILED
                self._mark(self._take_arrived(set(dropped)), 0)
            for place, (ids, _) in shares.items():
                own = {index: seeds[index] for index in ids}
                self._start(place, ids, self.groups[place].reset(own, options, carry_on))
        except BaseException:
            self._abandon()
            raise

    def start_steps(self, indices: Sequence[int], actions: Any) -> None:
        """Send one action to each member. If any is refused here, none is sent.

        ``actions`` is a list, or an array whose first axis runs over the members.
        """
        self._check_open()
        if 1 in self._owed and (busy := [index for index in indices if self._owed[index]]):
            raise InvalidRequest(
                f"These members have results that were not collected: {str(busy)[1:-1]}. "
                "Call recv for them, or reset."
            )
        fields = self._check_actions(indices, actions)
        shares = None if indices is self.everyone else self._by_group(indices, True)
        try:
            if shares is None:
                self._owed[:] = b"\1" * len(indices)
                for place, group in enumerate(self.groups):
                    flow = group.step(group.ids, fields[group.span])
                    self._calls[place].append((group.ids, flow))
                    self._batch.start(place, flow)
                return
            for place, (ids, rows) in shares.items():
                self._start(place, ids, self.groups[place].step(ids, columns.take(fields, rows)))
        except BaseException:
            self._abandon()
            raise

    def collect(self, indices: Sequence[int], present: Presenter[T]) -> T:
        """Wait for these members' results, and return what ``present`` makes of them."""
        self._check_open()
        everyone = indices is self.everyone
        if 0 in (self._owed if everyone else [self._owed[index] for index in indices]):
            raise InvalidRequest("Nothing was sent that could be waited for.")
        try:
            self._wait_for(indices)
        except BaseException:
            self._abandon()
            raise
        return self._hand_over(None if everyone else set(indices), present)

    def collect_first(self, count: int, timeout: float | None, present: Presenter[T]) -> T:
        """The same for the first ``count`` results to arrive, put in the members' order."""
        self._check_open()
        deadline = after(timeout)
        try:
            while len(self._batch) and sum([len(one.ids) for one in self._arrived]) < count:
                self._receive(1, remaining(deadline))
                if passed(deadline):
                    self._receive(None, 0)
                    break
        except BaseException:
            self._abandon()
            raise
        first = [index for one in self._arrived for index in one.ids]
        return self._hand_over(set(first[:count]) if len(first) > count else None, present)

    def ask(self, indices: Iterable[int], question: Callable[[Member], Flow[T]]) -> list[T]:
        """Run a flow for each of these members, once every step has finished.

        Raises:
            OpenEnvError: The first member's error, which names those that failed.
        """
        self._await_steps()
        chosen = [self.everyone[index] for index in indices]
        return self._gather(chosen, lambda at, group: question(self.members[at]))

    def save(self) -> list[SavedMember]:
        """Return each member's state.

        Raises:
            InvalidRequest: A result is owed, which the state would be ahead of.
        """
        if self.owed:
            raise InvalidRequest("Some results have not been collected. Call recv, and then save.")
        self._await_steps()
        return self._gather(self.everyone, lambda at, group: group.save(at, at not in self.unseen))

    def load(self, saved: Sequence[SavedMember]) -> None:
        """Undo ``save``, dropping any result that is owed. Unless all load, none can be stepped."""
        self._await_steps()
        self._abandon()
        refusals: list[int] = []

        def load(at: int, group: Episodes) -> Flow[None]:
            try:
                yield from group.load(at, saved[at])
            except (InvalidRequest, Unsupported):
                refusals.append(at)
                raise

        try:
            self._gather(self.everyone, load)
        except BaseException as error:
            if len(refusals) < len(saved):
                self.phases[:] = bytes([FAILED]) * len(saved)
                error.add_note("Other members may have changed. Load a state again, or reset.")
            raise
        self.unseen = {at for at, one in enumerate(saved) if one.latest is None}

    def render(self) -> tuple[NDArray, ...]:
        """Return each member's picture."""
        return tuple(self.ask(self.everyone, Member.render))

    def latest(self) -> Any:
        """Return, as a new batch, the observations that the trainer last saw."""
        order = order_of([group.ids for group in self.groups])
        return join_columns(self.space, [group.latest for group in self.groups], order)

    def close(self) -> None:
        """End every session, and stop the servers that were started for them."""
        if not self._closed:
            self._closed = True
            self._abandon()
            close_groups([one.group for one in self.groups], self.members)

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidRequest("This environment has been closed.")

    def _await_steps(self) -> None:
        """Get ready for calls to single members."""
        self._check_open()
        if self.is_batch:
            raise Unsupported("The members of a gym-vector: target can only be reset and stepped.")
        try:
            self._wait_for(self.everyone)
        except BaseException:
            self._abandon()
            raise

    def _gather(self, chosen: Sequence[int], call: Callable[[int, Episodes], Flow[T]]) -> list[T]:
        rounds = {}
        for place, (ids, _) in self._by_group(list(set(chosen)), False).items():
            episodes = self.groups[place]
            rounds[place] = episodes.group.gather({at: call(at, episodes) for at in ids})
        answers = {at: one for each in run_all(rounds).values() for at, one in each.items()}
        if failures := {at: one for at, one in answers.items() if isinstance(one, Exception)}:
            raise named(failures)
        return [answers[index] for index in chosen]

    def _check_actions(self, indices: Sequence[int], actions: Any) -> Actions:
        resets_now, phases = self._autoreset is AutoresetMode.NEXT_STEP, self.phases
        if indices is not self.everyone:
            phases = bytearray([phases[index] for index in indices])
        ready = phases.count(RUNNING) + (resets_now and phases.count(ENDED)) == len(indices)
        if (
            ready
            and self._checker
            and (checked := self._checker.checked(actions, len(indices))) is not None
        ):
            return checked
        fields = []
        for index, phase, action in zip(indices, phases, actions, strict=True):
            member = self.members[index]
            try:
                if phase == RUNNING:
                    value = member.layout.spaces.action.to_field(action)
                    fields.append(value if type(value) is int else copy.deepcopy(value))
                elif resets_now and phase == ENDED:
                    fields.append(None)
                else:
                    raise ResetNeeded(f"{member.phase.value}. Call reset.")
            except ValueError as error:
                raise named({index: InvalidRequest(f"Invalid action: {error}")}) from None
            except InvalidRequest as error:
                raise named({index: error}) from None
        return fields

    def _by_group(
        self, indices: Sequence[int], whole_batches: bool
    ) -> dict[int, tuple[Sequence[int], list[int]]]:
        """Return for each group those of its members that are in ``indices``, and where."""
        found: dict[int, list[tuple[int, int]]] = {}
        for row, index in enumerate(indices):
            found.setdefault(self._group_of[index], []).append((index, row))
        shares: dict[int, tuple[Sequence[int], list[int]]] = {}
        for place, pairs in found.items():
            pairs.sort()
            ids: Sequence[int] = self.groups[place].ids
            if len(pairs) < len(ids):
                if self.is_batch and whole_batches:
                    raise Unsupported(
                        f"Member {pairs[0][0]} is one of a batch of {len(ids)}, which this "
                        "simulator steps and resets only as a whole."
                    )
                ids = [index for index, _ in pairs]
            shares[place] = ids, [row for _, row in pairs]
        return shares

    def _abandon(self) -> None:
        for index in np.flatnonzero(np.frombuffer(bytes(self._owed), np.uint8)).tolist():
            self.phases[index] = FAILED
        for calls in self._calls:
            while calls:
                calls.pop()[1].close()  # The client discards the reply when it comes.
        self._batch.cancel()
        self._arrived = []
        self._owed[:] = bytes(len(self._owed))

    def _start(self, place: int, ids: Sequence[int], flow: Flow[Outcomes]) -> None:
        for index in ids:
            self._owed[index] = 1
        self._calls[place].append((ids, flow))
        if len(self._calls[place]) == 1:
            self._batch.start(place, flow)

    def _receive(self, count: int | None, timeout: float | None = None) -> None:
        """Wait for ``count`` groups' calls, or for all that are under way."""
        for place, outcomes in self._batch.collect(count, timeout).items():
            calls = self._calls[place]
            ids, _ = calls.popleft()
            if isinstance(outcomes, Exception):
                for index in ids:
                    self.phases[index] = FAILED
                outcomes = [Failure(ids, outcomes)]
            self._arrived += outcomes
            if calls:
                self._batch.start(place, calls[0][1])

    def _wait_for(self, indices: Sequence[int]) -> None:
        if indices is self.everyone:
            while len(self._batch):
                self._receive(None)
            return
        wanted = set(indices)
        for place in {self._group_of[index] for index in wanted}:
            while any(not wanted.isdisjoint(ids) for ids, _ in self._calls[place]):
                self._receive(1)

    def _take_arrived(self, wanted: set[int]) -> Outcomes:
        """Remove these members' results from those that have arrived, and return them."""
        taken: Outcomes = []
        kept: Outcomes = []
        for one in self._arrived:
            inside = [at for at, index in enumerate(one.ids) if index in wanted]
            if len(inside) in (0, len(one.ids)):
                (taken if inside else kept).append(one)
                continue
            outside = [at for at, index in enumerate(one.ids) if index not in wanted]
            taken.append(one.take(inside))
            kept.append(one.take(outside))
        self._arrived = kept
        return taken

    def _mark(self, outcomes: Iterable[Chunk | Failure], owed: int) -> None:
        for one in outcomes:
            for index in one.ids:
                self._owed[index] = owed

    def _hand_over(self, wanted: set[int] | None, present: Presenter[T]) -> T:
        """Present these members' results. If any failed, raise that and keep the rest."""
        taken: Outcomes = []
        try:
            failed = [one for one in self._arrived if type(one) is Failure]
            failures = {
                at: one.error for one in failed for at in one.ids if wanted is None or at in wanted
            }
            if failures:
                self._mark(self._take_arrived(set(failures)), 0)
            else:
                if wanted is None:
                    taken, self._arrived = self._arrived, []
                else:
                    taken = self._take_arrived(wanted)
                return present(self._settle(taken))
        except BaseException:
            self._mark(taken, 1)
            self._abandon()
            raise
        raise named(failures)

    def _settle(self, chunks: list[Any]) -> Results:
        """Note that the trainer is getting these chunks."""
        chunks.sort(key=lambda chunk: chunk.ids[0])
        for chunk in chunks:
            group = self.groups[self._group_of[chunk.ids[0]]]
            group.remember(chunk)
            if self.unseen:
                self.unseen.difference_update(chunk.ids)
        if self._arrived or len(self._batch):
            self._mark(chunks, 0)
        else:
            self._owed[:] = bytes(len(self._owed))
        return Results(self.space, chunks)


def close_groups(groups: Sequence[Group], members: Sequence[Member]) -> None:
    """End the groups' sessions, and then let go of their servers."""
    with contextlib.ExitStack() as stack:
        for server in {id(group.first_server): group.first_server for group in groups}.values():
            stack.callback(close_all, [server.flows])
        for member in members:
            member.flows.abandon()
        run_all({place: group.close() for place, group in enumerate(groups)})
