"""HTTP/1.1 requests as flows."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import h11

from openenv.core._util.addresses import without_secrets
from openenv.core.client.dialing import open_stream, proxy_for
from openenv.core.client.flow import Flow, after
from openenv.core.client.options import ClientOptions
from openenv.core.client.proxies import NoTunnel, Proxy
from openenv.core.client.stream import (
    CERTIFICATE_WANTED,
    Address,
    LinkDown,
    Overdue,
    Stream,
    WaitLimits,
)
from openenv.core.protocol.messages import MIB, TOO_LARGE, error_from_wire
from openenv.errors import ConnectionFailed, InvalidRequest, OpenEnvError, Unauthorized

_REDIRECTS = (301, 302, 303, 307, 308)
_HOW_TO_SIGN_IN = "Pass what it wants as token=, as headers= or in the URL."


class Moved(ConnectionFailed):
    """The server is now at ``address``."""

    address: Address


class Throttled(ConnectionFailed):
    """Something on the way asks for another try, no sooner than ``pause`` seconds from now."""

    pause = 0.0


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
    #: Which of the server's paths was asked for.
    path: str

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
        said, details = (
            f"{address} answered with HTTP status {self.status}",
            {"status": self.status},
        )
        if self.status in (408, 429):
            throttled = Throttled(f"{said}, so a proxy limits requests to it.", details=details)
            seconds = self.headers.get("retry-after", "")
            throttled.pause = float(seconds) if seconds.isdecimal() else 0.0
            return throttled
        if self.status in (401, 403):
            # Starlette refuses a WebSocket in this way at any path that it does not know.
            doubt = " Or the URL's path is wrong." * (self.status == 403 and not self.body)
            return Unauthorized(
                f"{address} refused the request with HTTP status {self.status}. "
                f"{_HOW_TO_SIGN_IN}{doubt}"
            )
        if self.status in _REDIRECTS and "location" in self.headers:
            return self._redirection(address)
        fix = "Check that the URL is that of an environment's server."
        if self.status == 200:
            fix = f"It sent a page of its own, such as one to sign in. {_HOW_TO_SIGN_IN} {fix}"
        elif self.status == 400 and b"SSL certificate" in self.body:  # nginx's words, as are these.
            fix = f"The cause is that {CERTIFICATE_WANTED}."
        elif self.status == 400 and b"HTTPS port" in self.body:
            fix = "That port takes TLS, so use https://."
        return ConnectionFailed(f"{said}. {fix}", details=details)

    def _redirection(self, address: Address) -> Exception:
        """Tell a server that has moved from a sign-in page, which is at some other path."""
        location = self.headers["location"]
        with contextlib.suppress(ValueError, InvalidRequest):
            url = urlsplit(urljoin(f"{address}{self.path}", location))
            if (path := url.path.rstrip("/")).endswith(self.path):
                new = Address.parse(url._replace(path=path.removesuffix(self.path)).geturl())
                moved = Moved(f"{address} has moved to {new}. If you trust that, use its URL.")
                moved.address = dataclasses.replace(
                    new, user_info=address.user_info, query=new.query or address.query
                )
                return moved
        return Unauthorized(
            f"{address} redirects to {without_secrets(location.partition('?')[0])[:200]!r}, which "
            f"may be a page to sign in. {_HOW_TO_SIGN_IN}"
        )


class HttpConnection:
    """One HTTP/1.1 connection, whose requests carry the client's headers and token."""

    def __init__(
        self, stream: Stream, address: Address, options: ClientOptions, via: Proxy | None = None
    ) -> None:
        self.stream = stream
        self.address, self._options = address, options
        #: The proxy that forwards each request, if the stream ends there.
        self._via = via
        self._state = h11.Connection(h11.CLIENT)

    @staticmethod
    def open(
        address: Address, options: ClientOptions, deadline: float | None
    ) -> Flow[HttpConnection]:
        route = options.route
        try:
            stream, via = (yield from open_stream(address, route, deadline)), None
        except NoTunnel:
            if address.tls or options.transport != "http":
                raise
            stream = yield from open_stream(address, route, deadline, tunnel=False)
            via = proxy_for(address, route)
        return HttpConnection(stream, address, options, via)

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
        if credentials := self.address.credentials:
            fields["authorization"] = credentials
        fields |= {name.lower(): value for name, value in self._options.headers.items()}
        if self._options.token:
            fields["authorization"] = f"Bearer {self._options.token}"
        if method == "POST":
            fields["content-length"] = str(len(body))
        target = self.address.target(path)
        if self._via:
            target = f"http://{self.address.authority}{target}"
            fields |= {**self._via.headers, "cache-control": "no-store"}
        head = h11.Request(
            method=method, target=target, headers=[*(fields | dict(headers)).items()]
        )
        events = (head, h11.Data(body), h11.EndOfMessage())
        if not self.stream.write(b"".join(self._state.send(event) or b"" for event in events)):
            yield from self.stream.drain(limits)
        try:
            response = yield from self._response(path, limits)
        except h11.RemoteProtocolError:
            raise LinkDown("the connection closed before a whole HTTP response") from None
        if self._via and response.status in (403, 407, 502, 503) and response.json() is None:
            raise self._via.refusal(response.status, self.address, tunnel=False)
        return response

    def _response(self, path: str, limits: WaitLimits) -> Flow[Response]:
        response, chunks, size = Response(0, {}, b"", path), [], 0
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
    if response.status != 200 or (answer := response.json()) is None:
        raise response.failure(address)
    return answer
