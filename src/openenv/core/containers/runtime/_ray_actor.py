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


class ServerActor:
    """The server is a child process, since a Ray worker's threads make it unsafe to fork."""

    def __init__(
        self, target: str, archive: bytes | None, options: Options, index: int, first_core: int
    ) -> None:
        ray = importlib.import_module("ray")

        self._scratch: Path | None = None
        if archive is not None:
            self._scratch = make_scratch()
            folder = self._scratch / target
            with zipfile.ZipFile(io.BytesIO(archive)) as files:
                for entry in files.infolist():
                    Path(files.extract(entry, folder)).chmod(entry.external_attr >> 16 | 0o600)
            target = str(folder)
        self._server = ServerProcess(
            target,
            options,
            index,
            host=ray.util.get_node_ip_address(),
            first_core=first_core,
            cwd=Path(target) if self._scratch else None,
            scratch=self._scratch,
        )

    def describe(self) -> Replica:
        return self._server.describe()

    def log(self) -> str:
        return self._server.log()

    def stop(self) -> None:
        self._server.stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
