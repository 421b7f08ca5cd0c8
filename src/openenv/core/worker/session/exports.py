"""Saves and loads the state of an environment that exports it, or that has opted in."""

from __future__ import annotations

import contextlib
import gc
import logging
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, cast

import numpy as np

from openenv.core.env.bridge import EVERYTHING
from openenv.core.env.description import ExportKind
from openenv.core.protocol import checkpoint, codec, parse_limits, values
from openenv.core.protocol.messages import Reply, Request
from openenv.core.worker.session.automatic import Automatic
from openenv.core.worker.session.latest import LatestResult
from openenv.core.worker.session.options import ResetOptions
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.saving.errors import Diverged, Refused, Unsaved
from openenv.saving.saver import for_a_client, for_another_process
from openenv.saving.shared import PROCESS

logger = logging.getLogger("openenv")

_METHODS = ("export_state", "import_state")
_EXACT, _PLAIN = Request("result"), Request("result", plain=True)


class Moment(NamedTuple):
    """All of a session's state. It is encoded, so nothing that the environment does changes it."""

    state: bytes
    settings: dict[str, Any]
    #: The latest result, as ``LatestResult`` keeps it.
    reply: bytes | None
    plain_reply: bytes | None


def _has_own_methods(env: Any) -> bool:
    return all(name in vars(type(env)) and callable(getattr(env, name)) for name in _METHODS)


def export_kind(env: Any) -> ExportKind | None:
    """Return how an environment exports. A subclass may hold more than its base's methods know."""
    if not _has_own_methods(env) and getattr(env, "auto_checkpoint", False) is not True:
        return None
    return "replay" if getattr(env, "imports_by_replay", False) else "direct"


def _marked(value: Any, name: str | None = None) -> Any:
    """Return a value ready to encode. With a ``name``, raise ``TypeError`` unless it is data."""
    if values.needs_no_marks(value):
        return value
    others: list[type] = []
    marked = values.mark(value, others)
    for path, what in values.conversions(value, name) if others and name else ():
        raise TypeError(f"export_state must return plain data and arrays, but {path} is {what}.")
    return marked


def _as_reply(result: Any) -> bytes | None:
    return None if result is None else codec.encode(Reply(data=_marked(result)), compress=True)


