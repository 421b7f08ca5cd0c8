"""Runs an installed environment, or a folder, as a process on this machine."""

from __future__ import annotations

from typing import Any

from openenv.core.containers.runtime._process import ProcessProvider
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import split_python


class LocalProcessProvider(ProcessProvider):
    """Serves ``target`` with this program's own interpreter. ``.local()`` uses it.

    Args:
        target: Anything that ``openenv serve`` takes. The default is the client's own environment.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, ``start_timeout_s`` and ``host``, which gets a random token if it is
            beyond loopback.

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "This machine"

    def _create(self, subject: str, **_: Any) -> None:
        if own := split_python(subject)[1]:
            interpreter_of(own)  # Here, where its progress shows.
        self._spawn(subject)


class PipedProcessProvider(LocalProcessProvider):
    """Serves what ``piped`` describes, which each server reads from its standard input."""

    def __init__(self, piped: bytes) -> None:
        super().__init__()
        self._piped = piped

    def start(
        self, port: int | None = None, env_vars: dict[str, str] | None = None, **kwargs: Any
    ) -> str:
        """Start the replicas. Their token is in ``piped``: as a variable it slows their start."""
        variables = {k: one for k, one in (env_vars or {}).items() if k != "OPENENV_TOKEN"}
        return super().start(port, variables, **kwargs)

    def _create(self, subject: str, **_: Any) -> None:
        self._spawn(subject, piped=self._piped)
