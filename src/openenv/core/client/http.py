"""HTTP/1.1 requests as flows."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import h11

from openenv.core.client.flow import Flow, after
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown, Overdue, Stream, WaitLimits
from openenv.core.protocol.messages import MIB, TOO_LARGE, error_from_wire
from openenv.errors import ConnectionFailed, InvalidRequest, OpenEnvError, Unauthorized


def reply_too_large(limit: int) -> OpenEnvError:
    return OpenEnvError(
        f"The call ran, but its reply is over this client's limit of {limit / MIB:g} MiB. "
        "Raise max_message_size_mb.",
        code=TOO_LARGE,
    )


@dataclass
class Response:
    """A whole HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            return None

    def failure(self, address: Address) -> Exception:
        """The error that this response stands for."""
        body = self.json()
        error = body.get("error") if isinstance(body, dict) else None
        if isinstance(error, dict) and "code" in error:
            return error_from_wire(error)
        if self.status >= 500:
            return LinkDown(f"HTTP status {self.status}")  # A proxy cannot reach the server.
        if self.status == 413:
            return InvalidRequest(
                f"A proxy at {address} finds the request too large.", code=TOO_LARGE
            )
        if self.status in (401, 403):
            return Unauthorized(f"{address} refused the request with HTTP status {self.status}.")
        return ConnectionFailed(
            f"{address} answered with HTTP status {self.status}. Check that the URL is that of "
            "an environment's server.",
            details={"status": self.status},
        )


class HttpConnection:
    """One HTTP/1.1 connection, whose requests carry the client's headers and token."""

    def __init__(self, stream: Stream, address: Address, options: ClientOptions) -> None:
        self.stream = stream
        self.address, self._options = address, options
        self._state = h11.Connection(h11.CLIENT)

    @staticmethod
    def open(
        address: Address, options: ClientOptions, deadline: float | None
    ) -> Flow[HttpConnection]:
        return HttpConnection((yield from Stream.open(address, deadline)), address, options)

    @property
    def leftover(self) -> bytes:
        """What followed a response that switched protocols."""
        return self._state.trailing_data[0]

    @property
    def reusable(self) -> bool:
        return self._state.our_state is h11.DONE and self._state.their_state is h11.DONE

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, limits: WaitLimits
    ) -> Flow[Response]:
        if self.reusable:
            self._state.start_next_cycle()
        fields = {"host": self.address.authority}
        if self.address.credentials:
            fields["authorization"] = self.address.credentials
        fields |= {name.lower(): value for name, value in self._options.headers.items()}
        if self._options.token:
            fields["authorization"] = f"Bearer {self._options.token}"
        if method == "POST":
            fields["content-length"] = str(len(body))
        head = h11.Request(
            method=method,
            target=self.address.prefix + path,
            headers=[*(fields | dict(headers)).items()],
        )
        events = (head, h11.Data(body), h11.EndOfMessage())
        if not self.stream.write(b"".join(self._state.send(event) or b"" for event in events)):
            yield from self.stream.drain(limits)
        try:
            return (yield from self._response(limits))
        except h11.RemoteProtocolError:
            raise LinkDown("the connection closed before a whole HTTP response") from None

    def _response(self, limits: WaitLimits) -> Flow[Response]:
        response, chunks, size = Response(0, {}, b""), [], 0
        while True:
            event = self._state.next_event()
            if event is h11.NEED_DATA:
                yield from self.stream.wait(limits)
                if (data := self.stream.read(1 << 17)) is not None:
                    self._state.receive_data(data)
            elif isinstance(event, h11.Response | h11.InformationalResponse):
                response.status = event.status_code
                response.headers = {
                    key.decode(): one.decode("latin-1") for key, one in event.headers
                }
                if response.status == 101:
                    return response
            elif isinstance(event, h11.Data):
                size += len(event.data)
                if size > self._options.max_message_bytes + 4096:
                    raise reply_too_large(self._options.max_message_bytes)
                chunks.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                response.body = b"".join(chunks)
                return response
            else:
                raise LinkDown("the server closed the connection")


def fetch(
    address: Address,
    options: ClientOptions,
    method: str,
    path: str,
    timeout: float,
    headers: Mapping[str, str] | None = None,
    body: bytes = b"",
) -> Flow[Any]:
    """Make one request on a connection of its own, and return its JSON."""
    limits = WaitLimits(after(timeout))
    connection = yield from HttpConnection.open(address, options, limits.deadline)
    with contextlib.closing(connection.stream):
        try:
            response = yield from connection.request(method, path, headers or {}, body, limits)
        except Overdue:
            raise LinkDown(f"no answer within {timeout:g} s") from None
    if response.status != 200:
        raise response.failure(address)
    return response.json()
