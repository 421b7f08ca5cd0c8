"""The way into a client for this project's own adapters and tools. It is not public."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from openenv.core.client.flow import Flow
from openenv.core.client.opening import Session
from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient

ClientT = TypeVar("ClientT", bound=EnvClient[Any, Any, Any])


class ClientFlows(Generic[ClientT]):
    """A client's calls as flows, for ``flow.run`` or a ``Batch``, and its ``connection``.

    The flows raise what the client's own methods raise. This object keeps the client alive, so a
    transport must not hold one: a client that is dropped would then keep its session.
    """

    def __init__(self, client: ClientT) -> None:
        self.client, self.connection = client, client._connection

    @property
    def session(self) -> Session | None:
        """The open session, with its address and options, if there is one."""
        return self.connection.session

    def play(self, op: str, data: Any) -> Flow[StepResult[Any]]:
        """Send a ``reset``, ``step`` or ``restore``, and parse its result as the client does."""
        return self.client._play(op, data)

    def ask(self, op: str, data: Any = None) -> Flow[Any]:
        """Send any operation, and return its data: in JSON form, if the client asks for that."""
        return self.client._ask(op, data)

    def close(self) -> Flow[None]:
        """End the session, and stop a server that no other client uses."""
        return self.client._close()

    def abandon(self) -> None:
        """Like ``close``, without waiting for the session to end."""
        self.connection.abandon()
        self.client._leave_lease()

    def sibling(self) -> ClientT:
        """Return a new client of the same servers, with no session yet and no wrappers."""
        return self.client._sibling()


def declared_action(client_cls: type[EnvClient[Any, Any, Any]]) -> type[Any] | None:
    """Return the action class among a client's type arguments, if it names one."""
    declared = client_cls._models[0]
    return declared if isinstance(declared, type) and declared is not Any else None
