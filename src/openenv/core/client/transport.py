"""The seam between a client and its server: send a request, connect, close."""

from __future__ import annotations

from abc import ABC, abstractmethod

from openenv.core.client.flow import Flow
from openenv.core.protocol.messages import Reply, Request


class Transport(ABC):
    """Carries one client's requests to a session. Each method returns a flow.

    The client holds its lock around each ``call`` and ``connect``. So a transport needs no lock,
    and may turn one request into several with no other caller's in between.
    """

    @abstractmethod
    def call(self, request: Request) -> Flow[Reply]:
        """Run a request exactly once, connecting first if need be, and return its reply.

        Raises:
            OpenEnvError: The error that the server answered with, or why no answer came.
        """

    @abstractmethod
    def connect(self) -> Flow[None]:
        """Open a session, unless one is open.

        Raises:
            OpenEnvError: No server could be reached, or none would give a session.
        """

    @abstractmethod
    def close(self, *, idle: bool = True) -> Flow[None]:
        """End the session, if one is open. A later reset opens another.

        Args:
            idle: False if another thread's or task's call is still under way.
        """


class TransportWrapper(Transport):
    """A transport that passes everything on to ``inner``. Override what should differ."""

    #: The next transport towards the server. It is set when the wrapper is added to a client.
    inner: Transport

    def call(self, request: Request) -> Flow[Reply]:
        return self.inner.call(request)

    def connect(self) -> Flow[None]:
        return self.inner.connect()

    def close(self, *, idle: bool = True) -> Flow[None]:
        return self.inner.close(idle=idle)
