"""What a call returns inside an event loop: a coroutine that can also be waited on by blocking."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from openenv.core._util.threads import in_event_loop, in_thread
from openenv.core.client import flow
from openenv.core.client.flow import Flow, Join
from openenv.core.client_types import StepResult

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class DeferredCall:
    """A call that was made inside an event loop, and has yet to be awaited."""

    def __init__(self, work: Flow[Any], deferred: DeferredCalls) -> None:
        self.work, self.deferred = work, deferred
        self.thread = threading.get_ident()
        #: Nothing refers to the call any more, so it will never be awaited.
        self.dropped = False
        self.outcome: tuple[Any, BaseException | None] | None = None
        #: Set when a later call runs this one, so that it can still be awaited.
        self.done_by_another: Future[None] | None = None
        deferred.calls[self] = None

    def claim(self) -> bool:
        """Take the call off the list. Return false if another has already done so."""
        return self.deferred.calls.pop(self, False) is None

    def perform(self) -> Flow[Any]:
        """Run the call, and keep its result or its error."""
        try:
            self.outcome = (yield from self.work), None
        except BaseException as error:
            self.outcome = None, error
            raise
        return self.outcome[0]

    def result(self) -> Any:
        if self.outcome is None:
            raise RuntimeError("This call is being awaited, or was cancelled. Await it instead.")
        if self.outcome[1] is not None:
            raise self.outcome[1]
        return self.outcome[0]


class DeferredCalls:
    """One client's calls that have not begun, in the order in which they were made.

    A notebook cell may hold a bare ``env.reset()``. That must run before the step after it.

    A program with no event loop never adds to this list.
    """

    def __init__(self, would_deadlock: Callable[[], bool] = lambda: False) -> None:
        self.calls: dict[DeferredCall, None] = {}
        self._would_deadlock = would_deadlock

    def block_on(self, work: Flow[T], until: DeferredCall | None = None) -> T:
        """Run the calls deferred before ``until``, and then ``work``, by blocking.

        Raises:
            RuntimeError: Blocking would stall a call that this thread's loop has begun.
        """
        if self._would_deadlock():
            raise RuntimeError(
                "Another call of this client is under way on this thread's event loop, which "
                "a blocking call would stall. Await this one too."
            )
        if self.calls:
            flow.run(self.run(self.earlier(until)))
        return flow.run(work)

    def earlier(self, until: DeferredCall | None) -> list[DeferredCall]:
        """The calls before ``until`` that are this thread's, or that nobody holds."""
        before = itertools.takewhile(lambda call: call is not until, list(self.calls))
        return [call for call in before if call.dropped or call.thread == threading.get_ident()]

    @staticmethod
    def run(calls: list[DeferredCall]) -> Flow[None]:
        for call in calls:
            if call.claim():
                call.done_by_another = Future()
                try:
                    yield from call.perform()
                finally:
                    call.done_by_another.set_result(None)


