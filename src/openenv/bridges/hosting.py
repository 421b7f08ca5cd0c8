"""Holds a library's object for a bridge: in the benchmark's own Python, or else in this process."""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import Any, cast

from openenv import saving
from openenv.bridges.child import Child, child_for, is_shared, own_children
from openenv.core.env.description import Description
from openenv.core.loading.own_python import OwnPython, version_warnings
from openenv.errors import OpenEnvError, Unsupported
from openenv.guest.serving import Held
from openenv.saving.errors import Refused, Unsaved
from openenv.saving.saved_env import SavedEnv
from openenv.saving.saver import exposed_names, for_a_client

_keys = itertools.count()


class Hosted:
    """An object in this process, and the interface of one in a child."""

    def __init__(self, reference: str, keywords: dict[str, Any]) -> None:
        self._held = Held(reference, keywords)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the benchmark's own Python and its packages, if it has those."""
        return {}

    @property
    def replays(self) -> bool:
        """Whether it holds native state that only a replay can rebuild."""
        return self._held.saved.replays

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a method, with data. Only ``reset``, ``step`` and ``render`` may change it."""
        return self._held.call(name, arguments, keywords)

    def export_state(self) -> dict[str, Any]:
        """Return all of its state, or raise ``Unsaved``."""
        return self._held.saved.export_state()

    def import_state(self, state: dict[str, Any]) -> None:
        """Become what ``export_state`` returned. If this raises, nothing has changed."""
        self._held.saved.import_state(state)

    def before_fork(self) -> None:
        """An environment passes this hook on, and the next two."""

    def after_fork(self) -> None:
        """See ``before_fork``."""

    def shared_with_copies(self) -> list[Any]:
        """See ``before_fork``."""
        return []

    def close(self) -> None:
        """Close it."""
        self._held.close()


class InChild(Hosted):
    """An object in the benchmark's own Python. A copy of the session loads its checkpoint.

    Args:
        reference: As for ``host``.
        keywords: As for ``host``.
        own: That Python.
        owner: Objects with one owner take each other's place, so they count as one environment.
    """

    def __init__(
        self, reference: str, keywords: dict[str, Any], own: OwnPython, owner: int | None = None
    ) -> None:
        self._key, self._for_copy = next(_keys), None
        self._recipe = (-1 - self._key if owner is None else owner), reference, keywords
        shared = child_for(own)
        try:
            self._start(shared)
        except RuntimeError as error:
            if isinstance(error, OpenEnvError) or not shared.keys:
                raise
            self._start(Child(own))  # gym-retro, for one, allows one emulator in a process.

    @property
    def versions(self) -> dict[str, str]:
        return self._child.versions

    @property
    def replays(self) -> bool:
        return bool(self._child.ask("replays", self._key))

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._child.ask("call", self._key, name, arguments, keywords)

    def step(self, action: Any) -> Any:
        """Call ``step``, in one message with every step that is queued in the same child."""
        return self._child.step(self._key, action)

    def queue_step(self, action: Any) -> None:
        """Say that the next call is ``step``, with this action."""
        self._child.queued[self._key] = action

    def export_state(self) -> Any:
        return self._child.ask("export_state", self._key, _exposed())

    def import_state(self, state: dict[str, Any]) -> None:
        self._child.ask("import_state", self._key, _exposed(), state)

    def before_fork(self) -> None:
        try:
            self._for_copy = self.export_state()
        except Unsaved as error:
            raise Unsupported(
                "This environment cannot be copied. In its own Python a copy is made from a "
                f"checkpoint, and it cannot be saved exactly: {error}"
            ) from None

    def after_fork(self) -> None:
        state, self._for_copy = self._for_copy, None
        if state is not None and self._child.parent != os.getpid():
            self._start(child_for(self._child.own))
            self.import_state(state)

    def shared_with_copies(self) -> list[Any]:
        return own_children()

    def close(self) -> None:
        if self._key in self._child.keys:
            self._child.keys.remove(self._key)
            try:
                self._child.ask("close", self._key)
            finally:
                self._release(self._child)

    def _start(self, child: Child) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._release, child)
            child.ask("new", self._key, *self._recipe)
            stack.pop_all()
        self._child = child
        child.keys.add(self._key)

    @staticmethod
    def _release(child: Child) -> None:
        if not is_shared(child):
            child.stop()


saving.ignore(InChild)  # Whoever holds one saves its state beside their own.


class HostedState:
    """A base for a bridge whose ``SavedEnv`` stands for an object in a child, and saves both."""

    _saved: SavedEnv
    #: The object behind the present environment.
    _hosted: InChild | None = None
    _loading: dict[str, Any] | None = None

    @property
    def imports_by_replay(self) -> bool:
        """Whether it holds native state that only a replay can rebuild."""
        return self._hosted is not None and self._hosted.replays

    def before_fork(self) -> None:
        """Save the benchmark, for a copy to load in a child of its own."""
        if self._hosted is not None:
            self._hosted.before_fork()

    def after_fork(self) -> None:
        """In a copy, load it."""
        if self._hosted is not None:
            self._hosted.after_fork()

    def shared_with_copies(self) -> list[Any]:
        """Return the children, which a copy lets go of."""
        return own_children()

    @property
    def _versions(self) -> dict[str, str]:
        return {} if self._hosted is None else self._hosted.versions

    def describe(self) -> Description:
        """Return what the bridge would, and the versions."""
        described: Description = cast(Any, super()).describe()
        return described.model_copy(update={"versions": self._versions})

    def export_state(self) -> dict[str, Any]:
        """Return all that the wrappers and the benchmark can reach."""
        if self._saved.replays:
            raise Unsaved("a wrapper holds native state, around a benchmark in its own Python.")
        own: dict[str, Any] = cast(Any, super()).export_state()
        if self._hosted is None:
            return own
        return {**own, "hosted": self._hosted.export_state(), "versions": self._versions}

    def import_state(self, data: dict[str, Any]) -> list[str]:
        """Go on from what ``export_state`` returned. If this raises, nothing has changed."""
        bridge: Any = super()
        state, earlier = data.get("hosted"), self._hosted
        if "env" not in data or (state is None and data["env"]["settings"] is not None):
            raise Refused("it was not made in a benchmark's own Python")
        with for_a_client(None):
            before = bridge.export_state()
        self._loading = state
        try:
            bridge.import_state(data)
        finally:
            self._loading = None
        if state is not None and earlier is not None and self._hosted is earlier:
            try:
                earlier.import_state(state)
            except Exception:
                with for_a_client(None):
                    bridge.import_state(before)
                raise
        return version_warnings(data.get("versions"), self._versions)

    def _fill(self, new: InChild) -> None:
        """Load an object that was built for a checkpoint, before it takes the other's place."""
        if self._loading is not None:
            try:
                new.import_state(self._loading)
            except BaseException:
                new.close()
                raise


def _exposed() -> list[str] | None:
    names = exposed_names()
    return None if names is None else list(names)


def host(reference: str, own: OwnPython | None, /, **keywords: Any) -> Hosted:
    """Make an object, in ``own`` or else here.

    Args:
        reference: ``module:name`` of a class or function in ``openenv.guest``.
        own: The target's own Python.
        **keywords: Data for that class or function.
    """
    return Hosted(reference, keywords) if own is None else InChild(reference, keywords, own)
