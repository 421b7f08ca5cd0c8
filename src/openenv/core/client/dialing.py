"""Opens a stream to a server: directly or through a proxy, with or without TLS."""

from __future__ import annotations

import socket
import ssl
from time import monotonic

from openenv.core._util import polling, unix_sockets
from openenv.core.client import proxies
from openenv.core.client.flow import Flow, Offload
from openenv.core.client.options import Route
from openenv.core.client.proxies import Proxy
from openenv.core.client.stream import Address, Blocked, LinkDown, Stream, Unreachable, failure_of
from openenv.core.client.tls import NestedTlsStream, tls_context


def proxy_for(address: Address, route: Route) -> Proxy | None:
    return proxies.proxy_from_environment(address) if route.proxy is True else route.proxy or None


def open_stream(
    address: Address, route: Route, deadline: float | None, *, tunnel: bool = True
) -> Flow[Stream]:
    """Connect, or raise ``LinkDown``. Without ``tunnel``, the stream ends at the proxy."""
    timeout = None if deadline is None else max(0.05, deadline - monotonic())
    try:
        stream: Stream = yield Offload(lambda: _dial(address, route, timeout, tunnel))
    except OSError as error:
        failure = failure_of(error)
        if isinstance(failure, Blocked) or _may_pass(error):
            raise failure from None
        raise Unreachable(str(failure)) from None
    return stream


def _may_pass(error: OSError) -> bool:
    """Whether something was there and hung up, or a busy resolver asks for another try."""
    if isinstance(error, socket.gaierror):
        return error.errno == socket.EAI_AGAIN
    return isinstance(error, ConnectionResetError | ssl.SSLEOFError)


def _dial(address: Address, route: Route, timeout: float | None, tunnel: bool) -> Stream:
    context = tls_context(route.verify, route.cert) if address.tls else None
    if proxy := proxy_for(address, route):
        sock = _through(proxy, address, route, timeout, tunnel)
    else:
        sock = socket.create_connection((address.host, address.port), timeout)
        if route.unix and context is None:
            sock = unix_sockets.prefer(sock)
    polling.tune(sock)
    if context and isinstance(sock, ssl.SSLSocket):
        return NestedTlsStream(sock, context, address.host)
    return Stream(context.wrap_socket(sock, server_hostname=address.host) if context else sock)


def _through(
    proxy: Proxy, address: Address, route: Route, timeout: float | None, tunnel: bool
) -> socket.socket:
    try:
        if proxy.scheme.startswith("socks"):
            return proxies.socks_tunnel(proxy, address, timeout)
        sock = socket.create_connection((proxy.host, proxy.port), timeout)
        try:
            if proxy.scheme == "https":
                # The proxy gets a password, so it is checked even where the server is not.
                context = tls_context(route.verify or True, with_usual=True)
                sock = context.wrap_socket(sock, server_hostname=proxy.host)
            if tunnel:
                proxies.ask_for_tunnel(sock, proxy, address)
        except BaseException:
            sock.close()
            raise
        return sock
    except OSError as error:
        failure = LinkDown if _may_pass(error) else Blocked
        cause = failure_of(error)
        raise failure(f"no way through {proxy}: {cause}. {proxy.way_around(address)}") from None
