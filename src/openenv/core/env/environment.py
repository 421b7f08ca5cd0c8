"""The class that an environment's author subclasses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from openenv.core.env.arrays import NDArray
from openenv.core.env.description import Description
from openenv.core.env.grading import Grading
from openenv.core.env.models import EnvironmentMetadata

ActionT = TypeVar("ActionT", default=Any)
ObservationT = TypeVar("ObservationT", default=Any)
StateT = TypeVar("StateT", default=Any)
_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])

_default_async_methods: list[Callable[..., Any]] = []


def default_async(method: _MethodT) -> _MethodT:
    """Mark a base class's ``reset_async`` or ``step_async`` as one that no author wrote."""
    _default_async_methods.append(method)
    return method


def preferred_method(env: Any, name: str) -> Callable[..., Any]:
    """Return the method ``{name}_async`` if the author wrote one, and otherwise ``name``."""
    found = getattr(type(env), f"{name}_async", None)
    written = found and found not in _default_async_methods
    method: Callable[..., Any] = getattr(env, f"{name}_async" if written else name)
    return method


class Environment(Grading, Generic[ActionT, ObservationT, StateT]):
    """One session's world. The server builds it in a process of its own.

    Implement ``reset``, ``step`` and ``state``. Either of the first two may be ``async``, or be
    written as ``reset_async`` and ``step_async``. Raise ``InvalidRequest`` to refuse input, and
    do so before changing anything.

    For speed in a vector, it may also have ``step_into``, ``reset_into`` and ``stacks_frames``.

    For checkpoints, and snapshots that need no process, set ``auto_checkpoint``. Or define
    ``export_state()`` and ``import_state(data)``: its whole state as plain data and arrays. Those
    count only on the class that defines them, since a subclass may hold more.
    """

    #: Whether checkpoints hold all that the instance can reach, and the globals that its code uses.
    auto_checkpoint: ClassVar[bool] = False

    def reset(self, *args: Any, **options: Any) -> ObservationT:
        """Start an episode: ``reset(self, seed=None, episode_id=None, **options)``.

        Every declared setting arrives as a keyword argument. Any other parameter that the
        override names is an option for this episode alone, checked against its annotation.

        Returns:
            The first observation.

        Raises:
            InvalidRequest: To refuse the options. Any other exception reaches the client as an
                ``EnvError``.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement reset")

    def step(self, action: ActionT) -> ObservationT:
        """Apply one action, which the server has already validated.

        Returns:
            The observation, with the step's ``reward``, ``done`` and ``truncated``.

        Raises:
            InvalidRequest: To refuse the action. Any other exception reaches the client as an
                ``EnvError``.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement step")

    @default_async
    async def reset_async(self, *args: Any, **options: Any) -> ObservationT:
        """Where overridden, the server calls this in place of ``reset``."""
        return self.reset(*args, **options)

    @default_async
    async def step_async(self, action: ActionT, *args: Any, **options: Any) -> ObservationT:
        """Where overridden, the server calls this in place of ``step``."""
        return self.step(action, *args, **options)

    @property
    def state(self) -> StateT:
        """The episode's id, its step count and whatever else a client may ask about."""
        raise NotImplementedError(f"{type(self).__name__} does not implement state")

    def close(self) -> None:
        """Release what the environment holds. The server calls it when the session ends."""

    def describe(self) -> Description:
        """Declare the settings, legal actions and so on. It must work before the first reset."""
        return Description()

    def render(self) -> NDArray | None:
        """Return a picture of this moment, as a uint8 array of shape (height, width, 3)."""
        return None

    def get_metadata(self) -> EnvironmentMetadata:
        """Return what ``/metadata`` shows."""
        name = type(self).__name__
        return EnvironmentMetadata(name=name, description=f"{name} environment", version="1.0.0")

    def before_fork(self) -> None:
        """Release threads, subprocesses and connections, which a copied process cannot share.

        ``fork`` and ``snapshot`` call it first. Raise ``Unsupported`` to refuse them.
        """

    def after_fork(self) -> None:
        """Reopen what ``before_fork`` released. It runs in the original and in each copy."""

    def shared_with_copies(self) -> Iterable[Any]:
        """List what forks and snapshots may share with the original, or do without.

        An item is a path, an open file, socket or descriptor, a buffer such as an ``mmap``, a
        process, a thread, or ``"thread:NAME"`` for a library's own threads. Nothing checks them.
        """
        return ()
