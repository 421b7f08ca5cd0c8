"""Runs an image in containers on one Docker engine."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from openenv.core._util.addresses import http_url
from openenv.core.containers.failures import LOG_LINES, exited
from openenv.core.containers.runtime._docker import DockerEngineProvider, connect, unless_gone
from openenv.core.containers.runtime._managed import STOP_GRACE_S, Replica
from openenv.core.containers.runtime._waiting import run_uninterrupted, wait_until_gone


class LocalDockerProvider(DockerEngineProvider):
    """Runs one container for each replica, published on loopback and with no capabilities.

    ``start_container`` also takes ``command`` and ``labels``.

    Args:
        run_options: Passed to docker-py's ``containers.create``: ``volumes``, ``device_requests``,
            ``cap_add`` and so on.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, ``start_timeout_s`` and ``container_port``, on which the image's server
            listens (8000).

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "Docker"
    _own_options = ("command", "labels")

    def __init__(self, *, run_options: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._run_options = dict(run_options or {})
        self._host = "127.0.0.1"
        #: The network on which the containers are reached, if not at their published ports.
        self._network: str | None = None

    def _create(
        self,
        subject: str,
        command: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        **_: Any,
    ) -> None:
        self._docker = connect()
        remote = self._remote_host()
        # The loopback of another machine, or of the one around our container, is out of reach.
        own = None if remote else self._own_network()
        chosen = self._run_options.get("network") or self._run_options.get("network_mode")
        self._network = own and (chosen or own[0])
        if remote or own:
            self._require_token()
        self._host = remote or "127.0.0.1"
        options = self._options
        # The server listens on all its container's addresses, and cannot see how it is published.
        on_loopback = not (self.token or chosen or "ports" in self._run_options)
        variables = {"OPENENV_ALLOW_ANONYMOUS": "true"} if on_loopback else {}
        for index in range(options.replicas):
            published = ("0.0.0.0" if remote else "127.0.0.1", options.port_of(index) or None)
            settings = {
                "name": f"{self._group}-{index}",
                "command": command,
                "environment": {**variables, **options.env_vars},
                "ports": {f"{self._container_port}/tcp": published},
                "cap_drop": ["ALL"],
                "security_opt": ["no-new-privileges"],
                "nano_cpus": options.cpus and round(options.cpus * 1e9),
                "mem_limit": options.memory,
                "memswap_limit": options.memory,
                **({"network": own[0]} if own and not chosen else {}),
                **self._run_options,
                "labels": {**self._run_options.get("labels", {}), **(labels or {})}
                | self._labels(),
            }
            self._create_container(subject, settings).start()

    def _create_container(self, image: str, settings: Mapping[str, Any]) -> Any:
        """As ``docker run`` does, let the engine say whether it has the image for the platform."""
        from docker.errors import NotFound

        create = functools.partial(self._docker.containers.create, image, detach=True, **settings)
        try:
            return run_uninterrupted(create)
        except NotFound as error:
            if "image" not in self._explain(error).lower():
                raise
        self._pull(image, settings.get("platform"))
        return run_uninterrupted(create)

    def _containers(self) -> list[Any]:
        found = self._docker.containers.list(all=True, filters=self._in_group, ignore_removed=True)
        return sorted(found, key=lambda container: (len(container.name), container.name))

    def _replicas(self) -> list[Replica]:
        return [self._describe(container) for container in self._containers()]

    def _describe(self, container: Any) -> Replica:
        state = container.attrs["State"]
        if state["Status"] in ("exited", "dead"):
            failure = exited(state["ExitCode"], out_of_memory=state["OOMKilled"])
            return Replica(container.id, failure=failure)
        if self._network:
            joined = container.attrs["NetworkSettings"]["Networks"].values()
            if address := next(filter(None, (one["IPAddress"] for one in joined)), None):
                return Replica(container.id, http_url(address, self._container_port))
            return Replica(container.id, status=f"it has no address on {self._network}")
        if bindings := container.ports.get(f"{self._container_port}/tcp"):
            return Replica(container.id, http_url(self._host, int(bindings[0]["HostPort"])))
        return Replica(container.id, status="its port is not published")

    def _revive(self, replica: Replica) -> None:
        with unless_gone():
            self._docker.api.start(replica.name)

    def _log(self, replica: Replica) -> str:
        return str(self._docker.api.logs(replica.name, tail=LOG_LINES).decode(errors="replace"))

    def _remove(self) -> None:
        if self._docker is None:
            return
        for container in self._containers():
            with unless_gone():
                container.stop(timeout=STOP_GRACE_S)  # Lets environments run their close().
        wait_until_gone(self._remove_containers)
        self._disconnect()

    def _remove_containers(self) -> list[Any]:
        containers = self._containers()
        for container in containers:
            with unless_gone():
                container.remove(force=True, v=True)
        return containers
