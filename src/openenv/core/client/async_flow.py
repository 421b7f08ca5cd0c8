"""Drives a flow on the running event loop."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any, TypeVar

from openenv.core._util import polling
from openenv.core._util.threads import in_thread
from openenv.core.client.flow import Flow, Join, Need, Offload, remaining

T = TypeVar("T")


async def run_async(flow: Flow[T]) -> T:
    """Drive a flow to its end without blocking the loop, and return its result."""
    try:
        need = next(flow)
        while True:
            try:
                answer = await _satisfy(need)
            except BaseException as error:
                need = flow.throw(error)
            else:
                need = flow.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result


async def _satisfy(need: Need) -> Any:
    if isinstance(need, Offload):
        future = in_thread(need.function)
        await _satisfy(Join(future))
        return future.result()
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[bool] = loop.create_future()

    def settle(met: bool) -> None:
        if not outcome.done():
            outcome.set_result(met)

    def settle_from_thread(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(settle, True)

    timeout = remaining(need.deadline)
    descriptor = None
    if isinstance(need, Join):
        need.future.add_done_callback(settle_from_thread)
    elif need.sock is not None:
        descriptor, wanted = need.sock.fileno(), [(need.sock, need.write)]
        unwatch = loop.remove_writer if need.write else loop.remove_reader
        try:
            (loop.add_writer if need.write else loop.add_reader)(descriptor, settle, True)
        except NotImplementedError:  # Windows's default loop cannot watch a socket.
            return await asyncio.to_thread(lambda: bool(polling.ready(wanted, timeout)))
    timer = None if timeout is None else loop.call_later(timeout, settle, False)
    try:
        return await outcome
    finally:
        if timer is not None:
            timer.cancel()
        if descriptor is not None:
            unwatch(descriptor)
