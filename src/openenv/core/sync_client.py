"""A client whose calls always block."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Coroutine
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
    def restore(self, handle: str) -> _Call[StepResult[ObservationT]]: ...
    def describe(self) -> _Call[ServedDescription]: ...
    def render(self) -> _Call[NDArray]: ...
    def snapshot(self) -> _Call[str]: ...
    def __getattr__(self, name: str) -> Any: ...


class SyncEnvClient(Generic[ActionT, ObservationT, StateT, ClientT]):
    """What ``EnvClient.sync()`` returns. A subclass's own methods, async or not, block too."""

    def __init__(self, client: ClientT) -> None:
        self.async_client = client
        self._calls = cast("_Calls[ObservationT]", client)

    def reset(self, *args: Any, **options: Any) -> StepResult[ObservationT]:
        return finish(self._calls.reset(*args, **options))

    def step(self, action: ActionT, **keywords: Any) -> StepResult[ObservationT]:
        return finish(self._calls.step(action, **keywords))

    def state(self) -> StateT:
        state: StateT = finish(self._calls.state())
        return state

    def describe(self) -> ServedDescription:
        return finish(self._calls.describe())

    def render(self) -> NDArray:
        return finish(self._calls.render())

    def fork(self) -> Self:
        return type(self)(finish(self._calls.fork()))

    def new_session(self) -> Self:
        return type(self)(finish(self._calls.new_session()))

    def snapshot(self) -> str:
        return finish(self._calls.snapshot())

    def restore(self, handle: str) -> StepResult[ObservationT]:
        return finish(self._calls.restore(handle))

    def connect(self) -> Self:
        finish(self._calls.connect())
        return self

    def close(self) -> None:
        finish(self._calls.close())

    def sync(self) -> Self:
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
