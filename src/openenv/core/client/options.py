"""What a client's constructor chose."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from openenv.core.client.route import Route
from openenv.errors import InvalidRequest

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+")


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
