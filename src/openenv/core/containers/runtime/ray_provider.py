"""Runs servers on the nodes of a Ray cluster."""

from __future__ import annotations

import io
import os
import socket
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from openenv._hints import missing_extra
from openenv.core.containers.images.bridged import copy_files, own_modules
from openenv.core.containers.images.project import project_files
from openenv.core.containers.labels import scratch_folder
from openenv.core.containers.runtime._managed import ManagedRuntime, Replica
from openenv.core.containers.runtime._process import any_core
from openenv.core.containers.runtime._ray_actor import ServerActor
from openenv.core.containers.runtime._waiting import REMOVAL_TIMEOUT_S
from openenv.core.loading.targets import is_bridge
from openenv.errors import ProviderError

_LARGEST_FOLDER = 512 * 2**20
_UNPLACED = "Ray has not placed its actor; see `ray status` for free resources"
_NO_CLUSTER = "Start one with `ray start --head`, give its address=, or call ray.init() first."


class RayProvider(ManagedRuntime):
    """Runs one actor for each replica, spread over the nodes and behind a random token.

    A folder is sent to the nodes, and so are a bridge's tasks and your modules that it imports. The
    nodes need this runtime and the dependencies, apart from those of a benchmark's own Python. The
    limits are reserved with Ray's scheduler too.

    Args:
        target: Anything that ``openenv serve`` takes. The default is the client's own environment.
        address: The cluster to join, unless Ray is already initialised. The default is
            ``RAY_ADDRESS``, or the cluster on this machine.
        actor_options: Passed to Ray's ``options``: ``num_gpus``, ``resources``, ``runtime_env`` and
            so on.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, ``start_timeout_s``.

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "Ray"

    def __init__(
        self,
        target: str | os.PathLike[str] | None = None,
        *,
        address: str | None = None,
        actor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        self._address = address
        self._actor_options = dict(actor_options or {})
        self._ray: Any = None
        self._actor_class: Any = None
        self._start_args: tuple[Any, ...] = ()
        self._actors: list[Any] = []
        self._pending: dict[int, Any] = {}
        self._states: list[Replica] = []

    def _create(self, subject: str, **_: Any) -> None:
        ray = self._ray = _connect(self._address)
        self._require_token()
        options, archive = self._options, None
        if is_bridge(subject):
            with scratch_folder() as folder:
                subject = copy_files(subject, own_modules(subject), folder)
                archive = ray.put(_pack(folder))
        elif (folder := Path(subject).resolve()).is_dir():
            subject, archive = folder.name, ray.put(_pack(folder))
        self._actor_class = ray.remote(ServerActor).options(
            **{
                "num_cpus": options.cpus or 0,
                "memory": options.memory,
                "scheduling_strategy": "SPREAD",
                **self._actor_options,
            }
        )
        self._start_args = (subject, archive, options, any_core())
        for index in range(options.replicas):
            self._actors.append(self._actor_class.remote())
            self._states.append(Replica(str(index), status=_UNPLACED))

    def _replicas(self) -> list[Replica]:
        if not self._ray.is_initialized():  # Any other call would start a new cluster.
            return [Replica(old.name, failure="Ray was shut down.") for old in self._states]
        # An actor that waits for a node answers late, so each has one call open at a time.
        for index, actor in enumerate(self._actors):
            if index not in self._pending:
                self._pending[index] = actor.describe.remote()
        asked = list(self._pending.values())
        answered, _ = self._ray.wait(asked, num_returns=len(asked), timeout=0.5)
        for index in [i for i, call in self._pending.items() if call in answered]:
            try:
                answer = self._ray.get(self._pending.pop(index))
                self._states[index] = answer or Replica(str(index))
                if answer is None:  # It has a node now.
                    self._pending[index] = self._actors[index].start.remote(
                        *self._start_args, index
                    )
            except self._ray.exceptions.RayError as error:
                self._states[index] = Replica(
                    str(index),
                    failure=f"Its actor ended. Is this runtime installed on every node? {error}",
                )
        return list(self._states)

    def _revive(self, replica: Replica) -> None:
        if not self._ray.is_initialized():
            raise ProviderError("Ray was shut down.")
        index = int(replica.name)
        self._ray.wait([self._actors[index].stop.remote()], timeout=REMOVAL_TIMEOUT_S)
        self._ray.kill(self._actors[index])
        self._pending.pop(index, None)
        # A new actor, since the old one's node may be gone.
        self._actors[index] = self._actor_class.remote()
        self._states[index] = Replica(replica.name, status=_UNPLACED)

    def _log(self, replica: Replica) -> str:
        return str(self._ray.get(self._actors[int(replica.name)].log.remote(), timeout=5))

    def _remove(self) -> None:
        if self._actors and self._ray.is_initialized():
            placed = [self._actors[int(a.name)] for a in self._states if a.status != _UNPLACED]
            if stops := [actor.stop.remote() for actor in placed]:
                self._ray.wait(stops, num_returns=len(stops), timeout=REMOVAL_TIMEOUT_S)
            for actor in self._actors:
                self._ray.kill(actor)
        self._actors, self._pending, self._states = [], {}, []
        self._start_args = ()


def _connect(address: str | None) -> Any:
    try:
        import ray
    except ImportError as error:
        raise ProviderError(missing_extra("Running on Ray", "ray")) from error
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS") or "auto"
        head = urlsplit(address if "://" in address else f"//{address}")
        try:
            if head.port:  # Ray itself keeps trying for minutes.
                socket.create_connection((head.hostname, head.port), timeout=10).close()
            ray.init(address=address)
        except OSError as error:
            problem = f"No Ray cluster answers at {address!r}. {_NO_CLUSTER} ({error})"
            raise ProviderError(problem) from error
    return ray


def _pack(folder: Path) -> bytes:
    files = [path for path in project_files(folder) if path.is_file()]
    if (size := sum(path.stat().st_size for path in files)) > _LARGEST_FOLDER:
        raise ProviderError(
            f"{folder} holds {size >> 20} MiB, over the limit of {_LARGEST_FOLDER >> 20}. "
            "Install the environment on the nodes and give RayProvider its name."
        )
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
        for path in files:
            packed.write(path, path.relative_to(folder))
    return archive.getvalue()
