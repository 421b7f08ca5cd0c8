"""Attaches a recording to a client."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from openenv.core.client.stream import Address
from openenv.core.client_flows import ClientFlows, client_of
from openenv.core.env_client import EnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording._reading import member_folder, member_folders
from openenv.recording._transport import RecordingTransport
from openenv.recording._writing import Writer
from openenv.recording.preparing import already_recorded, check_destination

if TYPE_CHECKING:
    import gymnasium


class Recorder:
    """A recording under way, as ``record`` returns it. Closing it leaves the client open."""

    def __init__(
        self,
        client: EnvClient[Any, Any, Any] | ClientFlows[Any],
        tap: RecordingTransport,
        writer: Writer,
    ) -> None:
        self._flows = client if isinstance(client, ClientFlows) else ClientFlows(client)
        self._transport, self._writer = tap, writer
        # Beneath the client's hooks, every kind of client and call looks the same.
        self._flows.wrap(tap)
        weakref.finalize(tap, writer.close)

    @property
    def path(self) -> Path:
        """The recording's folder."""
        return self._writer.folder

    def close(self) -> None:
        """Stop recording, and mark the recording as whole.

        Raises:
            OpenEnvError: The mark could not be written.
        """
        self._close(keep=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A run that failed before its first step must not keep its correction from the folder.
        self._close(keep=kind is None or self._transport.has_stepped)

    def _close(self, *, keep: bool) -> None:
        self._flows.unwrap(self._transport)
        try:
            self._writer.close(keep=keep)
        except OSError as error:
            raise OpenEnvError(
                f"{self.path} holds every call, but could not be marked as whole: {error.strerror}."
            ) from error


class _VectorRecorder(Recorder):
    """One recording for each member of a vector, each in a folder of its own."""

    def __init__(
        self, folder: Path, start: Callable[[ClientFlows[Any], Path], Recorder], vector: _Vector
    ) -> None:
        self._folder = folder.absolute()
        with contextlib.ExitStack() as stack:
            if not folder.exists():
                stack.callback(_remove_if_empty, self._folder)
            for index, flows in enumerate(vector.member_flows()):
                stack.enter_context(start(flows, member_folder(folder, index)))
            self._members = stack.pop_all()

    @property
    def path(self) -> Path:
        """The folder that holds the members' folders."""
        return self._folder

    def close(self) -> None:
        """Stop recording every member."""
        self._members.close()

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        self._members.__exit__(kind, *rest)


@runtime_checkable
class _Vector(Protocol):
    def member_flows(self) -> Sequence[ClientFlows[Any]]: ...


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def record(
    env: EnvClient[Any, Any, Any]
    | SyncEnvClient[Any, Any, Any]
    | gymnasium.Env[Any, Any]
    | gymnasium.vector.VectorEnv[Any, Any, Any],
    directory: str | os.PathLike[str],
    *,
    observations: bool = False,
    target: str | None = None,
) -> Recorder:
    """Record what ``env`` does from its next ``reset`` until the recorder is closed.

    A reset with no seed gets one.

    Args:
        env: A client, or what ``make``, ``make_vec``, ``make_aec`` or ``make_parallel`` returned.
        directory: The folder to write. A vector's members get ``member_0`` and so on in it.
        observations: Store each observation in full beside its digests.
        target: Stored to tell a replay what was played, where the server's name does not.

    Raises:
        InvalidRequest: ``env`` is no client or is being recorded, or the folder is in use.
    """
    if target is not None and "://" in target:
        target = str(Address.parse(target))  # Without its credentials or its query.

    def start(flows: ClientFlows[Any], folder: str | os.PathLike[str]) -> Recorder:
        if flows.wrapper(RecordingTransport):
            raise InvalidRequest(
                "This client is already being recorded. Close that recorder first."
            )
        if member_folders(folder):
            raise already_recorded(Path(folder))
        writer = Writer(folder, target)
        tap = RecordingTransport(writer, observations, flows.session_check())
        return Recorder(flows, tap, writer)

    if (client := client_of(env)) is not None:
        return start(ClientFlows(client), directory)
    if isinstance(vector := getattr(env, "unwrapped", env), _Vector):
        if member_folders(directory):
            raise already_recorded(Path(directory))
        return _VectorRecorder(check_destination(directory), start, vector)
    raise InvalidRequest(
        f"record takes a client or the result of openenv.make, not {type(env).__name__}."
    )
