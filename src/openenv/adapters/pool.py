"""Steps many sessions at once from one thread, with autoreset and recovery from crashes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from openenv.adapters.member import Member, Phase, ResetNeeded, Transition
from openenv.bridges.gym_import import gymnasium
from openenv.core.client.flow import Batch, Flow
from openenv.core.env.arrays import NDArray
from openenv.errors import EnvError, InvalidRequest, OpenEnvError, SessionLost, StepTimeout

T = TypeVar("T")
#: Turns results, by member, into what the trainer gets. Ctrl-C in it drops them.
Presenter: TypeAlias = Callable[[dict[int, Transition]], T]

AutoresetMode = gymnasium.vector.AutoresetMode
_CRASHES = (SessionLost, StepTimeout, EnvError)


def named(failures: Mapping[int, Exception]) -> Exception:
    """Return the first member's error, of the same class, with the members named."""
    index, *others = sorted(failures)
    error = failures[index]
    if not isinstance(error, OpenEnvError):
        error.add_note(f"Raised by member {index}.")
        return error
    also = f" (These members failed too: {', '.join(map(str, others))}.)" if others else ""
    details = error.details | {"member": index, "members": [index, *others]}
    renamed = type(error)(f"Member {index}: {error}{also}", code=error.code, details=details)
    renamed.__cause__ = error.__cause__
    return renamed


def run_all(flows: Mapping[int, Flow[Any]]) -> dict[int, Any]:
    """Overlap the members' flows, and return their results in order or raise for a failure."""
    batch = Batch[int]()
    try:
        for index, flow in flows.items():
            batch.start(index, flow)
        results = batch.collect()
    finally:
        for flow in flows.values():
            flow.close()
    if failures := {at: one for at, one in results.items() if isinstance(one, Exception)}:
        raise named(failures)
    return {index: results[index] for index in flows}


def close_all(members: Iterable[Member]) -> None:
    run_all({index: member.flows.close() for index, member in enumerate(members)})


