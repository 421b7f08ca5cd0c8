"""TLS contexts, each built once, and TLS inside a proxy's TLS."""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
import threading
from pathlib import Path

from openenv.core.client.stream import LinkDown, Stream
from openenv.errors import InvalidRequest

_building = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_building=threading.Lock()))


def tls_context(
    verify: bool | str | ssl.SSLContext, cert: tuple[str, ...] = (), *, with_usual: bool = False
) -> ssl.SSLContext:
    """Return the context for these files as they are now, so that a renewal takes effect.

    With ``with_usual``, the machine's authorities are trusted beside those of ``verify``.
    """
    if isinstance(verify, ssl.SSLContext):
        return verify
    usual = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    files = [file for file in (verify, *cert, *usual) if isinstance(file, str)]
    versions = tuple((file, os.path.exists(file) and os.path.getmtime(file)) for file in files)
    with _building:  # A vector's members all connect at once.
        return _build(verify, cert, with_usual, versions)


@functools.lru_cache(maxsize=16)
def _build(
    verify: bool | str, cert: tuple[str, ...], with_usual: bool, versions: object
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif verify is True or with_usual:
        context = ssl.create_default_context()
    if isinstance(verify, str):
        try:
            _trust(context, Path(verify))
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"verify finds no certificate in {verify}. ({error})") from None
    if cert:
        try:
            # Without a password, OpenSSL would stop to ask for one.
            context.load_cert_chain(cert[0], cert[1] if cert[1:] else None, password="")
        except OSError as error:
            raise InvalidRequest(
                f"cert needs a certificate and its key, in PEM, but {' and '.join(cert)} gave: "
                f"{error}. For a key with a passphrase, pass an SSLContext as verify."
            ) from None
    return context


def _trust(context: ssl.SSLContext, path: Path) -> None:
    if path.is_dir():
        return context.load_verify_locations(capath=path)
    data = path.read_bytes()
    # PEM is ASCII, whatever encoding an editor saved it in. Anything else may be DER.
    text = data.replace(b"\0", b"").decode("ascii", "ignore")
    pem = "\n".join(line.strip() for line in text.splitlines() if line.strip())
    return context.load_verify_locations(cadata=pem if "-----BEGIN" in pem else data)


class NestedTlsStream(Stream):
    """TLS to the server, over a socket that is itself TLS to a proxy."""

    def __init__(self, sock: ssl.SSLSocket, context: ssl.SSLContext, host: str) -> None:
        """Shake hands by blocking, as ``wrap_socket`` does, and close ``sock`` if that fails."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        try:
            self._inner = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
            self._shake_hands(sock)
        except BaseException:
            sock.close()
            raise
        super().__init__(sock)

    def _shake_hands(self, sock: ssl.SSLSocket) -> None:
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return self._inner.do_handshake()  # Its last message goes with the first write.
            sock.sendall(self._outgoing.read())
            if not self._incoming.write(sock.recv(1 << 16)):
                raise LinkDown("the connection closed during the TLS handshake")

    def write(self, data: bytes) -> bool:
        try:
            self._inner.write(data)
        except ssl.SSLError as error:
            raise self._broken_by(error) from None
        return super().write(self._outgoing.read())

    def read(self, size: int = 65536) -> bytes | None:
        if not (data := super().read(size)):
            return data
        self._incoming.write(data)
        parts = []
        try:
            while part := self._inner.read(1 << 16):
                parts.append(part)
        except ssl.SSLWantReadError:
            return b"".join(parts) or None
        except ssl.SSLError as error:
            raise self._broken_by(error) from None
        return b"".join(parts)
