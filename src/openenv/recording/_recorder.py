"""Attaches a recording to a client."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from openenv.core.client.connection import Connection
from openenv.core.client.pending import finish
from openenv.core.client.stream import Address
from openenv.core.env_client import EnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording._tap import Tap
from openenv.recording._writing import Writer

if TYPE_CHECKING:
    import gymnasium


class Recorder:
    """A recording under way, as ``record`` returns it. Closing it leaves the client open."""

    def __init__(self, client: EnvClient[Any, Any, Any], tap: Tap, writer: Writer) -> None:
        self._client, self._tap, self._writer = client, tap, writer
        # Beneath the client's hooks, every kind of client and call looks the same.
        client._connection = cast(Connection, tap)
        client._backlog._would_deadlock = tap.would_deadlock
        weakref.finalize(tap, writer.close)

    @property
    def path(self) -> Path:
        return self._writer.folder

    def close(self) -> None:
        """Stop recording, and mark the recording as whole."""
        self._close(keep=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A run that failed before its first step must not keep its correction from the folder.
        self._close(keep=kind is None or self._tap.has_stepped)

    def _close(self, *, keep: bool) -> None:
        if cast(object, self._client._connection) is self._tap:
            self._client._connection = self._tap.connection
        try:
            self._writer.close(keep=keep)
        except OSError as error:
            raise OpenEnvError(
                f"{self.path} holds every call, but could not be marked as whole: {error.strerror}."
            ) from error


def _client_of(env: Any) -> EnvClient[Any, Any, Any]:
    client = finish(env.async_client if isinstance(env, SyncEnvClient) else env)
    # Found by its shape, because Gymnasium is an extra.
    if member := getattr(getattr(client, "unwrapped", None), "_member", None):
        client = member.client
    if not isinstance(client, EnvClient):
        raise InvalidRequest(
            f"record takes a client or the result of openenv.make, not {type(env).__name__}."
        )
    return client


def record(
    env: EnvClient[Any, Any, Any] | SyncEnvClient[Any, Any, Any] | gymnasium.Env[Any, Any],
    directory: str | os.PathLike[str],
    *,
    observations: bool = False,
    target: str | None = None,
) -> Recorder:
    """Record what ``env`` does from its next ``reset`` until the recorder is closed.

    ``env`` is a client, or what ``openenv.make`` returned. A reset with no seed gets one.
    ``observations`` stores each observation in full beside its digests.
    ``target`` is stored to tell a replay what was played, where the server's name does not.
    """
    client = _client_of(env)
    if isinstance(client._connection, Tap):
        raise InvalidRequest("This client is already being recorded. Close that recorder first.")
    if target is not None and "://" in target:
        target = str(Address.parse(target))  # Without its credentials or its query.
    writer = Writer(directory, target)
    return Recorder(client, Tap(client._connection, writer, observations), writer)
