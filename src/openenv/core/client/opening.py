"""Opens a new session on the first server that will have it."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Callable, Sequence

from openenv.core.client.binary_session import BinarySession, backoff, check_greeting, read_greeting
from openenv.core.client.flow import Flow, Wait, after, passed, remaining
from openenv.core.client.http import Moved, Throttled, fetch
from openenv.core.client.json_session import JsonSession
from openenv.core.client.links import WebSocketLink
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import (
    Address,
    Blocked,
    LinkDown,
    Overdue,
    Unreachable,
    WaitLimits,
)
from openenv.core.protocol.messages import HEARTBEAT_HEADER, NONCE_HEADER
from openenv.errors import CapacityReached, ConnectionFailed, OpenEnvError, Unsupported

Session = BinarySession | JsonSession

_MAX_REDIRECTS = 5
#: What servers answer at ``/ws`` to a request whose upgrade was left out.
_NOT_UPGRADED = (400, 404, 405, 426)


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
                return (yield from _follow(address, options, headers))
            except (LinkDown, CapacityReached, Throttled) as failure:
                failures[address] = failure
        for refusal in failures.values():
            if isinstance(refusal, CapacityReached):
                raise refusal
        refused = all(isinstance(one, Unreachable) for one in failures.values())
        asked = [one.pause if isinstance(one, Throttled) else 0 for one in failures.values()]
        pause = min(asked, default=0)
        if passed(give_up) or pause > (remaining(give_up) or 0) or (refused and not restarting):
            raise _none_answered(failures)
        yield Wait(None, False, after(pause + backoff(attempt)))
        attempt += 1
        urls, options = yield from servers()


def _none_answered(failures: dict[Address, Exception]) -> ConnectionFailed:
    fix = " Check that the server is running, and its URL."
    if failures and all(isinstance(one, Blocked) for one in failures.values()):
        fix = ""
    causes = {address: str(why) for address, why in failures.items()}
    for address, why in failures.items():
        if isinstance(why, Throttled):
            causes[address] = f"a proxy limits requests (HTTP status {why.details['status']})"
            causes[address] += f" and asks to wait {why.pause:g} s" * bool(why.pause)
            fix = " Raise its limit, or connect_timeout_s."
    tried = "; ".join(f"{address}: {why}" for address, why in causes.items())
    return ConnectionFailed(f"Cannot connect to {tried or 'any replica: none is alive'}.{fix}")


def _follow(address: Address, options: ClientOptions, headers: dict[str, str]) -> Flow[Session]:
    """Follow a server that has moved, but never out of TLS, or with a secret to another host."""
    first = address
    for _ in range(_MAX_REDIRECTS + 1):
        try:
            return (yield from _open_at(address, options, headers))
        except Moved as moved:
            new = moved.address
            secret = options.token or options.headers or first.credentials or first.query
            if address.tls > new.tls or (secret and new.host != first.host):
                raise ConnectionFailed(str(moved)) from None
            address = new
    raise ConnectionFailed(f"{first} redirects more than {_MAX_REDIRECTS} times. Check its proxy.")


def _open_at(address: Address, options: ClientOptions, headers: dict[str, str]) -> Flow[Session]:
    timeout = options.connect_timeout
    if options.transport == "http":
        try:
            greeting = yield from fetch(address, options, "POST", "/sessions", timeout, headers)
        except ConnectionFailed as failure:
            if failure.details.get("status") not in (404, 405):
                raise
            raise Unsupported(
                f'{address} keeps no sessions over HTTP. If it is OpenEnv\'s, use transport="ws".'
            ) from None
        return BinarySession(address, options, check_greeting(greeting))
    limits = WaitLimits(after(timeout))
    try:
        link = yield from WebSocketLink.open(address, options, headers, limits)
        if not link.binary:
            return JsonSession(address, options, link)
        return BinarySession(address, options, (yield from read_greeting(link, limits)), link)
    except Overdue:
        raise LinkDown(f"no answer within {timeout:g} s") from None
    except ConnectionFailed as failure:
        if failure.details.get("status") in _NOT_UPGRADED and (yield from _is_up(address, options)):
            raise ConnectionFailed(
                f"{address} answers, but not by WebSocket (HTTP status {failure.details['status']}"
                "). A proxy must pass the upgrade on: in nginx, `proxy_http_version 1.1; "
                'proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";`. '
                'Or pass transport="http".',
                details=failure.details,
            ) from None
        raise


def _is_up(address: Address, options: ClientOptions) -> Flow[bool]:
    with contextlib.suppress(LinkDown, OpenEnvError):
        yield from fetch(address, options, "GET", "/health", options.connect_timeout)
        return True
    return False
