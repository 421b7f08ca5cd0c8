"""What a client's constructor chose."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from openenv.core.client.proxies import Proxy
from openenv.errors import InvalidRequest

_Path: TypeAlias = str | os.PathLike[str]
Verify: TypeAlias = bool | _Path | ssl.SSLContext
Cert: TypeAlias = _Path | tuple[_Path, _Path] | None

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+")


@dataclass(frozen=True)
class Route:
    """The way to a server: the client's ``proxy``, ``verify`` and ``cert``, checked."""

    #: True leaves the choice to the environment's variables, and False means none.
    proxy: Proxy | bool = True
    verify: bool | str | ssl.SSLContext = True
    #: The certificate's file, and its key's if that is another.
    cert: tuple[str, ...] = ()
    #: A server on this machine is reached by its Unix socket, if it has one.
    unix: bool = True

    @staticmethod
    def read(proxy: str | bool | None, verify: Verify, cert: Cert) -> Route:
        """Check the keywords, or raise ``InvalidRequest``."""
        files = () if cert is None else cert if isinstance(cert, tuple | list) else (cert,)
        if len(files) > 2:
            raise InvalidRequest("cert takes one file, or a pair: the certificate and its key.")
        if files and isinstance(verify, ssl.SSLContext):
            raise InvalidRequest("Load cert into the SSLContext that you give as verify.")
        if proxy is None:
            proxy = True
        return Route(
            Proxy.parse(proxy, "proxy=") if proxy and proxy is not True else bool(proxy),
            verify if isinstance(verify, bool | ssl.SSLContext) else _existing(verify, "verify"),
            tuple(_existing(file, "cert") for file in files),
        )


def _existing(path: object, keyword: str) -> str:
    """Return an absolute path, since a link may be opened again from another folder."""
    if not isinstance(path, str | os.PathLike) or "-----BEGIN" in str(path):
        raise InvalidRequest(f"{keyword} takes the path of a file of certificates.")
    if not os.path.exists(os.path.expanduser(path)):
        raise InvalidRequest(f"{keyword} names {os.fspath(path)!r}, which does not exist.")
    return os.path.abspath(os.path.expanduser(path))


@dataclass(frozen=True)
class ClientOptions:
    """A client's transport, credentials and limits. Bad ones raise ``InvalidRequest``."""

    transport: str
    token: str | None
    headers: Mapping[str, str]
    connect_timeout: float
    message_timeout: float | None
    reconnect_timeout: float
    max_message_bytes: int
    ping_interval: float | None
    ping_timeout: float | None
    recover: bool = False
    route: Route = field(default_factory=Route)

    def __post_init__(self) -> None:
        if self.transport not in ("ws", "http"):
            raise InvalidRequest(f'transport must be "ws" or "http", not {self.transport!r}.')
        for text in (self.token or "", *self.headers, *self.headers.values()):
            if not (isinstance(text, str) and text.isascii() and text.isprintable()):
                raise InvalidRequest("The token and the headers must be printable ASCII.")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise InvalidRequest(f"{name!r} cannot be the name of an HTTP header.")
            if value != value.strip():
                raise InvalidRequest(f"The header {name} must not begin or end with a space.")
