"""``Environment``, at OpenEnv's import path, and the interfaces that its authors implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol

from typing_extensions import TypedDict

from openenv.core.env.environment import Environment, ObservationT
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, State

__all__ = [
    "Action",
    "Environment",
    "EnvironmentMetadata",
    "Message",
    "ModelTokenizer",
    "Observation",
    "State",
    "TaskProvider",
    "Transform",
]


class Transform(ABC, Generic[ObservationT]):
    """Changes an observation, when the environment calls ``self._apply_transform``."""

    @abstractmethod
    def __call__(self, observation: ObservationT) -> ObservationT: ...


class Message(TypedDict):
    """One turn of a chat."""

    role: str
    content: str


class ModelTokenizer(Protocol):
    """The part of a Hugging Face tokenizer that chat environments use."""

    def apply_chat_template(
        self, conversation: list[Message], *args: Any, **kwargs: Any
    ) -> Any: ...

    def decode(self, token_ids: Any, *args: Any, **kwargs: Any) -> str: ...


class TaskProvider(Protocol):
    """The methods behind the task routes. An environment may have any of them, async or not."""

    def list_splits(self) -> list[Any]:
        raise NotImplementedError

    def list_tasks(self, split: str) -> list[Any]:
        raise NotImplementedError

    def num_tasks(self, split: str) -> int:
        raise NotImplementedError

    def get_task(self, split: str, index: int) -> Any:
        raise NotImplementedError

    def get_task_range(
        self, split: str, start: int | None = None, stop: int | None = None
    ) -> list[Any]:
        raise NotImplementedError
