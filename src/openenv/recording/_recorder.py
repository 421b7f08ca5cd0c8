"""Attaches a recording to a client."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from openenv.core.client.stream import Address
from openenv.core.client_flows import ClientFlows, client_of
from openenv.core.env_client import EnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording._transport import RecordingTransport
from openenv.recording._writing import Writer

if TYPE_CHECKING:
    import gymnasium


class Recorder:
    """A recording under way, as ``record`` returns it. Closing it leaves the client open."""

    def __init__(
        self, client: EnvClient[Any, Any, Any], tap: RecordingTransport, writer: Writer
    ) -> None:
        self._flows, self._transport, self._writer = ClientFlows(client), tap, writer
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


def record(
    env: EnvClient[Any, Any, Any] | SyncEnvClient[Any, Any, Any] | gymnasium.Env[Any, Any],
    directory: str | os.PathLike[str],
    *,
    observations: bool = False,
    target: str | None = None,
) -> Recorder:
    """Record what ``env`` does from its next ``reset`` until the recorder is closed.

    A reset with no seed gets one.

    Args:
        env: A client, or what ``openenv.make`` returned.
        directory: The folder to write.
        observations: Store each observation in full beside its digests.
        target: Stored to tell a replay what was played, where the server's name does not.

    Raises:
        InvalidRequest: ``env`` is no client or is being recorded, or the folder is in use.
    """
    client = client_of(env)
    if client is None:
        raise InvalidRequest(
            f"record takes a client or the result of openenv.make, not {type(env).__name__}."
        )
    flows = ClientFlows(client)
    if flows.wrapper(RecordingTransport):
        raise InvalidRequest("This client is already being recorded. Close that recorder first.")
    if target is not None and "://" in target:
        target = str(Address.parse(target))  # Without its credentials or its query.
    writer = Writer(directory, target)
    return Recorder(client, RecordingTransport(writer, observations, flows.session_check()), writer)
