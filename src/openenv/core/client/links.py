"""The two links over which a session's messages travel: a WebSocket, or HTTP requests."""

from __future__ import annotations

import base64
import hashlib
import os
import socket
from collections.abc import Mapping

from openenv.core._util import polling
from openenv.core.client.flow import QUICK_SECONDS, Flow
from openenv.core.client.http import HttpConnection, reply_too_large
from openenv.core.client.options import ClientOptions
from openenv.core.client.stream import Address, LinkDown, Stream, WaitLimits
from openenv.core.protocol import frames
from openenv.core.protocol.messages import MEDIA_TYPE, SUBPROTOCOL
from openenv.errors import ConnectionFailed

#: RFC 6455, section 1.3.
_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def _accept_for(key: bytes) -> str:
    digest = hashlib.sha1(key + _ACCEPT_SUFFIX, usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class WebSocketLink:
    """One WebSocket. Its methods raise ``LinkDown`` once it has broken."""

    def __init__(self, stream: Stream, buffered: bytes, limit: int, binary: bool) -> None:
        #: Whether the server took up our subprotocol.
        self.binary = binary
        #: Messages sent and not yet answered, which a cancelled call leaves behind.
        self.unanswered = 0
        self.sock = stream.sock
        self.stream = stream
        self.limit = limit
        self.reader = frames.FrameReader(limit, buffered)
        self.early: list[tuple[int, bytes | bytearray]] = []
        #: Waits so many milliseconds for bytes. None with TLS, which may hold some back.
        self.poll = polling.reader_poll(self.sock) if type(self.sock) is socket.socket else None
        self.waiter, self.wanted = polling.Waiter(QUICK_SECONDS), ((self.sock, False),)
        #: The memory of the last two long replies. The later one is still the latest result.
        self._rooms = bytearray(1), bytearray(1)

    @staticmethod
    def open(
        address: Address, options: ClientOptions, headers: Mapping[str, str], limits: WaitLimits
    ) -> Flow[WebSocketLink]:
        """Connect to ``/ws``, offering the binary wire, or raise the server's refusal."""
        key = base64.b64encode(os.urandom(16))
        upgrade = {
            **headers,
            "upgrade": "websocket",
            "connection": "Upgrade",
            "sec-websocket-key": key.decode(),
            "sec-websocket-version": "13",
            "sec-websocket-protocol": SUBPROTOCOL,
        }
        connection = yield from HttpConnection.open(address, options, limits.deadline)
        try:
            response = yield from connection.request("GET", "/ws", upgrade, b"", limits)
            if response.status != 101:
                raise response.failure(address)
            if response.headers.get("sec-websocket-accept") != _accept_for(key):
                raise ConnectionFailed(
                    f"{address} answered with a wrong Sec-WebSocket-Accept. "
                    'If a proxy caches or rewrites the upgrade, pass transport="http".'
                )
        except BaseException:
            connection.stream.close()
            raise
        binary = response.headers.get("sec-websocket-protocol") == SUBPROTOCOL
        limit = options.max_message_bytes
        return WebSocketLink(connection.stream, connection.leftover, limit, binary)

    def send(self, message: bytes) -> bool:
        """Start sending. Return whether the socket took it all."""
        self.unanswered += 1
        opcode = frames.BINARY if self.binary else frames.TEXT
        return self.stream.write(frames.masked_frame(opcode, message))

    def round_trip(self, message: bytes, limits: WaitLimits) -> Flow[bytes | bytearray]:
        """Send ``message``, unless it is already under way, and return its reply."""
        if self.unanswered or not self.send(message):
            yield from self.stream.drain(limits)
        while (reply := self._take()) is None:
            yield from self.stream.wait(limits)
            if (data := self.stream.read(self.reader.wanted)) == b"":
                raise LinkDown("the server closed the connection")
            if data and (whole := self.reader.feed(data)) is not None:
                reply = frames.BINARY, whole
                break
        self.unanswered -= 1
        if reply[0] == frames.OVERSIZED:
            raise reply_too_large(self.limit)
        return reply[1]

    def room(self, size: int) -> memoryview:
        """Return memory for a long reply of about ``size`` bytes, or a little more."""
        # New memory costs a page fault for each 4 KiB, which is far more than the read does.
        room = self._rooms[0]
        try:
            room.append(room.pop())  # It cannot change size while an earlier reply is in use.
        except BufferError:
            room = bytearray()
        if not size <= len(room) <= 2 * size:
            room = bytearray(size + size // 8)
        self._rooms = self._rooms[1], room
        return memoryview(room)

    def read_on(self, start: bytes | memoryview, patience: float) -> memoryview:
        """Block for the rest of a reply's frame. Return less if the link stalls or breaks."""
        if not len(start) < (size := frames.announced(start)) <= self.limit:
            return memoryview(start)
        # If the start lies in a room that is large enough, the rest is read in place.
        data, have = memoryview(memoryview(start).obj)[:size], len(start)
        if len(data) < size:
            data = self.room(size)[:size]
            data[:have] = start
        while have < size:
            try:
                if not (count := self.sock.recv_into(data[have:])):
                    break
                have += count
            except BlockingIOError:
                if not (self.poll and self.poll(patience * 1000)):
                    break
            except OSError as error:
                if error.errno is None:
                    raise
                break
        return data[:have]

    def greeting(self, limits: WaitLimits) -> Flow[bytes | bytearray]:
        self.unanswered += 1
        return self.round_trip(b"", limits)

    def answer_pings(self) -> None:
        """Answer pings on a link that no call is using. A failure waits for the next call."""
        try:
            self.reader.buffer += self.stream.read(self.reader.wanted) or b""
            if not self.early and (message := self._take()):
                self.early.append(message)
        except LinkDown:
            pass

    def last_message(self) -> bytes | bytearray | None:
        """Return a message that arrived before the link broke, if one did."""
        self.answer_pings()
        return self.early[0][1] if self.early else None

    def interrupt(self) -> None:
        """Break the link under a call that another thread or task is waiting on."""
        self.stream.shut_down()

    def close(self) -> None:
        self.stream.close()

    def _take(self) -> tuple[int, bytes | bytearray] | None:
        if self.early:
            return self.early.pop()
        try:
            while self.reader.buffer and (message := self.reader.next_message()):
                opcode, payload = message
                if opcode < frames.CLOSE:
                    return message
                if opcode == frames.PING:
                    self.stream.write(frames.masked_frame(frames.PONG, payload))
                elif opcode == frames.CLOSE:
                    self.stream.write(frames.masked_frame(frames.CLOSE, payload[:2]))
                    code = int.from_bytes(payload[:2], "big")
                    raise LinkDown(f"the server closed the WebSocket with code {code}")
        except frames.FramingError as error:
            raise LinkDown(f"the server sent {error}") from None
        return None


class HttpLink:
    """One HTTP connection, on which each message is a POST."""

    def __init__(self, connection: HttpConnection, headers: Mapping[str, str]) -> None:
        self._connection = connection
        self._headers = {**headers, "content-type": MEDIA_TYPE}
        self._used = False

    def round_trip(self, message: bytes, limits: WaitLimits) -> Flow[bytes | bytearray]:
        connection = self._connection
        if self._used and not connection.reusable:
            raise LinkDown("the connection cannot be used again")
        self._used = True
        path = "/sessions/current/call"
        response = yield from connection.request("POST", path, self._headers, message, limits)
        if response.status != 200 or response.headers.get("content-type") != MEDIA_TYPE:
            raise response.failure(connection.address)
        return response.body

    def answer_pings(self) -> None:
        """HTTP has no pings to answer."""

    def close(self) -> None:
        self._connection.stream.close()
