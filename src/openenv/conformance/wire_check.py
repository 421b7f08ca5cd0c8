"""Checks the JSON wire by hand, with the mistakes that a client library would never make."""

from __future__ import annotations

import json
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from openenv.conformance.outcomes import Failure, Stall, Tolerated
from openenv.conformance.probe import Subject, brief
from openenv.core.client.proxies import proxy_from_environment
from openenv.core.client.stream import Address

_MISTAKES = {"{not json": "INVALID_JSON", '{"type": "openenv_validate_unknown"}': "UNKNOWN_TYPE"}


def json_wire(subject: Subject) -> None:
    """the JSON wire answers in its envelopes, and outlives a malformed message"""
    token, timeout = subject.options.token, subject.plan.timeout
    address = Address.parse(subject.url)
    credentials = f"Bearer {token}" if token else address.credentials
    proxy = proxy_from_environment(address)
    sent = "the upgrade"
    try:
        with connect(
            f"{'wss' if address.tls else 'ws'}://{address.authority}{address.target('/ws')}",
            additional_headers={"Authorization": credentials} if credentials else None,
            open_timeout=timeout,
            close_timeout=min(timeout, 5),
            max_size=subject.options.max_message_bytes,
            compression=None,
            proxy=proxy.with_secrets if proxy else None,
        ) as socket:
            reset = json.dumps({"type": "reset", "data": {**subject.plan.options, "seed": 0}})
            for sent, kind in ((reset, "observation"), ('{"type": "state"}', "state")):
                _exchange(socket, sent, kind, timeout)
            for sent, code in _MISTAKES.items():
                error = _exchange(socket, sent, "error", timeout)
                if error.get("code") != code or not isinstance(error.get("message"), str):
                    raise Failure(
                        f"The error for {sent} is {brief(error)}.",
                        f'Send {{"code": "{code}", "message": TEXT}}.',
                    )
            sent = "a state request after those errors"
            _exchange(socket, '{"type": "state"}', "state", timeout)
            sent = json.dumps({"type": "reset", "data": dict(subject.plan.options)})
            try:
                _exchange(socket, sent, "observation", timeout)
            except Failure as failure:
                raise Tolerated(str(failure), failure.fix) from None
            sent = '{"type": "close"}'
            socket.send(sent)
            if (extra := _next_before_close(socket, timeout)) is not None:
                raise Failure(f"{sent} got the reply {brief(extra)}.", "Only close the socket.")
    except TimeoutError:
        raise Stall(
            f"Nothing followed {sent} within {timeout:g} s.",
            "Send one reply to each message, and close the socket on close.",
        ) from None
    except (WebSocketException, OSError) as error:
        raise Failure(
            f"The socket closed at {sent}: {error}",
            "Answer a bad message with an error, and keep the socket open.",
        ) from None


def _next_before_close(socket: ClientConnection, timeout: float) -> str | bytes | None:
    try:
        return socket.recv(timeout)
    except WebSocketException:
        return None


def _exchange(socket: ClientConnection, message: str, kind: str, timeout: float) -> dict[str, Any]:
    socket.send(message)
    text = socket.recv(timeout)
    try:
        reply = json.loads(text) if isinstance(text, str) else None
    except ValueError:
        reply = None
    if isinstance(reply, dict) and isinstance(data := reply.get("data"), dict):
        if reply.get("type") == kind:
            return data
        if reply.get("type") == "error":
            raise Failure(
                f"{message} failed: {str(data.get('message'))[:200]}",
                "Make that request work. A reset may come without a seed or an episode_id.",
            )
    raise Failure(
        f"{message} got the reply {text[:200]!r}.",
        f'Answer in a text frame, with {{"type": "{kind}", "data": {{...}}}}.',
    )
