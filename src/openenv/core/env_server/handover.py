"""The one place that reaches into uvicorn: to take a socket from it, and to drop stalled ones.

pyproject.toml bounds uvicorn's version for the sake of this file.
"""

from __future__ import annotations

import asyncio
import socket

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request

from openenv.core._util import unix_sockets

#: The ASGI extension. Its "take" returns the socket, or None if the link must be relayed.
EXTENSION = "openenv.handover"
#: How long a request may take to arrive, and the bytes for which it gets each further second.
REQUEST_SECONDS = 10.0
_BYTES_PER_SECOND = 1024


def _show_as_loopback(protocol: H11Protocol | WebSocketsSansIOProtocol) -> bool:
    """Give a Unix socket's requests the port's addresses, which the sandbox and routes read.

    Return whether it is such a socket.
    """
    if not isinstance(name := protocol.transport.get_extra_info("sockname"), bytes):
        return False
    protocol.server = host, _ = unix_sockets.address_of(name)
    protocol.client = host, 0
    return True


class DeadlineProtocol(H11Protocol):
    """uvicorn's HTTP protocol, which here drops a connection whose request does not arrive."""

    _deadline: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_request()
        self._timer = self.loop.call_later(REQUEST_SECONDS, self._check)
        # Other users must come by the port, where a firewall's rules apply.
        sock = transport.get_extra_info("socket")
        if _show_as_loopback(self) and not unix_sockets.is_own_users(sock):
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Bounded, so that a large body which then stalls is not kept for hours.
        earned = self._deadline + len(data) / _BYTES_PER_SECOND
        self._deadline = min(earned, self.loop.time() + 6 * REQUEST_SECONDS)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._start_request()
        super().on_response_complete()

    def _start_request(self) -> None:
        self._deadline = self.loop.time() + REQUEST_SECONDS

    def _check(self) -> None:
        if self.transport.is_closing() or self.transport.get_protocol() is not self:
            return
        cycle = self.cycle
        awaited = cycle is None or cycle.response_complete or cycle.more_body
        if not awaited or self.flow.read_paused or self.transport.get_write_buffer_size():
            self._start_request()
        if self.loop.time() < self._deadline:
            self._timer = self.loop.call_at(self._deadline, self._check)
        else:
            self.transport.abort()


class HandoverProtocol(WebSocketsSansIOProtocol):
    """uvicorn's WebSocket protocol, with a scope extension that gives the socket up."""

    _client_spoke = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        _show_as_loopback(self)

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if self.response.status_code == 101 and self.scheme == "ws":
            self.scope["extensions"][EXTENSION] = {"take": self._take}

    def data_received(self, data: bytes) -> None:
        self._client_spoke |= self.handshake_initiated
        super().data_received(data)

    def _take(self) -> socket.socket | None:
        # Bytes that uvicorn has read, or has yet to write, would not go with the socket.
        if (
            self._client_spoke
            or self.transport.is_closing()
            or self.transport.get_write_buffer_size()
        ):
            return None
        try:
            descriptor = socket.dup(self.transport.get_extra_info("socket").fileno())
        except OSError:  # The front is out of descriptors, and relaying needs none.
            return None
        self.stop_keepalive()
        self.transport.pause_reading()
        self.close_sent = True
        taken = socket.socket(fileno=descriptor)
        self.transport.abort()
        return taken
