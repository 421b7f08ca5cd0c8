"""The seam between a client and its server."""

from __future__ import annotations

from abc import ABC, abstractmethod

from openenv.core.client.flow import Flow
from openenv.core.protocol.messages import Reply, Request


class Transport(ABC):
    """Carries one client's requests to a session, by itself or by wrapping another.

    The client holds its lock around each ``call``. So a transport needs no lock, and may turn one
    request into several with no other caller's in between.
    """

    #: In a wrapper, the next transport towards the server. ``Connection.wrap`` sets it.
    inner: Transport

    @abstractmethod
    def call(self, request: Request) -> Flow[Reply]:
        """Run a request exactly once, connecting first if need be, and return its reply.

        Raises:
            OpenEnvError: The error that the server answered with, or why no answer came.
        """
