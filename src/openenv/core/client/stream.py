"""A server's address, and non-blocking byte streams to it."""

from __future__ import annotations

import base64
import contextlib
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from urllib.parse import quote, unquote, urlsplit

from openenv.core._util import polling
from openenv.core._util.addresses import without_secrets
from openenv.core.client.flow import Flow, Wait, earliest, passed
from openenv.errors import InvalidRequest

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CERTIFICATE_ALERTS = ("ALERT_CERTIFICATE", "ALERT_BAD_CERTIFICATE", "ALERT_UNKNOWN_CA")
CERTIFICATE_WANTED = "it wants a client certificate that it trusts. Pass cert=(CERTIFICATE, KEY)"


class LinkDown(Exception):
    """The connection broke or could not be made. The session may well still be there."""


class Unreachable(LinkDown):
    """Nothing accepted the connection."""


class Blocked(Unreachable):
    """Something on the way refuses us until a setting changes. The message says which."""


class Overdue(Exception):
    """A deadline passed while waiting on a stream, which is still intact."""


def failure_of(error: OSError) -> LinkDown:
    """Return what a socket's error means, with the fix if it is one of TLS that will last."""
    reason = getattr(error, "reason", None) or ""
    if isinstance(error, ssl.SSLCertVerificationError):
        return Blocked(
            f"its certificate is not trusted ({reason}: {error.verify_message.rstrip('.')}). "
            "For a private authority, pass verify=CA_FILE or set SSL_CERT_FILE"
        )
    if any(alert in reason for alert in _CERTIFICATE_ALERTS):
        return Blocked(CERTIFICATE_WANTED)
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return Blocked("it does not answer in TLS. Try http:// in place of https://")
    return LinkDown(error.strerror or str(error))


def basic_credentials(user: str, password: str | None) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password or ''}".encode()).decode()


@dataclass(frozen=True)
class Address:
    """Where a server is, with any credentials and query that its URL held."""

    tls: bool
    host: str
    port: int
    prefix: str
    user_info: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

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
        if not host or " " in text or not (parts.path.isascii() and parts.path.isprintable()):
            raise InvalidRequest(
                f"{without_secrets(url)!r} is not a server's URL, such as http://127.0.0.1:8000."
            )
        return Address(
            tls,
            host,
            port,
            parts.path.rstrip("/").removesuffix("/ws"),
            parts.netloc.rpartition("@")[0],
            quote(parts.query, safe="%!$&'()*+,/:;=?@[]"),
        )

    @property
    def credentials(self) -> str | None:
        user, _, password = self.user_info.partition(":")
        return basic_credentials(unquote(user), unquote(password)) if user else None

    @property
    def with_secrets(self) -> str:
        """The URL to connect to. ``str`` gives the one to show."""
        start = f"{self.user_info}@" * bool(self.user_info) + self.authority
        return f"{'https' if self.tls else 'http'}://{start}{self.target('')}"

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(":443" if self.tls else ":80")

    def target(self, path: str) -> str:
        """Return what a request for one of the server's paths asks for."""
        return self.prefix + path + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.prefix}"


def shown_target(target: str) -> str:
    """Return a target as it may be printed or stored: a URL has no credentials and no query."""
    return str(Address.parse(target)) if "://" in target else target


@dataclass
class WaitLimits:
    """How long to wait on a stream: until ``deadline``, with a check after each silence."""

    deadline: float | None
    silence: float | None = None
    check: Callable[[], Flow[None]] | None = None


class Stream:
    """A non-blocking socket. Its methods raise ``LinkDown`` once it has broken."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.sock = sock
        self._tls = sock if isinstance(sock, ssl.SSLSocket) else None
        # Kept here, not in a flow, so that a cancelled call leaves no half-sent message behind.
        self.unsent = memoryview(b"")

    def write(self, data: bytes) -> bool:
        """Queue bytes and send what the socket takes. Return whether that was everything."""
        self.unsent = memoryview(bytes(self.unsent) + data if self.unsent else data)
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
        except BaseException as error:  # After any, bytes may have been read and dropped.
            raise self._broken_by(error) from None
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
            while self.unsent:
                self.unsent = self.unsent[self.sock.send(self.unsent) :]
        except _WOULD_BLOCK:
            return False
        except BaseException as error:  # Bytes may have gone uncounted, and must not go again.
            raise self._broken_by(error) from None
        return True

    def _broken_by(self, error: BaseException) -> BaseException:
        self.shut_down()
        match error:
            case ssl.SSLError() | OSError(errno=int()):
                return failure_of(error)
        return error  # Not the socket's: Ctrl-C, or a TimeoutError from the caller's alarm, say.
