"""Hosts, and the URLs that reach them."""

from __future__ import annotations

import ipaddress
import re


def is_loopback(host: str) -> bool:
    """Whether ``host`` is surely this machine. A resolver may send ``NAME.localhost`` elsewhere."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def without_secrets(url: str) -> str:
    """Return a URL, however malformed, with no user, password or query."""
    return re.sub(r"(?s)^(\s*\w+://)?.*@", r"\1", url).partition("?")[0]
