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
from openenv.core.containers.images.project import project_files
from openenv.core.containers.runtime._managed import ManagedRuntime, Replica
from openenv.core.containers.runtime._process import any_core
from openenv.core.containers.runtime._ray_actor import ServerActor
from openenv.core.containers.runtime._waiting import REMOVAL_TIMEOUT_S
from openenv.errors import ProviderError

_LARGEST_FOLDER = 512 * 2**20
_UNPLACED = "Ray has not placed its actor; see `ray status` for free resources"
_NO_CLUSTER = "Start one with `ray start --head`, give its address=, or call ray.init() first."


class RayProvider(ManagedRuntime):
    """One actor for each replica, spread over the nodes and behind a random token.

    ``target`` is anything that ``openenv serve`` takes; the default is the client's own
    environment. A folder is sent to the nodes, which need this runtime and the environment's
    dependencies. Unless Ray is already initialised, it joins the cluster at ``address``,
    ``RAY_ADDRESS`` or on this machine. ``actor_options`` go to Ray's ``options`` (``num_gpus``,
    ``resources``, ``runtime_env``...). It also takes ``replicas``, ``cpu_limit``, ``memory_limit``,
    ``env_vars`` and ``start_timeout_s``; the limits are reserved with Ray's scheduler too.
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
        self._orders: tuple[Any, ...] = ()
        self._actors: list[Any] = []
        self._questions: dict[int, Any] = {}
        self._answers: list[Replica] = []

    def _create(self, subject: str, **_: Any) -> None:
        ray = self._ray = _connect(self._address)
        self._require_token()
        options, archive = self._options, None
        if (folder := Path(subject).resolve()).is_dir():
            subject, archive = folder.name, ray.put(_pack(folder))
        actor = ray.remote(ServerActor).options(
            **{
                "num_cpus": options.cpus or 0,
                "memory": options.memory,
                "scheduling_strategy": "SPREAD",
                **self._actor_options,
            }
        )
        self._orders = (subject, archive, options, any_core())
        for index in range(options.replicas):
            self._actors.append(actor.remote())
            self._answers.append(Replica(str(index), status=_UNPLACED))

    def _replicas(self) -> list[Replica]:
        if not self._ray.is_initialized():  # Any other call would start a new cluster.
            return [Replica(old.name, failure="Ray was shut down.") for old in self._answers]
        # An actor that waits for a node answers late, so each has one question open at a time.
        for index, actor in enumerate(self._actors):
            if index not in self._questions:
                self._questions[index] = actor.describe.remote()
        asked = list(self._questions.values())
        answered, _ = self._ray.wait(asked, num_returns=len(asked), timeout=0.5)
        for index in [i for i, question in self._questions.items() if question in answered]:
            try:
                answer = self._ray.get(self._questions.pop(index))
                self._answers[index] = answer or Replica(str(index))
                if answer is None:  # It has a node now.
                    self._questions[index] = self._actors[index].start.remote(*self._orders, index)
            except self._ray.exceptions.RayError as error:
                self._answers[index] = Replica(
                    str(index),
                    failure=f"Its actor ended. Is this runtime installed on every node? {error}",
                )
        return list(self._answers)

    def _log(self, replica: Replica) -> str:
        return str(self._ray.get(self._actors[int(replica.name)].log.remote(), timeout=5))

    def _remove(self) -> None:
        if self._actors and self._ray.is_initialized():
            placed = [self._actors[int(a.name)] for a in self._answers if a.status != _UNPLACED]
            if stops := [actor.stop.remote() for actor in placed]:
                self._ray.wait(stops, num_returns=len(stops), timeout=REMOVAL_TIMEOUT_S)
            for actor in self._actors:
                self._ray.kill(actor)
        self._actors, self._questions, self._answers = [], {}, []
        self._orders = ()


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