class Exports:
    """Moves one session's state to and from moments and checkpoints.

    Args:
        env: The environment.
        finish: Waits for what an ``async`` method returned.
        options: Holds the settings.
        latest: Holds the latest result.
        name: The name under which the environment is served.
        exposed: The attributes that clients may set, and so their checkpoints too.
    """

    def __init__(
        self,
        env: Any,
        finish: Callable[[Any], Any],
        options: ResetOptions,
        latest: LatestResult,
        name: str,
        exposed: Collection[str] = (),
    ) -> None:
        self._env, self._finish, self._name = env, finish, name
        self._options, self._latest = options, latest
        self._exposed = None if EVERYTHING in exposed else exposed
        self._source = env
        if self.kind is not None:
            PROCESS.join(self)
            if not _has_own_methods(env):
                self._source = Automatic(env, finish)

    @property
    def kind(self) -> ExportKind | None:
        """How the environment exports. A bridge may learn that it replays only in a reset."""
        return export_kind(self._env)

    def moment(self, plain: bool) -> Moment:
        """Return the present state. With ``plain``, it has the result's JSON form too."""
        latest = self._latest
        reply = plain_reply = None
        if not latest.bypassed:
            reply = latest.reply or _as_reply(latest.data(_EXACT))
            if plain:
                plain_reply = latest.plain_reply or _as_reply(latest.data(_PLAIN))
        state = codec.encode(_marked(self._export(), "state"), compress=True)
        return Moment(state, self._options.chosen, reply, plain_reply)

    def go_to(self, moment: Moment) -> None:
        """Return to a moment of this session."""
        self._import(codec.decode_own(moment.state))
        self._options.keep(moment.settings)
        self._latest.set(None, moment.reply, moment.plain_reply)

    def adopt(self, settings: dict[str, Any]) -> None:
        """Note that the environment has gone to another state by itself, with these settings."""
        self._options.keep(settings)
        self._latest.set(None)

    def checkpoint(self, plain: bool, limit: int) -> bytes:
        """Return the present state as a checkpoint of at most ``limit`` bytes.

        Raises:
            Unsupported: The environment has no checkpoints, or this one would be too large.
        """
        self.check_exports()
        with for_a_client(self._exposed), for_another_process():
            state = self._export()
        _marked(state, "state")
        data = checkpoint.write(
            checkpoint.Checkpoint(
                environment=self._name,
                environment_class=type(self._env).__name__,
                settings=self._options.chosen,
                state=state,
                result=cast(Any, self._latest.data(_EXACT)),
                plain_result=cast(Any, self._latest.data(_PLAIN)) if plain else None,
            )
        )
        try:
            parse_limits.check_messagepack(data[checkpoint.HEADER_SIZE :])
        except InvalidRequest as error:
            raise _unsaved(f"a server would not read it. {error}") from None
        if (size := max(len(data), _array_bytes(state))) > limit:
            raise Unsupported(
                f"The checkpoint would take {size:,} bytes, and this server takes back "
                f"{limit:,} at most. Raise its --max-message-mb."
            )
        return data

    def restore(self, data: object, limit: int) -> list[str]:
        """Load a checkpoint, and return the warnings. If this raises, nothing has changed.

        Raises:
            InvalidRequest: The checkpoint is refused.
            Unsupported: The environment has no checkpoints, or its replay went differently.
        """
        saved = checkpoint.read(data, limit)
        theirs = saved.environment, saved.environment_class
        if theirs != (ours := (self._name, type(self._env).__name__)):
            at = int(theirs[0] == ours[0])
            why = f"is of another environment: {theirs[at][:80]!r}, and not {ours[at]!r}"
            raise checkpoint.refused("environment", why)
        self.check_exports()
        try:
            self._options.resolve(saved.settings)
        except InvalidRequest as error:
            why = f"has settings that this server refuses. {str(error).rstrip('.')}"
            raise checkpoint.refused("state", why) from None
        replies = _as_reply(saved.result), _as_reply(saved.plain_result)
        before = None
        if not getattr(self._source, "imports_atomically", False):
            with contextlib.suppress(Unsupported):
                before = self.moment(plain=self._latest.plain_reply is not None)
        try:
            with for_a_client(self._exposed):
                warnings = self._import(saved.state)
        except Exception as error:
            if before is not None:
                self.go_to(before)
            raise _refusal(error) from None
        self._options.keep(saved.settings)
        self._latest.set(None, *replies)
        return warnings if before is None and isinstance(warnings, list) else []

    def _export(self) -> Any:
        try:
            return self._finish(self._source.export_state())
        except Unsaved as error:
            raise _unsaved(str(error)) from None

    def _import(self, state: Any) -> Any:
        return self._finish(self._source.import_state(state))

    def check_exports(self) -> None:
        """Raise ``Unsupported`` unless the environment exports its state."""
        if self.kind is not None:
            return
        why = "does not define export_state and import_state, or say auto_checkpoint = True"
        if getattr(self._env, "export_state", True) is None:
            why = "holds state that it cannot export"
        elif all(hasattr(self._env, name) for name in _METHODS):
            why = "only inherits export_state and import_state, which cannot know what it adds"
        raise Unsupported(
            "This environment cannot be restored exactly from a checkpoint: "
            f"{type(self._env).__name__} {why}. On Linux, snapshot and fork work without them."
        )


def _array_bytes(state: Any) -> int:
    """Return what a state's arrays take once they are unpacked, which a restore also limits."""
    total, level = 0, [state]
    while level:
        total += sum(one.nbytes for one in level if type(one) is np.ndarray)
        level = gc.get_referents(*(one for one in level if type(one) in (list, dict, tuple)))
    return total


def _unsaved(why: str) -> Unsupported:
    return Unsupported(
        f"This environment cannot be saved exactly: {why}", details={"checkpoint": "unsaved"}
    )


def _refusal(error: Exception) -> OpenEnvError:
    """Return what a client is told when ``import_state`` has raised."""
    if isinstance(error, OpenEnvError) and "checkpoint" in error.details:
        return error
    if isinstance(error, Diverged):
        return Unsupported(
            "This environment cannot be restored exactly: when its calls were played again here, "
            f"{error}. The session is as it was.",
            details={"checkpoint": "replay", "step": error.step},
        )
    if isinstance(error, Refused):
        return checkpoint.refused("state", f"is refused: {str(error).rstrip('.')}")
    if not isinstance(error, OpenEnvError):
        logger.warning("import_state raised", exc_info=error)
    cause = str(error) if isinstance(error, OpenEnvError) else f"{type(error).__name__}: {error}"
    why = f"holds a state that the environment refuses: {cause[:500].rstrip('.')}"
    return checkpoint.refused("state", why)
