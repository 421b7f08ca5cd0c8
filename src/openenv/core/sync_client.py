"""A client whose calls always block."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, cast

from typing_extensions import TypeVar

from openenv.core.client.pending import finish
from openenv.core.client_types import StepResult
from openenv.core.env.arrays import NDArray

if TYPE_CHECKING:
    from openenv.core.env.description import ServedDescription

ActionT = TypeVar("ActionT", default=Any)
ObservationT = TypeVar("ObservationT", default=Any)
StateT = TypeVar("StateT", default=Any)
ClientT = TypeVar("ClientT", default=Any)
T = TypeVar("T")
_Call = Coroutine[Any, Any, T]


class _Calls(Protocol[ObservationT]):
    """The calls of an ``EnvClient``, whose module imports this one."""

    def reset(self, *args: Any, **options: Any) -> _Call[StepResult[ObservationT]]: ...
    def step(self, action: Any, **keywords: Any) -> _Call[StepResult[ObservationT]]: ...
    def restore(self, handle: str | bytes) -> _Call[StepResult[ObservationT]]: ...
    def describe(self) -> _Call[ServedDescription]: ...
    def render(self) -> _Call[NDArray]: ...
    def snapshot(self) -> _Call[str]: ...
    def __getattr__(self, name: str) -> Any: ...


class SyncEnvClient(Generic[ActionT, ObservationT, StateT, ClientT]):
    """What ``EnvClient.sync()`` returns. A subclass's own methods, async or not, block too.

    Each method takes and raises the same as ``EnvClient``'s.

    Args:
        client: The client to wrap, which stays at hand as ``async_client``.
    """

    def __init__(self, client: ClientT) -> None:
        self.async_client = client
        self._calls = cast("_Calls[ObservationT]", client)

    def reset(self, *args: Any, **options: Any) -> StepResult[ObservationT]:
        """Start an episode, and return its first result."""
        return finish(self._calls.reset(*args, **options))

    def step(self, action: ActionT, **keywords: Any) -> StepResult[ObservationT]:
        """Apply an action, exactly once, and return the result."""
        return finish(self._calls.step(action, **keywords))

    def state(self) -> StateT:
        """Return the episode's state."""
        state: StateT = finish(self._calls.state())
        return state

    def describe(self) -> ServedDescription:
        """Return the environment's description, with this session's settings."""
        return finish(self._calls.describe())

    def render(self) -> NDArray:
        """Return a picture of this moment: uint8, of shape (height, width, 3)."""
        return finish(self._calls.render())

    def splits(self) -> list[str]:
        """Return the names of the splits into which the environment's own tasks fall."""
        names: list[str] = finish(self._calls.splits())
        return names

    def tasks(self, split: str) -> list[Any]:
        """Return the tasks of one split, as the environment lists them."""
        tasks: list[Any] = finish(self._calls.tasks(split))
        return tasks

    def fork(self) -> Self:
        """Return a new client whose session continues from exactly this state."""
        return type(self)(finish(self._calls.fork()))

    def new_session(self) -> Self:
        """Return a client with a new session, on the same server or on the next replica."""
        return type(self)(finish(self._calls.new_session()))

    def snapshot(self) -> str:
        """Have the server keep this exact state, and return a handle for ``restore``."""
        return finish(self._calls.snapshot())

    def checkpoint(self) -> bytes:
        """Return this exact state as bytes, for ``restore`` in any session of the environment."""
        data: bytes = finish(self._calls.checkpoint())
        return data

    def restore(self, handle: str | bytes) -> StepResult[ObservationT]:
        """Return to a snapshot or a checkpoint, and return the result of that moment."""
        return finish(self._calls.restore(handle))

    def expand(
        self, nodes: Iterable[tuple[str, ActionT]]
    ) -> list[tuple[str, StepResult[ObservationT]]]:
        """Play each action from its snapshot, and return a new handle and the result for each."""
        children: list[tuple[str, StepResult[ObservationT]]] = finish(self._calls.expand(nodes))
        return children

    def connect(self) -> Self:
        """Open the session now, rather than on first use, and return this client."""
        finish(self._calls.connect())
        return self

    def close(self) -> None:
        """End the session. A server that was started for it stops once no client uses it."""
        finish(self._calls.close())

    def sync(self) -> Self:
        """Return this client, whose calls already block."""
        return self

    def __enter__(self) -> Self:
        self._calls.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name in ("async_client", "_calls"):
            raise AttributeError(name)
        member = getattr(self.async_client, name)
        if not inspect.ismethod(member):
            return member

        @functools.wraps(member)
        def blocking(*args: Any, **keywords: Any) -> Any:
            return finish(member(*args, **keywords))

        return blocking