class PendingCall(Coroutine[Any, Any, T_co], Generic[T_co]):
    """Await it or make a task of it. Reading an attribute of its result instead blocks."""

    __slots__ = ("_call", "_coroutine")

    def __init__(self, work: Flow[T_co], deferred: DeferredCalls) -> None:
        self._call = DeferredCall(work, deferred)
        self._coroutine: Coroutine[Any, Any, T_co] | None = None

    def _flow(self) -> Flow[T_co]:
        call, deferred = self._call, self._call.deferred
        earlier = (
            deferred.earlier(call) if len(deferred.calls) > 1 and call in deferred.calls else []
        )
        if call.claim():
            if earlier:
                scheduled = _calls_of_tasks()  # These start by themselves, in the loop's order.
                yield from deferred.run([one for one in earlier if one not in scheduled])
            yield from call.perform()
        elif call.done_by_another is not None:
            yield Join(call.done_by_another)
        result: T_co = call.result()
        return result

    def _wait(self) -> T_co:
        call = self._call
        if call not in call.deferred.calls:
            result: T_co = call.result()
            return result
        return call.deferred.block_on(self._flow(), until=call)

    def _started(self) -> Coroutine[Any, Any, T_co]:
        if self._coroutine is None:
            from openenv.core.client.async_flow import run_async

            self._coroutine = run_async(self._flow())
        return self._coroutine

    def __await__(self) -> Generator[Any, None, T_co]:
        self._coroutine = None if self._call.outcome else self._coroutine
        return self._started().__await__()

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        if self._coroutine is None:
            self._call.claim()
        return self._started().throw(*error)

    def close(self) -> None:
        self._call.claim()
        if self._coroutine is not None:
            self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        # asyncio, debuggers and notebooks probe for these, and must not set the call off.
        if name.startswith(("_", "cr_", "gi_", "ag_")) and name != "_base_url":
            raise AttributeError(name)
        return getattr(self._wait(), name)

    def __getitem__(self, key: Any) -> Any:
        result: Any = self._wait()
        return result[key]

    def __repr__(self) -> str:
        outcome = self._call.outcome
        return (
            "<call to await>"
            if outcome is None
            else f"<call that gave {outcome[1] or outcome[0]!r}>"
        )

    def __del__(self) -> None:
        self._call.dropped = True


def _calls_of_tasks() -> set[DeferredCall]:
    if not in_event_loop():
        return set()
    coroutines = (task.get_coro() for task in sys.modules["asyncio"].all_tasks())
    return {one._call for one in coroutines if isinstance(one, PendingCall)}


if TYPE_CHECKING:

    class PendingResult(StepResult[T], Coroutine[Any, Any, StepResult[T]]):
        """What a checker sees of a reset, step or restore: a result that may also be awaited."""

    # Each of these lets a pending client's method take its type from the client's.
    class _HasSync(Protocol[T_co]):
        @property
        def sync(self) -> T_co: ...

    class _HasReset(Protocol[T_co]):
        @property
        def reset(self) -> T_co: ...

    class _HasStep(Protocol[T_co]):
        @property
        def step(self) -> T_co: ...

    class _HasState(Protocol[T_co]):
        @property
        def state(self) -> T_co: ...

else:
    PendingResult = PendingCall


class PendingClient(PendingCall[T_co]):
    """A call that gives a client. It also works in ``with`` and ``async with``."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def sync(self: PendingClient[_HasSync[T]]) -> T: ...
        @property
        def reset(self: PendingClient[_HasReset[T]]) -> T: ...
        @property
        def step(self: PendingClient[_HasStep[T]]) -> T: ...
        @property
        def state(self: PendingClient[_HasState[T]]) -> T: ...

    def close(self) -> Any:
        """Close the client if there is one by now, and otherwise give the call up."""
        outcome = self._call.outcome
        return outcome[0].close() if outcome and outcome[1] is None else super().close()

    def __enter__(self: PendingClient[AbstractContextManager[T]]) -> T:
        return self._wait().__enter__()

    def __exit__(self, *error: object) -> None:
        self._call.result().__exit__(*error)

    async def __aenter__(self: PendingClient[AbstractAsyncContextManager[T]]) -> T:
        client = await self
        return await client.__aenter__()

    async def __aexit__(self, *error: object) -> None:
        await self._call.result().__aexit__(*error)

    def __del__(self) -> None:
        self._call.claim()


@overload
def finish(result: Coroutine[Any, Any, T]) -> T: ...
@overload
def finish(result: T) -> T: ...
def finish(result: Any) -> Any:
    """Block until ``result``, which may be a pending call or any other awaitable, has a value."""
    if type(result) is StepResult:  # The usual case, and the checks below are slow ones.
        return result
    if isinstance(result, PendingCall):
        return result._wait()
    if not isinstance(result, Coroutine):
        return result
    import asyncio

    if in_event_loop():
        return in_thread(lambda: asyncio.run(result)).result()
    return asyncio.run(result)
