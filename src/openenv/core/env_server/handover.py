"""The one place that reaches into uvicorn: taking a WebSocket's socket away from it.

pyproject.toml bounds uvicorn's version for the sake of this file.
"""

from __future__ import annotations

import socket

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request

#: The ASGI extension. Its "take" returns the socket, or None if the link must be relayed.
EXTENSION = "openenv.handover"


class HandoverProtocol(WebSocketsSansIOProtocol):
    """uvicorn's WebSocket protocol, with a scope extension that gives the socket up."""

    _client_spoke = False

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
        self.stop_keepalive()
        self.transport.pause_reading()
        self.close_sent = True
        ours = self.transport.get_extra_info("socket")
        taken = socket.socket(fileno=socket.dup(ours.fileno()))
        self.transport.abort()
        return taken
