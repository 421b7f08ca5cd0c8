"""Runs an image as a Docker Swarm service."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from openenv.core._util.addresses import http_url
from openenv.core.containers.failures import LOG_LINES, exited
from openenv.core.containers.labels import GROUP_LABEL, OWNER_LABEL
from openenv.core.containers.runtime._docker import DockerEngineProvider, connect, unless_gone
from openenv.core.containers.runtime._managed import STOP_GRACE_S, Replica
from openenv.core.containers.runtime._waiting import run_uninterrupted, wait_until_gone
from openenv.errors import ProviderError

_ENDED = {"complete", "failed", "rejected"}
_KILLED = 137


class DockerSwarmProvider(DockerEngineProvider):
    """Runs a service whose tasks each publish a port on their own node, behind a random token.

    The ingress mesh is not used, because a session must return to the replica that holds it.
    ``start_container`` also takes ``constraints``, ``labels`` and ``command``.

    Args:
        auto_init_swarm: Make an engine outside any swarm a swarm of one node.
        overlay_network: A network to join, which is created if missing.
        replicas: How many servers to run. The default is 2, or 1 on a given port.
        **options: ``cpu_limit`` and ``memory_limit`` (for each replica), ``env_vars``,
            ``start_timeout_s`` and ``container_port``, on which the image's server listens (8000).

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "Docker Swarm"
    _own_options = ("command", "constraints", "labels")

    def __init__(
        self,
        *,
        auto_init_swarm: bool = True,
        overlay_network: str | None = None,
        replicas: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(replicas=2 if replicas is None else replicas, **options)
        self._replicas_chosen = replicas is not None
        self._auto_init_swarm = auto_init_swarm
        self._network = overlay_network
        self._is_manager = False
        self._engine_host = "127.0.0.1"

    def start_container(
        self,
        image: str,
        port: int | None = None,
        env_vars: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> str:
        """Start the service and return its first replica's URL."""
        if port and not self._replicas_chosen:
            kwargs.setdefault("replicas", 1)  # Each node can publish a given port only once.
        return super().start_container(image, port, env_vars, **kwargs)

    def _create(
        self,
        subject: str,
        command: str | Sequence[str] | None = None,
        constraints: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        **_: Any,
    ) -> None:
        self._docker = connect()
        from docker import types, utils

        self._join_swarm()
        own = self._own_network()
        self._engine_host = self._remote_host() or (own and own[1]["Gateway"]) or "127.0.0.1"
        self._require_token()
        options = self._options
        nodes = len(self._docker.nodes.list())
        if options.port and options.replicas > nodes:
            raise ProviderError(
                f"{options.replicas} replicas cannot share port {options.port} on {nodes} node(s). "
                "Leave the port out, and each gets a free one."
            )
        if self._network and self._network not in [n.name for n in self._docker.networks.list()]:
            run_uninterrupted(
                self._docker.networks.create,
                self._network,
                driver="overlay",
                attachable=True,
                labels=self._labels(),
            )
        published = {"TargetPort": self._container_port, "PublishMode": "host"}
        run_uninterrupted(
            self._docker.services.create,
            # Given a name, Swarm asks a registry before each task, even for a local image.
            self._image_id(subject) if nodes == 1 else subject,
            name=self._group,
            args=utils.split_command(command) if isinstance(command, str) else command,
            # Swarm reads values as Go templates.
            env=[f"{k}={v}".replace("{{", '{{"{{"}}') for k, v in options.env_vars.items()],
            labels={**(labels or {}), **self._labels()},
            container_labels=self._labels(),
            constraints=list(constraints or []),
            networks=[self._network] if self._network else None,
            mode=types.ServiceMode("replicated", options.replicas),
            endpoint_spec={"Ports": [{**published, "PublishedPort": options.port or 0}]},
            resources=types.Resources(
                cpu_limit=round(options.cpus * 1e9) if options.cpus else None,
                mem_limit=options.memory,
            ),
            cap_drop=["ALL"],
            # Swarm would hide the port until the image's first check, many seconds later.
            healthcheck=types.Healthcheck(test=["NONE"]),
            stop_grace_period=STOP_GRACE_S * 10**9,
        )

    def _join_swarm(self) -> None:
        swarm = self._docker.info()["Swarm"]
        if swarm["LocalNodeState"] == "inactive" and self._auto_init_swarm:
            # On loopback, so that this opens no cluster port to the network.
            self._docker.swarm.init(advertise_addr="127.0.0.1", listen_addr="127.0.0.1:2377")
        elif not swarm["ControlAvailable"]:
            raise ProviderError(
                "This Docker engine is not a Swarm manager. Run `docker swarm init`, or set "
                "DOCKER_HOST to a manager."
            )
        self._is_manager = True

    def _replicas(self) -> list[Replica]:
        tasks = self._docker.api.tasks(filters={"service": self._group})
        hosts = {node["ID"]: self._host_of(node) for node in self._docker.api.nodes()}
        tasks.sort(key=lambda task: (task["Slot"], task["CreatedAt"]))
        return [self._describe(task, hosts) for task in tasks]

    def _host_of(self, node: Mapping[str, Any]) -> str:
        address = node["Status"].get("Addr", "0.0.0.0")
        if address == "0.0.0.0" and "ManagerStatus" in node:
            address = node["ManagerStatus"]["Addr"].rpartition(":")[0].strip("[]")
        return self._engine_host if address == "127.0.0.1" else str(address)

    def _describe(self, task: Mapping[str, Any], hosts: Mapping[str, str]) -> Replica:
        status = task["Status"]
        problem = status.get("Err", "")
        if status["State"] in _ENDED:
            if code := status.get("ContainerStatus", {}).get("ExitCode"):
                starved = code == _KILLED and self._options.memory is not None
                return Replica(task["ID"], failure=exited(code, out_of_memory=starved))
            if "No such image" in problem:
                problem += ". Push it to a registry that every node can pull from"
            return Replica(
                task["ID"], failure=f"The task ended: {problem}." if problem else exited(0)
            )
        ports = status.get("PortStatus", {}).get("Ports")
        if ports and status["State"] == task["DesiredState"] == "running":
            return Replica(task["ID"], http_url(hosts[task["NodeID"]], ports[0]["PublishedPort"]))
        return Replica(task["ID"], status=problem or f"its task is {status['State']}")

    def _log(self, replica: Replica) -> str:
        chunks = self._docker.api.service_logs(
            self._group, stdout=True, stderr=True, details=True, tail=LOG_LINES
        )
        lines = [chunk.decode(errors="replace").partition(" ") for chunk in chunks]
        return "".join(text for details, _, text in lines if replica.name in details)

    def _remains(self) -> bool:
        api = self._docker.api
        up = {node["ID"] for node in api.nodes() if node["Status"]["State"] == "ready"}
        # A task that is still being prepared has no container yet.
        return any(
            task["Spec"].get("ContainerSpec", {}).get("Labels", {}).get(GROUP_LABEL) == self._group
            and task.get("NodeID") in up
            and task["Status"]["State"] not in _ENDED | {"shutdown"}
            for task in api.tasks()
        ) or bool(api.containers(all=True, filters=self._in_group))

    def _remove(self) -> None:
        if self._docker is None:
            return
        if self._is_manager:
            with unless_gone():
                self._docker.api.remove_service(self._group)
            wait_until_gone(self._remains)
            for network in self._docker.networks.list(filters={"label": OWNER_LABEL}):
                if network.name == self._network:
                    with suppress(OSError):  # The last service to leave it removes it.
                        network.remove()
        self._disconnect()