class Pool:
    """A member is *owed* from the start of a call until its result is handed to the trainer.

    An owed member cannot be stepped, and one whose result is dropped has to be reset. So no
    transition goes missing unnoticed, whatever fails and wherever Ctrl-C strikes.
    """

    def __init__(self, members: list[Member], autoreset: AutoresetMode, restart: bool) -> None:
        self.members = members
        self.everyone = range(len(members))
        #: The observation that the trainer last saw from each member.
        self.latest: dict[int, Any] = {}
        self._autoreset, self._restart = autoreset, restart
        self._batch = Batch[int]()
        self._owed: dict[int, Flow[Transition]] = {}
        self._arrived: dict[int, Transition | Exception] = {}
        #: Seeds for the sessions that replace crashed ones, so that a seeded run stays seeded.
        self._spare_seeds: dict[int, np.random.Generator] = {}
        self._crashed: set[int] = set()
        self._closed = False

    @property
    def owed(self) -> int:
        return len(self._owed)

    def start_resets(
        self,
        seeds: Mapping[int, int | None],
        options: Sequence[Mapping[str, Any] | None],
        carry_on: bool = False,
    ) -> None:
        """Reset the members that ``seeds`` names, dropping any result that they owe."""
        with self._interruptible():
            dropped = [index for index in seeds if index in self._owed]
            self._wait_for(dropped)
            for index in dropped:
                self.members[index].phase = Phase.UNKNOWN
                del self._arrived[index], self._owed[index]
            for index, seed in seeds.items():
                self._start(index, self._reset(index, seed, options[index], carry_on))

    def start_steps(self, indices: Sequence[int], actions: Iterable[Any]) -> None:
        """Send one action to each member. If any is refused here, none is sent."""
        self._check_open()
        if self._owed and (busy := [index for index in indices if index in self._owed]):
            raise InvalidRequest(
                f"These members have results that were not collected: {str(busy)[1:-1]}. "
                "Call recv for them, or reset."
            )
        resets_now = self._autoreset is AutoresetMode.NEXT_STEP
        flows = {}
        for index, action in zip(indices, actions, strict=True):
            member = self.members[index]
            if resets_now and member.phase is Phase.ENDED:
                flows[index] = self._reset(index, None, None, True)
                continue
            try:
                flows[index] = self._step(index, member.encode(action))
            except InvalidRequest as error:
                raise named({index: error}) from None
        with self._interruptible():
            for index, flow in flows.items():
                self._start(index, flow)

    def collect(self, indices: Sequence[int], present: Presenter[T]) -> T:
        """Wait for these members' results, and return what ``present`` makes of them."""
        with self._interruptible():
            self._wait_for(indices)
        return self._hand_over(indices, present)

    def collect_first(self, count: int, timeout: float | None, present: Presenter[T]) -> T:
        """The same for the first ``count`` results to arrive, put in the members' order."""
        with self._interruptible():
            self._arrived |= self._batch.collect(max(0, count - len(self._arrived)), timeout)
        return self._hand_over(sorted(list(self._arrived)[:count]), present)

    def render(self) -> tuple[NDArray, ...]:
        with self._interruptible():
            self._wait_for(list(self._owed))
        if not self.latest:
            raise ResetNeeded("There is nothing to draw yet. Call reset.")
        return tuple(run_all({at: self.members[at].render() for at in self.everyone}).values())

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._abandon()
            close_all(self.members)

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidRequest("This environment has been closed.")

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        self._check_open()
        try:
            yield
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        for index, flow in self._owed.items():
            flow.close()  # The client discards the reply when it comes.
            self.members[index].phase = Phase.UNKNOWN
        self._batch.cancel()
        self._arrived.clear()
        self._owed.clear()

    def _start(self, index: int, flow: Flow[Transition]) -> None:
        self._owed[index] = flow
        self._batch.start(index, flow)

    def _wait_for(self, indices: Sequence[int]) -> None:
        while missing := sum(index not in self._arrived for index in indices):
            if not len(self._batch):
                raise InvalidRequest("Nothing was sent that could be waited for.")
            self._arrived |= self._batch.collect(missing)

    def _hand_over(self, indices: Sequence[int], present: Presenter[T]) -> T:
        """If any of them failed, raise that, and keep the others' results for ``recv``."""
        results: dict[int, Any] = {index: self._arrived[index] for index in indices}
        failures = {at: one for at, one in results.items() if isinstance(one, Exception)}
        try:
            for index in failures or results:
                del self._arrived[index], self._owed[index]
            if not failures:
                self.latest.update((at, one.observation) for at, one in results.items())
                return present(results)
        except BaseException:
            for index in indices:
                self.members[index].phase = Phase.UNKNOWN
            self._abandon()
            raise
        raise named(failures)

    def _step(self, index: int, fields: dict[str, Any]) -> Flow[Transition]:
        member = self.members[index]
        try:
            result = yield from member.step(fields)
        except _CRASHES as error:
            if not self._restart:
                raise
            result = Transition(self.latest[index], _cause(error), truncated=True)
            self._crashed.add(index)
            member.phase = Phase.ENDED
        if member.phase is Phase.ENDED and self._autoreset is AutoresetMode.SAME_STEP:
            cause = result.info if index in self._crashed else {}
            first = yield from self._reset(index, None, None, True)
            info = first.info | cause
            return result._replace(observation=first.observation, info=info, final=result)
        return result

    def _reset(
        self, index: int, seed: int | None, options: Mapping[str, Any] | None, carry_on: bool
    ) -> Flow[Transition]:
        member = self.members[index]
        cause: dict[str, Any] = {}
        while True:
            replacing = index in self._crashed
            chosen = seed
            if replacing:
                member.phase = Phase.UNKNOWN
                yield from member.start_afresh()
                if seed is None and index in self._spare_seeds:
                    chosen = int(self._spare_seeds[index].integers(2**31))
            try:
                first = yield from member.reset(chosen, options, carry_on=carry_on)
                break
            except _CRASHES as error:
                if replacing or not self._restart:  # One that cannot even start is an error.
                    raise
                self._crashed.add(index)
                cause = _cause(error)
        self._crashed.discard(index)
        if seed is not None and self._restart:
            self._spare_seeds[index] = np.random.default_rng([seed, index])
        first.info.update(cause)
        return first


def _cause(error: OpenEnvError) -> dict[str, Any]:
    return {"crash": f"{type(error).__name__}: {error}"}
