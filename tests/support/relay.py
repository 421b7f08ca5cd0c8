"""A loopback TCP relay that cuts, stalls or delays what passes through it."""

import asyncio
import contextlib
import random
import socket
import struct
import threading


class Relay:
    """Forwards to ``port``. With ``cut_within``, it cuts each link after a random byte count."""

    def __init__(self, port, *, cut_within=None, delay=0.0, seed=0):
        self.target = port
        self.cut_within = cut_within
        #: Seconds added in each direction.
        self.delay = delay
        self.refusing = False
        #: HTTP statuses with which to answer the next connections, as a proxy might.
        self.statuses = []
        self.cuts = self.connections = 0
        #: Set to "request" or "reply" to cut when bytes next go that way, and lose them.
        self.cut_at = None
        self._rng = random.Random(seed)
        self._links = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512))
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *error):
        async def stop():
            self._server.close()
            for link in list(self._links):
                self._abort(link)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            await asyncio.gather(*others, return_exceptions=True)

        self._call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Reset every open link."""

        async def cut():
            for link in list(self._links):
                self._abort(link)

        self._call(cut())

    def stall(self):
        """Make every open link swallow its bytes, with neither end told."""
        for link in list(self._links):
            self._links[link] = "stalled"

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _abort(self, link):
        self._links.pop(link, None)
        for writer in link:
            with contextlib.suppress(OSError):
                linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, linger
                )
            writer.transport.abort()

    async def _serve(self, client_reader, client_writer):
        self.connections += 1
        try:
            if self.statuses:
                head = b"HTTP/1.1 %d No\r\ncontent-length: 0\r\n\r\n" % self.statuses.pop()
                await client_reader.read(1 << 16)
                client_writer.write(head)
                client_writer.close()
                return
            if self.refusing:
                raise ConnectionRefusedError
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target)
        except OSError:
            client_writer.transport.abort()
            return
        link = (client_writer, server_writer)
        self._links[link] = "open"
        budget = [self._rng.randrange(self.cut_within) if self.cut_within else float("inf")]
        await asyncio.gather(
            self._pump(link, client_reader, server_writer, budget, "request"),
            self._pump(link, server_reader, client_writer, budget, "reply"),
        )
        if self._links.get(link) == "open":
            del self._links[link]

    async def _pump(self, link, reader, writer, budget, direction):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                if self._links.get(link) != "open":
                    continue
                if self.cut_at == direction:
                    self.cut_at, budget[0] = None, 0
                if len(data) > budget[0]:
                    writer.write(data[: budget[0]])
                    self.cuts += 1
                    self._abort(link)
                    return
                budget[0] -= len(data)
                if self.delay:
                    self._loop.call_later(self.delay, writer.write, data)
                else:
                    writer.write(data)
                    await writer.drain()
        if self._links.get(link) == "open":
            self._loop.call_later(self.delay, writer.close)
