"""A server's address, and non-blocking byte streams to it."""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from urllib.parse import unquote, urlsplit

from openenv.core._util import polling
from openenv.core._util.addresses import is_loopback
from openenv.core.client.flow import Flow, Offload, Wait, earliest, passed
from openenv.errors import InvalidRequest

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class LinkDown(Exception):
    """The connection broke or could not be made. The session may well still be there."""


class Unreachable(LinkDown):
    """Nothing accepted the connection."""


class Overdue(Exception):
    """A deadline passed while waiting on a stream, which is still intact."""


def _basic(user: str, password: str | None) -> str:
    return "Basic " + base64.b64encode(unquote(f"{user}:{password or ''}").encode()).decode()


@dataclass(frozen=True)
class Address:
    """Where a server is, with any credentials that its URL held."""

    tls: bool
    host: str
    port: int
    prefix: str
    credentials: str | None = None

    @staticmethod
    def parse(url: str) -> Address:
        """Read a URL as people type it, or raise ``InvalidRequest``."""
        text = url.strip()
        try:
            parts = urlsplit(text if "://" in text else f"http://{text}")
            tls = {"http": False, "ws": False, "https": True, "wss": True}[parts.scheme]
            port = parts.port or (443 if tls else 80)
            host = (parts.hostname or "").encode("idna").decode()
        except (ValueError, KeyError):
            host = ""
        if not host or " " in text or not parts.path.isascii():
            raise InvalidRequest(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000.")
        credentials = _basic(parts.username, parts.password) if parts.username else None
        return Address(tls, host, port, parts.path.rstrip("/").removesuffix("/ws"), credentials)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.prefix}"

    def _proxy(self) -> str | None:
        if is_loopback(self.host) or not any(
            name.lower().endswith("_proxy") for name in os.environ
        ):
            return None
        import urllib.request

        if urllib.request.proxy_bypass(self.authority):
            return None
        return urllib.request.getproxies().get("https" if self.tls else "http")

    def dial(self, timeout: float | None) -> socket.socket:
        """Connect, through the proxy that ``HTTP_PROXY`` or ``HTTPS_PROXY`` names if any."""
        if proxy := self._proxy():
            import http.client

            via = Address.parse(proxy)
            tunnel = http.client.HTTPConnection(via.host, via.port, timeout)
            headers = {"Proxy-Authorization": via.credentials} if via.credentials else {}
            tunnel.set_tunnel(self.host, self.port, headers)
            tunnel.connect()
            sock: socket.socket = tunnel.sock
        else:
            sock = socket.create_connection((self.host, self.port), timeout)
        polling.tune(sock)
        if self.tls:
            sock = ssl.create_default_context().wrap_socket(sock, server_hostname=self.host)
        sock.setblocking(False)
        return sock


@dataclass
class WaitLimits:
    """How long to wait on a stream: until ``deadline``, with a check after each silence."""

    deadline: float | None
    silence: float | None = None
    check: Callable[[], Flow[None]] | None = None


class Stream:
    """A non-blocking socket. Its methods raise ``LinkDown`` once it has broken."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._tls = sock if isinstance(sock, ssl.SSLSocket) else None
        # Kept here, not in a flow, so that a cancelled call leaves no half-sent message behind.
        self._unsent = memoryview(b"")

    @staticmethod
    def open(address: Address, deadline: float | None) -> Flow[Stream]:
        timeout = None if deadline is None else max(0.05, deadline - monotonic())
        try:
            return Stream((yield Offload(lambda: address.dial(timeout))))
        except OSError as error:
            raise Unreachable(error.strerror or str(error)) from None

    def write(self, data: bytes) -> bool:
        """Queue bytes and send what the socket takes. Return whether that was everything."""
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        return self._push()

    def drain(self, limits: WaitLimits) -> Flow[None]:
        while not self._push():
            yield from self.wait(limits, write=True)

    def read(self, size: int = 65536) -> bytes | None:
        """Return what has arrived, None if nothing has, or no bytes at the end."""
        try:
            data = self.sock.recv(size)
        except _WOULD_BLOCK:
            return None
        except OSError as error:
            raise self._broken_by(error) from None
        except BaseException:
            self.shut_down()  # Bytes may have been read and dropped.
            raise
        if self._tls is not None and (decrypted := self._tls.pending()):
            data += self._tls.recv(decrypted)
        return data

    def wait(self, limits: WaitLimits, write: bool = False) -> Flow[None]:
        """Wait until the socket can be read or written, or raise ``Overdue``."""
        deadline, silence = limits.deadline, limits.silence
        while True:
            until = deadline if silence is None else monotonic() + silence
            if silence is not None and deadline is not None:
                until = earliest(until, deadline)
            if (yield Wait(self.sock, write, until)):
                return
            # A blocked event loop may report the deadline before the data that beat it.
            if polling.ready([(self.sock, write)], 0):
                return
            if passed(deadline):
                raise Overdue
            if limits.check is not None:
                try:
                    yield from limits.check()
                except LinkDown:
                    if not polling.ready([(self.sock, write)], 0):
                        raise

    def shut_down(self) -> None:
        """Make every later read and write fail, in any thread."""
        with contextlib.suppress(OSError):
            # Not TLS's own method, after which the socket would carry plain text.
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)

    def close(self) -> None:
        self.sock.close()

    def _push(self) -> bool:
        try:
            while self._unsent:
                self._unsent = self._unsent[self.sock.send(self._unsent) :]
        except _WOULD_BLOCK:
            return False
        except OSError as error:
            raise self._broken_by(error) from None
        except BaseException:
            self.shut_down()  # Bytes may have gone uncounted, and must not go again.
            raise
        return True

    def _broken_by(self, error: OSError) -> Exception:
        self.shut_down()
        if error.errno is None and not isinstance(error, ssl.SSLError):
            return error  # Not the socket's: a TimeoutError from the caller's alarm, say.
        return LinkDown(error.strerror or str(error))
