"""A flow is a generator that does a call's work and yields whenever it would block.

The same flow can be driven by blocking, by an event loop, or among many others at once. No
socket belongs to a loop, so a client outlives the loop that connected it.
"""

from __future__ import annotations

import concurrent.futures
import math
import socket
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec

from openenv.core._util import polling
from openenv.core._util.threads import in_thread

T = TypeVar("T")
KeyT = TypeVar("KeyT")

#: A caller stays awake for replies that come within this time.
QUICK_SECONDS = 0.002
_WAITER = polling.Waiter(QUICK_SECONDS)
#: Only this thread stays awake: several would fight over the GIL.
MAIN_THREAD = threading.main_thread().ident


class Wait(msgspec.Struct, gc=False):
    """Wait for a socket, or just sleep. The answer is false if the deadline came first."""

    sock: socket.socket | None
    write: bool
    deadline: float | None


class Join(NamedTuple):
    """Wait for another thread's future. The answer is false if the deadline came first."""

    future: Future[Any]
    deadline: float | None = None


class Offload(NamedTuple):
    """Call something that blocks. The answer is its result, or its exception thrown in."""

    function: Callable[[], Any]


Need: TypeAlias = Wait | Join | Offload
Flow: TypeAlias = Generator[Need, Any, T]


def after(seconds: float | None) -> float | None:
    return None if seconds is None else monotonic() + seconds


def earliest(*deadlines: float | None) -> float | None:
    return min((one for one in deadlines if one is not None), default=None)


def remaining(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - monotonic())


def passed(deadline: float | None) -> bool:
    return deadline is not None and monotonic() >= deadline


def _satisfy(need: Need) -> Any:
    if type(need) is Wait:
        if need.sock is None:
            return time.sleep(remaining(need.deadline) or 0)
        wanted, timeout = ((need.sock, need.write),), remaining(need.deadline)
        if threading.get_ident() == MAIN_THREAD:
            return _WAITER.first_ready(wanted, timeout) is not None
        return bool(polling.ready(wanted, timeout))
    if isinstance(need, Join):
        return bool(concurrent.futures.wait([need.future], remaining(need.deadline)).done)
    assert isinstance(need, Offload)
    return need.function()


def run(flow: Flow[T]) -> T:
    """Drive a flow to its end by blocking."""
    try:
        need = next(flow)
        while True:
            try:
                answer = _satisfy(need)
            except BaseException as error:
                need = flow.throw(error)
            else:
                need = flow.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result
    except BaseException:
        flow.close()  # If Ctrl-C struck here, the flow still holds its client's lock.
        raise


class Batch(Generic[KeyT]):
    """Drives many flows from one thread, so that their waits overlap."""

    #: A future has no socket to wait on, so it is checked this often.
    _CHECK_SECONDS = 0.001

    def __init__(self) -> None:
        self._waiting: dict[KeyT, tuple[Flow[Any], Wait | Join, bool]] = {}
        self._finished: dict[KeyT, Any] = {}
        self._sockets: polling.Watchlist[KeyT] = polling.Watchlist()
        #: No deadline falls, and no future needs checking, before this time.
        self._next_check = math.inf

    def __len__(self) -> int:
        """The number of flows whose outcome has not been collected."""
        return len(self._waiting) + len(self._finished)

    def __contains__(self, key: object) -> bool:
        return key in self._waiting or key in self._finished

    def start(self, key: KeyT, flow: Flow[Any]) -> None:
        """Run a flow until it first waits, by which time its request has been sent."""
        self._advance(key, flow, flow.send, None)

    def collect(self, count: int | None = None, timeout: float | None = None) -> dict[KeyT, Any]:
        """Return ``count`` outcomes (by default all), or fewer on a timeout, as they finished.

        An outcome is a flow's result, or the ``Exception`` that it raised.
        """
        count = len(self) if count is None else min(count, len(self))
        deadline = after(timeout)
        while len(self._finished) < count:
            self._poll(deadline)
            if passed(deadline):
                break
        return {key: self._finished.pop(key) for key in list(self._finished)[:count]}

    def cancel(self) -> None:
        for flow, _, _ in self._waiting.values():
            flow.close()
        self._waiting.clear()
        self._finished.clear()
        self._sockets = polling.Watchlist()

    def _poll(self, deadline: float | None) -> None:
        """Wait once, and advance every flow that can go on. It costs only as much as those."""
        until = self._next_check if deadline is None else min(deadline, self._next_check)
        for key in self._sockets.ready(max(0.0, until - monotonic())):
            flow = self._waiting[key][0]
            self._advance(key, flow, flow.send, True)
        now = monotonic()
        if now < self._next_check:
            return
        self._next_check = math.inf
        for key, (flow, need, offloaded) in list(self._waiting.items()):
            joined = isinstance(need, Join) and need.future.done()
            if joined and offloaded and isinstance(need, Join):
                error = need.future.exception()
                resume = flow.send if error is None else flow.throw
                self._advance(key, flow, resume, error or need.future.result())
            elif joined or (need.deadline is not None and now >= need.deadline):
                self._advance(key, flow, flow.send, joined)
            else:
                self._schedule(need)

    def _advance(self, key: KeyT, flow: Flow[Any], resume: Callable[..., Need], value: Any) -> None:
        if self._waiting.pop(key, None):
            self._sockets.discard(key)
        try:
            need = resume(value)
        except StopIteration as end:
            self._finished[key] = end.value
        except Exception as error:
            self._finished[key] = error
        else:
            awaited = Join(in_thread(need.function)) if isinstance(need, Offload) else need
            self._waiting[key] = flow, awaited, awaited is not need
            self._schedule(awaited)
            if isinstance(need, Wait) and need.sock is not None:
                self._sockets.add(key, need.sock, need.write)

    def _schedule(self, need: Wait | Join) -> None:
        due = monotonic() + self._CHECK_SECONDS if isinstance(need, Join) else need.deadline
        if due is not None and due < self._next_check:
            self._next_check = due
