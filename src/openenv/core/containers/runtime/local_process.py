"""Runs an installed environment, or a folder, as a process on this machine."""

from __future__ import annotations

from typing import Any

from openenv.core.containers.runtime._process import ProcessProvider


class LocalProcessProvider(ProcessProvider):
    """Serves ``target`` with this program's own interpreter. ``.local()`` uses it."""

    _engine = "This machine"

    def _create(self, subject: str, **_: Any) -> None:
        self._spawn(subject)
