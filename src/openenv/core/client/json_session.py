"""A session on OpenEnv's JSON wire. It lives and dies with its socket."""

from __future__ import annotations

import contextlib
import functools
import json
import urllib.parse
from typing import Any

from openenv.core.client.flow import Flow, after
from openenv.core.client.http import fetch
from openenv.core.client.links import WebSocketLink
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown, Overdue, WaitLimits
from openenv.core.protocol.messages import TOO_LARGE, Reply, Request, error_from_wire
from openenv.core.protocol.plain import to_plain
from openenv.errors import (
    CapacityReached,
    ConnectionFailed,
    InvalidRequest,
    OpenEnvError,
    SessionLost,
    Unsupported,
)

_OPERATIONS = ("reset", "step", "state", "mcp")
#: An environment may load a whole data set to list its tasks.
_TASKS_WAIT_S = 600


def _reply_from(message: bytes | bytearray) -> Reply:
    try:
        envelope = json.loads(message)
        kind, data = envelope["type"], envelope["data"]
        if kind != "error":
            return Reply(
                data=data, warnings=data.get("warnings") if kind == "observation" else None
            )
        # OpenEnv's message is "Invalid message", with the field only in the items.
        for item in data.get("errors", [])[:3]:
            if (field := ".".join(map(str, item["loc"]))) not in data["message"]:
                data["message"] += f"; {field}: {item['msg']}"
    except (ValueError, KeyError, TypeError, AttributeError):
        text = bytes(message[:100])
        raise SessionLost(
            f'The server\'s reply is not {{"type", "data"}} in JSON: {text!r}'
        ) from None
    return Reply(error=data)


class JsonSession:
    """Speaks to a server that does not know the binary wire, such as OpenEnv's."""

    def __init__(self, address: Address, options: ClientOptions, link: WebSocketLink) -> None:
        self.address, self.options = address, options
        self.link, self._fetch = link, functools.partial(fetch, address, options)
        self.settings: dict[str, Any] | None = None
        #: The latest request that was put on the link.
        self.sent: Request | None = None

    @property
    def awaits_reply(self) -> bool:
        """Whether an abandoned call has yet to be answered."""
        return self.link.unanswered > 0

    def call(self, request: Request, deadline: float | None) -> Flow[Reply]:
        """Send a request, and return its reply, which may hold an error.

        Raises:
            Unsupported: The JSON wire has no such operation.
            Overdue: The deadline passed. The next call first waits for this one's reply.
            SessionLost: The link broke.
        """
        if request.op == "describe":
            return Reply(data=(yield from self._describe()))
        if request.op == "tasks":
            return Reply(data=(yield from self._tasks(*request.data)))
        if request.op not in _OPERATIONS:
            raise Unsupported(
                f"{self.address} speaks only OpenEnv's JSON wire, which has no {request.op}."
            )
        envelope: dict[str, Any] = {"type": request.op}
        if request.data is not None:
            envelope["data"] = request.data
        try:
            message = json.dumps(envelope, default=to_plain).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidRequest(f"The {request.op} request cannot be sent: {error}") from None
        limits = WaitLimits(deadline)
        try:
            # Replies come in order, so the one to an abandoned call is the next to arrive.
            while self.link.unanswered:
                try:
                    yield from self.link.round_trip(b"", limits)
                except OpenEnvError as error:
                    if error.code != TOO_LARGE:
                        raise
            self.sent = request
            reply = _reply_from((yield from self.link.round_trip(message, limits)))
        except LinkDown as failure:
            farewell = self.link.last_message()
            reply = Reply() if farewell is None else _reply_from(farewell)
            if reply.error is None:
                raise SessionLost(
                    f"The link to {self.address} broke ({failure}), and a server on OpenEnv's "
                    "JSON wire cannot resume a session."
                ) from None
        if reply.error and reply.error.get("code") in (CapacityReached.code, "FACTORY_ERROR"):
            # Sent unprompted, in place of a session.
            raise error_from_wire(reply.error | {"session_over": True})
        return reply

    def close(self, *, idle: bool = True, wait: bool = True) -> Flow[None]:
        """End the session by closing its socket."""
        if not idle:
            self.link.interrupt()
            return
        try:
            with contextlib.suppress(LinkDown, Overdue, OpenEnvError):
                owed = self.link.unanswered
                self.link.send(b'{"type":"close"}')
                if wait and not owed:  # The server frees the slot before it closes the socket.
                    yield from self.link.round_trip(b"", WaitLimits(after(5)))
        finally:
            self.drop_link()

    def drop_link(self) -> None:
        self.link.close()

    def _describe(self) -> Flow[Any]:
        """Use ``/description`` where the server has it, and otherwise its schemas alone."""
        ask = functools.partial(self._fetch, "GET", timeout=self.options.connect_timeout)
        try:
            with contextlib.suppress(ConnectionFailed):
                return (yield from ask("/description"))
            return {"schemas": (yield from ask("/schema"))}
        except LinkDown as failure:
            raise ConnectionFailed(f"Cannot reach {self.address}: {failure}.") from None

    def _tasks(self, method: str, split: str | None = None) -> Flow[Any]:
        """List the splits, or one split's tasks, through the routes under the server's name."""
        ask = functools.partial(self._fetch, timeout=self.options.message_timeout or _TASKS_WAIT_S)
        try:
            prefix = "/" + urllib.parse.quote((yield from ask("GET", "/list_environments"))[0])
            if method == "list_splits":
                return (yield from ask("GET", f"{prefix}/splits"))
            body, kind = json.dumps({"split": split}).encode(), {"content-type": "application/json"}
            return (yield from ask("POST", f"{prefix}/tasks", headers=kind, body=body))["tasks"]
        except (ConnectionFailed, LinkDown) as failure:
            raise Unsupported(f"{self.address} did not answer {method}: {failure}") from None
