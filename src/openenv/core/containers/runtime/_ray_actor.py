"""The actor that keeps one server on a Ray node."""

from __future__ import annotations

import importlib
import io
import shutil
import zipfile
from pathlib import Path

from openenv.core.containers.labels import make_scratch
from openenv.core.containers.runtime._managed import Replica
from openenv.core.containers.runtime._options import Options
from openenv.core.containers.runtime._process import ServerProcess
from openenv.core.loading.targets import is_bridge


class ServerActor:
    """The server is a child process, since a Ray worker's threads make it unsafe to fork."""

    def __init__(self) -> None:
        # Starts nothing, so an actor that has not answered yet can be killed with nothing left.
        self._scratch: Path | None = None
        self._server: ServerProcess | None = None

    def start(
        self, target: str, archive: bytes | None, options: Options, first_core: int, index: int
    ) -> Replica:
        """Unpack the folder or the bridge's files that were sent, and start replica ``index``."""
        ray = importlib.import_module("ray")
        folder = None
        if archive is not None:
            self._scratch = make_scratch()
            folder = self._scratch / ("files" if is_bridge(target) else target)
            folder.mkdir()
            with zipfile.ZipFile(io.BytesIO(archive)) as files:
                for entry in files.infolist():
                    Path(files.extract(entry, folder)).chmod(entry.external_attr >> 16 | 0o600)
            target = target if is_bridge(target) else str(folder)
        self._server = ServerProcess(
            target,
            options,
            index,
            host=ray.util.get_node_ip_address(),
            first_core=first_core,
            cwd=folder,
            scratch=self._scratch,
        )
        return self._server.describe()

    def describe(self) -> Replica | None:
        """Return the replica's state, or ``None`` before ``start``."""
        return self._server.describe() if self._server else None

    def log(self) -> str:
        """Return the end of the server's output."""
        return self._server.log() if self._server else ""

    def stop(self) -> None:
        """Stop the server, and remove the unpacked folder."""
        if self._server:
            self._server.stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
