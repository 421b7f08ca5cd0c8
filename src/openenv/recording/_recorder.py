"""Attaches a recording to a client."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from openenv.core.client.pending import finish
from openenv.core.client.stream import Address
from openenv.core.client_flows import ClientFlows
from openenv.core.env_client import EnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._reading import member_folder, member_folders
from openenv.recording._transport import RecordingTransport
from openenv.recording._writing import Writer
from openenv.recording.preparing import already_recorded, check_destination

if TYPE_CHECKING:
    import gymnasium

    from openenv.vector.pool import Pool


class Recorder:
    """A recording under way, as ``record`` returns it. Closing it leaves the client open."""

    def __init__(self, client: ClientFlows[Any], tap: RecordingTransport, writer: Writer) -> None:
        # Beneath the client's hooks, every kind of client and call looks the same.
        client.connection.wrap(tap)
        self._begin(writer.folder, [writer], tap, lambda: client.connection.unwrap(tap))

    @property
    def path(self) -> Path:
        """The recording's folder. A vector's holds a folder for each member."""
        return self._path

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
        self._close(keep=kind is None or self._tap.has_stepped)

    def _begin(
        self, path: Path, writers: Sequence[Writer], tap: _Tap, detach: Callable[[], None]
    ) -> None:
        self._path, self._writers, self._tap, self._detach = path, writers, tap, detach
        for writer in writers:
            weakref.finalize(tap, writer.close)

    def _close(self, *, keep: bool) -> None:
        try:
            with contextlib.ExitStack() as stack:
                for writer in self._writers:  # The first may have made the folder of them all.
                    stack.callback(writer.close, keep=keep)
                self._detach()
        except OSError as error:
            raise OpenEnvError(
                f"{self.path} holds every call, but could not be marked as whole: {error.strerror}."
            ) from error


class _Tap(Protocol):
    has_stepped: bool


@runtime_checkable
class _ClientHolder(Protocol):
    def held_client(self) -> EnvClient[Any, Any, Any]: ...


@runtime_checkable
class _PoolHolder(Protocol):
    def held_pool(self) -> Pool: ...


def _being_recorded() -> InvalidRequest:
    return InvalidRequest("This client is already being recorded. Close that recorder first.")


class _PoolRecorder(Recorder):
    """A recording of each member of what ``make`` or ``make_vec`` returned."""

    def __init__(self, pool: Pool, folder: Path, observations: bool, target: str | None) -> None:
        from openenv.recording._trainers import PoolTap  # It needs Gymnasium.

        roster, writers = pool.roster, list[Writer]()
        if pool.is_batch:
            raise Unsupported("The members of a gym-vector: target have no calls of their own.")
        with pool.idle(), contextlib.ExitStack() as stack:
            if roster.observer is not None:
                raise _being_recorded()
            for index in pool.everyone:
                writers.append(
                    Writer(folder if roster.lone else member_folder(folder, index), target)
                )
                stack.callback(writers[-1].close)
            tap = roster.observer = PoolTap(roster, writers, observations)
            roster.next_seeds = {}
            stack.pop_all()

        def detach() -> None:
            if roster.observer is tap:
                roster.observer, roster.next_seeds = None, {}
                tap.note_interrupted(pool.everyone)

        self._begin(folder.absolute(), writers, tap, detach)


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

    if member_folders(directory):
        raise already_recorded(Path(directory))
    found: object = finish(env.async_client if isinstance(env, SyncEnvClient) else env)
    inner = getattr(found, "unwrapped", found)  # Gymnasium's way through its wrappers.
    client = inner.held_client() if isinstance(inner, _ClientHolder) else found
    if isinstance(client, EnvClient):
        flows = ClientFlows(client)
        if isinstance(flows.connection.transport, RecordingTransport):
            raise _being_recorded()
        writer = Writer(directory, target)
        tap = RecordingTransport(writer, observations, flows.connection.base)
        return Recorder(flows, tap, writer)
    if isinstance(inner, _PoolHolder):
        return _PoolRecorder(inner.held_pool(), check_destination(directory), observations, target)
    raise InvalidRequest(
        f"record takes a client or the result of openenv.make, not {type(env).__name__}."
    )
