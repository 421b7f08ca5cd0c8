"""Finds what providers started and their programs never removed."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from openenv.core.containers.labels import OWNER_LABEL, SCRATCH_PREFIX, shared_scratch
from openenv.core.containers.runtime import _slurm
from openenv.core.containers.runtime._docker import connect, unless_gone
from openenv.core.containers.runtime._kubernetes import Cluster


@dataclass(frozen=True)
class Leftover:
    """Something that a provider made, the program that owns it, and how to remove it."""

    description: str
    owner: str
    remove: Callable[[], object]


def in_scratch() -> Iterator[Leftover]:
    """Yield the providers' temporary folders."""
    for parent in (Path(tempfile.gettempdir()), shared_scratch()):
        for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
            owner = folder.name.removeprefix(SCRATCH_PREFIX).partition(".")[0]
            yield Leftover(f"folder {folder}", owner, partial(shutil.rmtree, folder))


def in_slurm() -> Iterator[Leftover]:
    """Yield this user's jobs and steps that have a provider's name, ``GROUP.OWNER``."""
    _slurm.command("squeue")
    for kind, selection in {"job": [], "step": ["--steps"]}.items():
        for number, *name in _slurm.queue(*selection, "--format=%i|%j"):
            if ours := re.fullmatch(r"openenv-[0-9a-f]{10}\.(\w+-\d+-\d+)", "|".join(name)):
                yield Leftover(f"{kind} {number}", ours[1], partial(_slurm.run, "scancel", number))


def in_docker() -> Iterator[Leftover]:
    """Yield services before networks, which cannot be removed while they are in use."""
    api = connect().api
    ours = {"label": OWNER_LABEL}

    def leftover(what: str, labels: dict[str, str], remove: Callable[[], object]) -> Leftover:
        return Leftover(what, labels[OWNER_LABEL], unless_gone()(remove))

    for service in api.services(filters=ours) if api.info()["Swarm"]["ControlAvailable"] else []:
        spec, remove = service["Spec"], partial(api.remove_service, service["ID"])
        yield leftover(f"service {spec['Name']}", spec["Labels"], remove)
    for container in api.containers(all=True, filters=ours):
        if "com.docker.swarm.task.id" not in container["Labels"]:  # Those go with their service.
            remove = partial(api.remove_container, container["Id"], v=True, force=True)
            yield leftover(f"container {container['Names'][0][1:]}", container["Labels"], remove)
    for network in api.networks(filters=ours):
        remove = partial(api.remove_network, network["Id"])
        yield leftover(f"network {network['Name']}", network["Labels"], remove)


def in_kubernetes(namespace: str | None, context: str | None) -> Iterator[Leftover]:
    """Yield the providers' Deployments, each of which is removed with its Secret."""
    cluster = Cluster(namespace, context)
    # A program killed between its two requests leaves a Secret with no Deployment.
    owners = {
        item["metadata"]["name"]: item["metadata"]["labels"][OWNER_LABEL]
        for method in (cluster.apps.list_namespaced_deployment, cluster.core.list_namespaced_secret)
        for item in cluster.find(method, OWNER_LABEL)
    }
    for name, owner in owners.items():
        yield Leftover(
            f"deployment {cluster.namespace}/{name}", owner, partial(cluster.delete, name)
        )
