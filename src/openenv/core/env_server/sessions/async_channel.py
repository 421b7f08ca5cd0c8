"""The front's end of a channel, driven by its event loop."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable, Sequence

from openenv.core.worker.ipc.channel import Channel, Kind, Message


class AsyncChannel:
    """Sends and receives a channel's messages without blocking the front's event loop."""

    def __init__(
        self,
        sock: socket.socket,
        on_message: Callable[[Message], None],
        on_end: Callable[[], None],
    ) -> None:
        sock.setblocking(False)
        self._channel = Channel(sock)
        self._on_message, self._on_end = on_message, on_end
        self._loop = asyncio.get_running_loop()
        self._writing = False
        self.closed = False
        self._loop.add_reader(sock.fileno(), self._read)

    def send(self, kind: Kind, payload: bytes = b"", sockets: Sequence[socket.socket] = ()) -> None:
        """Send without blocking. If the peer is gone, ``on_end`` reports it soon after."""
        if self.closed:
            for sock in sockets:
                sock.close()
        else:
            self._write(lambda: self._channel.send(kind, payload, sockets))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._channel.sock.fileno())
            self._loop.remove_writer(self._channel.sock.fileno())
            self._channel.close()

    def _write(self, write: Callable[[], bool]) -> None:
        try:
            more = not write()
        except ConnectionError:
            more = False
        except OSError:  # Too many descriptors are in flight. The peer will take some.
            more = True
        if more and not self._writing:
            self._loop.add_writer(self._channel.sock.fileno(), self._write, self._channel.flush)
        elif self._writing and not more:
            self._loop.remove_writer(self._channel.sock.fileno())
        self._writing = more

    def _read(self) -> None:
        try:
            message = self._channel.receive()
        except BlockingIOError:
            return
        except (EOFError, OSError):
            self.close()
            self._on_end()
        else:
            self._on_message(message)
