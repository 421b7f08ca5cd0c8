"""Opens a new session on the first server that will have it."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Sequence

from openenv.core.client.binary_session import BinarySession, backoff, read_greeting
from openenv.core.client.flow import Flow, Wait, after, passed
from openenv.core.client.http import fetch
from openenv.core.client.json_session import JsonSession
from openenv.core.client.links import WebSocketLink
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown, Overdue, Unreachable, WaitLimits
from openenv.core.protocol.messages import HEARTBEAT_HEADER, NONCE_HEADER
from openenv.errors import CapacityReached, ConnectionFailed, Unsupported

Session = BinarySession | JsonSession


def open_session(
    servers: Callable[[], Flow[tuple[Sequence[str], ClientOptions]]], *, restarting: bool
) -> Flow[Session]:
    """Open a session on the first of ``servers`` that gives one.

    A refused connection fails at once, unless a server that we had may be ``restarting``.

    Raises:
        CapacityReached: The servers that answered are full.
        ConnectionFailed: None answered.
    """
    urls, options = yield from servers()
    # With the same nonce, a retry gets the session whose greeting was lost.
    headers = {
        NONCE_HEADER: base64.urlsafe_b64encode(os.urandom(24)).decode(),
        HEARTBEAT_HEADER: "1" if options.ping_interval else "0",
    }
    give_up = after(options.reconnect_timeout if restarting else options.connect_timeout)
    attempt = 0
    while True:
        failures: dict[Address, Exception] = {}
        for url in urls:
            address = Address.parse(url)
            try:
                return (yield from _open_at(address, options, headers))
            except (LinkDown, CapacityReached) as failure:
                failures[address] = failure
        for refusal in failures.values():
            if isinstance(refusal, CapacityReached):
                raise refusal
        refused = all(isinstance(one, Unreachable) for one in failures.values())
        if passed(give_up) or (refused and not restarting):
            tried = "; ".join(f"{address}: {why}" for address, why in failures.items())
            raise ConnectionFailed(
                f"Cannot connect to {tried or 'any replica: none is alive'}. "
                "Check that the server is running, and its URL."
            )
        yield Wait(None, False, after(backoff(attempt)))
        attempt += 1
        urls, options = yield from servers()


def _open_at(address: Address, options: ClientOptions, headers: dict[str, str]) -> Flow[Session]:
    timeout = options.connect_timeout
    if options.transport == "http":
        try:
            greeting = yield from fetch(address, options, "POST", "/sessions", timeout, headers)
        except ConnectionFailed:
            raise Unsupported(
                f'{address} keeps no sessions over HTTP. If it is OpenEnv\'s, use transport="ws".'
            ) from None
        return BinarySession(address, options, greeting)
    limits = WaitLimits(after(timeout))
    try:
        link = yield from WebSocketLink.open(address, options, headers, limits)
        if not link.binary:
            return JsonSession(address, options, link)
        return BinarySession(address, options, (yield from read_greeting(link, limits)), link)
    except Overdue:
        raise LinkDown(f"no answer within {timeout:g} s") from None
