"""A client whose calls always block."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any, Generic, Self

from typing_extensions import TypeVar

from openenv.core.client.pending import finish
from openenv.core.client_types import StepResult
from openenv.core.env.arrays import NDArray

if TYPE_CHECKING:
    from openenv.core.env.description import ServedDescription
    from openenv.core.env_client import EnvClient

ActionT = TypeVar("ActionT", default=Any)
ObservationT = TypeVar("ObservationT", default=Any)
StateT = TypeVar("StateT", default=Any)


class SyncEnvClient(Generic[ActionT, ObservationT, StateT]):
    """What ``EnvClient.sync()`` returns. A subclass's own methods, async or not, block too."""

    def __init__(self, client: EnvClient[ActionT, ObservationT, StateT]) -> None:
        self.async_client = client

    def reset(self, *args: Any, **options: Any) -> StepResult[ObservationT]:
        return finish(self.async_client.reset(*args, **options))

    def step(self, action: ActionT, **keywords: Any) -> StepResult[ObservationT]:
        return finish(self.async_client.step(action, **keywords))

    def state(self) -> StateT:
        state: StateT = finish(self.async_client.state())
        return state

    def describe(self) -> ServedDescription:
        return finish(self.async_client.describe())

    def render(self) -> NDArray:
        return finish(self.async_client.render())

    def fork(self) -> Self:
        return type(self)(finish(self.async_client.fork()))

    def new_session(self) -> Self:
        return type(self)(finish(self.async_client.new_session()))

    def snapshot(self) -> str:
        return finish(self.async_client.snapshot())

    def restore(self, handle: str) -> StepResult[ObservationT]:
        return finish(self.async_client.restore(handle))

    def connect(self) -> Self:
        finish(self.async_client.connect())
        return self

    def close(self) -> None:
        finish(self.async_client.close())

    def sync(self) -> Self:
        return self

    def __enter__(self) -> Self:
        self.async_client.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name == "async_client":
            raise AttributeError(name)
        member = getattr(self.async_client, name)
        if not inspect.ismethod(member):
            return member

        @functools.wraps(member)
        def blocking(*args: Any, **keywords: Any) -> Any:
            return finish(member(*args, **keywords))

        return blocking
