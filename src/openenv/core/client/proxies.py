"""Which proxy a connection takes, and a tunnel through it."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from openenv.core._util.addresses import is_loopback, without_secrets
from openenv.core._util.retries import is_passing_status
from openenv.core.client.stream import Address, Blocked, LinkDown, basic_credentials
from openenv.errors import InvalidRequest

_USUAL_PORTS = {"http": 80, "https": 443} | dict.fromkeys(
    ("socks5", "socks5h", "socks4", "socks4a"), 1080
)
#: SOCKS 5's replies for a general failure, and for a host that is down or too slow.
_PASSING_SOCKS_REPLIES = (1, 3, 4, 5, 6)


class NoTunnel(Blocked):
    """The proxy's rules forbid a tunnel to the server. It may still forward plain requests."""


@dataclass(frozen=True)
class Proxy:
    """A proxy, and the variable or keyword that named it."""

    scheme: str
    host: str
    port: int
    named_by: str
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @staticmethod
    def parse(url: str, named_by: str) -> Proxy:
        """Read a proxy's URL, or raise ``InvalidRequest``."""
        text = str(url).strip()
        with contextlib.suppress(ValueError, KeyError):
            parts = urlsplit(text if "://" in text else f"http://{text}")
            usual_port = _USUAL_PORTS[parts.scheme]
            # An @ outside the authority means that a password was cut at a / or a #.
            if parts.hostname and " " not in text and text.count("@") == parts.netloc.count("@"):
                host = parts.hostname.encode("idna").decode()
                user, password = (one and unquote(one) for one in (parts.username, parts.password))
                return Proxy(parts.scheme, host, parts.port or usual_port, named_by, user, password)
        raise InvalidRequest(
            f"{named_by} gives {without_secrets(text)!r}, which is not a proxy's URL, such as "
            f"http://proxy:3128. The schemes are {', '.join(_USUAL_PORTS)}. In a password, "
            "write / as %2F and # as %23."
        )

    def __str__(self) -> str:
        return f"the proxy {self._url('')} (from {self.named_by})"

    @property
    def with_secrets(self) -> str:
        """The URL in full, for another library."""
        user, password = (quote(one or "", safe="") for one in (self.user, self.password))
        return self._url(f"{user}:{password}@" if user else "")

    def _url(self, user_info: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{user_info}{host}:{self.port}"

    @property
    def headers(self) -> dict[str, str]:
        if not self.user:
            return {}
        return {"proxy-authorization": basic_credentials(self.user, self.password)}

    def way_around(self, address: Address) -> str:
        """Say how to reach the server without this proxy."""
        if self.named_by == "proxy=":
            return "If the server needs no proxy, pass proxy=False"
        return f"If the server needs no proxy, add {address.host} to NO_PROXY"

    def refusal(self, status: int, address: Address, *, tunnel: bool = True) -> LinkDown:
        """Return the failure that the proxy's own HTTP status stands for."""
        if status == 407:
            return Blocked(
                f"{self} {'refused its' if self.user else 'asks for a'} user and password. "
                "Give them as in http://USER:PASSWORD@HOST:PORT"
            )
        if is_passing_status(status):
            return LinkDown(
                f"{self} answered with HTTP status {status}. {self.way_around(address)}"
            )
        fix = "Ask its administrator to allow that host and port"
        if tunnel and address.port != 443:
            fix = "Many allow only port 443, so serve with TLS there"
            fix += "" if address.tls else ', or pass transport="http"'
        return NoTunnel(
            f"{self} refuses to connect to {address.host} on port {address.port} (HTTP status "
            f"{status}). {fix}. {self.way_around(address)}"
        )


def proxy_from_environment(address: Address) -> Proxy | None:
    """Return the proxy that the usual variables name for a server. Loopback never has one."""
    if is_loopback(address.host) or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    import urllib.request

    named = urllib.request.getproxies()
    exceptions = re.findall(r"[^\s,;]+", named.get("no", ""))
    if "*" in exceptions or any(_covers(one, address) for one in exceptions):
        return None
    for scheme in ("https" if address.tls else "http", "all"):
        if named.get(scheme, "").strip():
            return Proxy.parse(named[scheme], f"{scheme.upper()}_PROXY")
    return None


def _covers(exception: str, address: Address) -> bool:
    """Whether one entry of ``NO_PROXY`` holds the server. urllib knows names, but no ranges."""
    import urllib.request

    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(exception.strip("[]"), strict=False)
        return ipaddress.ip_address(address.host) in network
    by_name = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(by_name(address.host_and_port, {"no": exception.removeprefix("*")}))


def ask_for_tunnel(sock: socket.socket, proxy: Proxy, address: Address) -> None:
    """Have an HTTP proxy, to which ``sock`` leads, connect it to the server."""
    import http.client

    fields = {"host": address.host_and_port, **proxy.headers}
    lines = [f"CONNECT {address.host_and_port} HTTP/1.1", *map(": ".join, fields.items())]
    sock.sendall("\r\n".join([*lines, "", ""]).encode())
    with http.client.HTTPResponse(sock, method="CONNECT") as response:
        try:
            response.begin()
        except (http.client.HTTPException, ConnectionError):
            raise LinkDown(f"{proxy} gave no HTTP answer. Check its scheme and its port") from None
    if response.status // 100 != 2:
        raise proxy.refusal(response.status, address)


def socks_tunnel(proxy: Proxy, address: Address, timeout: float | None) -> socket.socket:
    """Return a socket that a SOCKS proxy has connected to the server."""
    import python_socks
    import python_socks.sync

    kind = python_socks.ProxyType["SOCKS5" if "5" in proxy.scheme else "SOCKS4"]
    # The proxy looks the name up, as a cluster's names are known only inside it.
    client = python_socks.sync.Proxy(
        kind, proxy.host, proxy.port, proxy.user, proxy.password, rdns=proxy.scheme != "socks4"
    )
    try:
        return client.connect(address.host, address.port, timeout)
    except python_socks.ProxyConnectionError as error:
        raise (error.__cause__ or error) from None
    except python_socks.ProxyError as error:
        if "authenticat" in str(error).lower():
            raise Blocked(f"{proxy} refused: {error}. Check its user and password") from None
        passing = error.error_code is None or error.error_code in _PASSING_SOCKS_REPLIES
        failure = LinkDown if passing else Blocked
        raise failure(f"{proxy} could not connect: {error}. {proxy.way_around(address)}") from None
