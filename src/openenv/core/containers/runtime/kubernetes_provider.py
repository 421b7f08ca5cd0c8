"""Runs an image as a Kubernetes Deployment."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from openenv.core._util.addresses import http_url
from openenv.core.containers.failures import LOG_LINES, exited
from openenv.core.containers.labels import GROUP_LABEL
from openenv.core.containers.runtime._kubernetes import Busy, Cluster
from openenv.core.containers.runtime._managed import STOP_GRACE_S, ManagedContainers, Replica
from openenv.core.containers.runtime._passing import may_pass
from openenv.core.containers.runtime._waiting import run_uninterrupted, wait_until_gone
from openenv.errors import ProviderError

if TYPE_CHECKING:
    from openenv.core.containers.runtime._port_forward import PortForward

_CONTAINER = "server"
_NO_IMAGE = {"ErrImagePull", "ErrImageNeverPull", "InvalidImageName"}
_CANNOT_START = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
#: What Pod Security's "restricted" asks for, beyond what every pod of ours has.
_RESTRICTED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


class KubernetesProvider(ManagedContainers):
    """Runs a Deployment whose pods are each reached directly, behind a random token.

    ``start_container`` also takes ``command`` and ``labels``.

    Args:
        namespace: The namespace, if not the current one.
        context: The kubeconfig's context, if not the current one.
        image_pull_policy: The container's ``imagePullPolicy``.
        port_forward: Give each pod a loopback port that is forwarded through the API server. By
            default that is done outside the cluster, and inside it clients use the pods' addresses.
        edit_pod: May change the pod template, a dict, before it is sent (node selectors, GPUs,
            volumes, pull secrets).
        container_port: The port on which the image's server listens.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, ``start_timeout_s``.

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "Kubernetes"
    _own_options = ("command", "labels")
    _poll_s = 0.25

    def __init__(
        self,
        *,
        namespace: str | None = None,
        context: str | None = None,
        image_pull_policy: str = "IfNotPresent",
        port_forward: bool | None = None,
        edit_pod: Callable[[dict[str, Any]], object] | None = None,
        container_port: int = 8000,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._where = (namespace, context)
        self._image_pull_policy = image_pull_policy
        self._port_forward = port_forward
        self._edit_pod = edit_pod
        self._container_port = container_port
        self._cluster: Cluster
        self._created = False
        self._forwards: dict[str, PortForward] = {}
        self._deployment: dict[str, Any] = {}
        self._restricted = False
        self._last_seen: list[Replica] = []

    def _create(
        self,
        subject: str,
        command: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        **_: Any,
    ) -> None:
        cluster = self._cluster = Cluster(*self._where)
        if self._options.port and not self._forwarding:
            raise ProviderError("Pods are reached at their own addresses here; leave port out.")
        self._require_token()
        arguments = shlex.split(command) if isinstance(command, str) else list(command or [])
        labels = {**(labels or {}), **self._labels()}
        metadata = {"name": self._group, "labels": labels}
        pod = {
            "metadata": {"labels": dict(labels)},
            "spec": self._pod(subject, arguments),
        }
        if self._edit_pod:
            self._edit_pod(pod)
        # Fails on a cluster that is out of reach, before there is anything to remove.
        self._find(cluster.core.list_namespaced_pod)
        self._created, self._restricted, self._last_seen = True, False, []
        # In a Secret, the values stay out of pod listings and $(NAME) in them is not expanded.
        secret = {"metadata": metadata, "stringData": dict(self._options.env_vars)}
        run_uninterrupted(cluster.create, cluster.core.create_namespaced_secret, secret)
        spec = {
            "replicas": self._options.replicas,
            "selector": {"matchLabels": {GROUP_LABEL: self._group}},
            "template": cluster.plain(pod),
        }
        self._deployment = {"metadata": metadata, "spec": spec}
        self._deploy()

    def _deploy(self) -> None:
        cluster = self._cluster
        run_uninterrupted(
            cluster.create, cluster.apps.create_namespaced_deployment, self._deployment
        )

    def _deploy_restricted(self) -> None:
        """Only on demand, since it rules out images that run as root, and narrows system calls."""
        self._restricted = True
        spec, cluster = self._deployment["spec"]["template"]["spec"], self._cluster
        spec["securityContext"] = _RESTRICTED | spec.get("securityContext", {})
        # Replaced and not patched, which needs no further permission. It has no pods yet.
        delete = cluster.apps.delete_namespaced_deployment
        cluster.insist(delete, 404, name=self._group, propagation_policy="Background")
        self._deploy()

    def _pod(self, image: str, arguments: list[str]) -> dict[str, Any]:
        options = self._options
        limits = {"cpu": options.cpus, "memory": options.memory}
        container = {
            "name": _CONTAINER,
            "image": image,
            "imagePullPolicy": self._image_pull_policy,
            "args": [argument.replace("$", "$$") for argument in arguments],
            "envFrom": [{"secretRef": {"name": self._group}}],
            "ports": [{"containerPort": self._container_port}],
            "resources": {"limits": {name: str(most) for name, most in limits.items() if most}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
            # Only at start: a probe that failed under load would take live sessions with it.
            "startupProbe": {
                "httpGet": {"path": "/health", "port": self._container_port},
                "periodSeconds": 1,
                "timeoutSeconds": 3,
                "failureThreshold": 3600,
            },
        }
        return {
            "containers": [container],
            "terminationGracePeriodSeconds": STOP_GRACE_S,
            "automountServiceAccountToken": False,
            # A Service called "openenv" would otherwise set OPENENV_PORT in every pod.
            "enableServiceLinks": False,
        }

    @property
    def _forwarding(self) -> bool:
        return not self._cluster.inside if self._port_forward is None else self._port_forward

    def _find(self, method: Callable[..., Any], insist: bool = True) -> list[dict[str, Any]]:
        return self._cluster.find(method, f"{GROUP_LABEL}={self._group}", insist=insist)

    def _replicas(self) -> list[Replica]:
        try:
            self._last_seen = self._look()
        except Busy as error:  # Whoever waits will ask again.
            if not any(replica.url for replica in self._last_seen):
                return [Replica("", status=str(error))]
        return self._last_seen

    def _look(self) -> list[Replica]:
        found = self._find(self._cluster.core.list_namespaced_pod, insist=False)
        pods = {
            pod["metadata"]["name"]: pod["status"]
            for pod in sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"])
            if "deletionTimestamp" not in pod["metadata"]
        }
        for name in self._forwards.keys() - pods.keys():
            self._forwards.pop(name).close()
        replicas = [self._describe(name, status) for name, status in pods.items()]
        if len(pods) >= self._options.replicas or not (refusal := self._refusal()):
            return replicas
        if 'violates PodSecurity "restricted' in refusal and not (pods or self._restricted):
            self._deploy_restricted()
            return []
        # A new namespace gets its service account a moment after it is made.
        if "serviceaccount" in refusal or may_pass(refusal):
            return [*replicas, Replica("", status=refusal)]
        return [*replicas, Replica("", failure=f"Kubernetes cannot create the pods: {refusal}")]

    def _refusal(self) -> str | None:
        """Say why pods were never made, as when a quota or a policy forbids them."""
        for deployment in self._find(self._cluster.apps.list_namespaced_deployment, insist=False):
            for condition in deployment["status"].get("conditions", []):
                if condition["type"] == "ReplicaFailure":
                    return str(condition["message"])
        return None

    def _describe(self, name: str, status: Mapping[str, Any]) -> Replica:
        containers = {entry["name"]: entry for entry in status.get("containerStatuses", [])}
        if status["phase"] == "Failed":
            return Replica(name, failure=f"The pod failed: {status.get('message', 'see its log')}")
        if not (container := containers.get(_CONTAINER)):
            notes = [c["message"] for c in status.get("conditions", []) if c.get("message")]
            return Replica(name, status=" ".join(notes) or "its pod is pending")
        if container["ready"]:
            return self._reach(name, status["podIP"])
        if ended := container["state"].get("terminated") or container["lastState"].get(
            "terminated"
        ):
            failure = exited(ended["exitCode"], out_of_memory=ended.get("reason") == "OOMKilled")
            return Replica(name, failure=f"{failure} {ended.get('message', '')}".rstrip())
        waiting = container["state"].get("waiting", {})
        reason, message = waiting.get("reason"), waiting.get("message", "")
        # Between two pulls the cause may be left out, and the next pull gives it again.
        if reason == "ImagePullBackOff" or may_pass(message):
            return Replica(name, status=f"its container is in {reason}: {message}")
        if reason in _NO_IMAGE:
            return Replica(
                name,
                failure=f"The cluster cannot get the image {container['image']!r}. Build it with "
                "`openenv build`, then push it to a registry or load it onto the nodes. "
                f"({message})",
            )
        if reason in _CANNOT_START:
            if "runAsNonRoot" in message:
                message += (
                    ". This namespace forbids root: end the Dockerfile with `USER 1000`, or set "
                    "the securityContext's runAsUser with edit_pod."
                )
            return Replica(name, failure=f"The container cannot start: {message}")
        silent = f"nothing answers /health on its port {self._container_port}"
        return Replica(name, status=f"its container is in {reason}" if reason else silent)

    def _reach(self, name: str, address: str) -> Replica:
        if not self._forwarding:
            return Replica(name, http_url(address, self._container_port))
        if name not in self._forwards:
            from openenv.core.containers.runtime._port_forward import PortForward

            taken = {forward.port for forward in self._forwards.values()}
            wanted = map(self._options.port_of, range(self._options.replicas))
            self._forwards[name] = PortForward(
                self._cluster.configuration,
                self._cluster.namespace,
                name,
                self._container_port,
                next((port for port in wanted if port not in taken), 0),
            )
        forward = self._forwards[name]
        if forward.is_forbidden:
            failure = "Kubernetes refused to forward a port. Grant this user pods/portforward."
            return Replica(name, failure=failure)
        return Replica(name, http_url("127.0.0.1", forward.port))

    def _log(self, replica: Replica) -> str:
        def read(previous: bool) -> str:
            return self._cluster.read(
                self._cluster.core.read_namespaced_pod_log,
                name=replica.name,
                container=_CONTAINER,
                tail_lines=LOG_LINES,
                previous=previous,
            ).decode(errors="replace")

        # After a restart, the run that failed is the previous one.
        try:
            return read(previous=True)
        except ProviderError:
            return read(previous=False)

    def _remove(self) -> None:
        while self._forwards:
            self._forwards.popitem()[1].close()
        if self._created:
            self._cluster.delete(self._group)
            cluster = self._cluster
            listings = cluster.apps.list_namespaced_deployment, cluster.core.list_namespaced_pod
            wait_until_gone(lambda: any(map(self._find, listings)))
            self._cluster.close()
            self._created = False
