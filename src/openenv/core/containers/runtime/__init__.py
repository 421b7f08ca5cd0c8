"""Providers start servers. Each loads on first use, with its engine's client."""

from typing import TYPE_CHECKING

from openenv._lazy import lazy_exports

_EXPORTS = {
    "ContainerProvider": f"{__name__}.base",
    "DockerSwarmProvider": f"{__name__}.swarm_provider",
    "KubernetesProvider": f"{__name__}.kubernetes_provider",
    "LocalDockerProvider": f"{__name__}.docker_provider",
    "LocalProcessProvider": f"{__name__}.local_process",
    "RayProvider": f"{__name__}.ray_provider",
    "RuntimeProvider": f"{__name__}.base",
    "SlurmProvider": f"{__name__}.slurm_provider",
    "UVProvider": f"{__name__}.uv_provider",
}

if TYPE_CHECKING:
    from openenv.core.containers.runtime.base import ContainerProvider as ContainerProvider
    from openenv.core.containers.runtime.base import RuntimeProvider as RuntimeProvider
    from openenv.core.containers.runtime.docker_provider import (
        LocalDockerProvider as LocalDockerProvider,
    )
    from openenv.core.containers.runtime.kubernetes_provider import (
        KubernetesProvider as KubernetesProvider,
    )
    from openenv.core.containers.runtime.local_process import (
        LocalProcessProvider as LocalProcessProvider,
    )
    from openenv.core.containers.runtime.ray_provider import RayProvider as RayProvider
    from openenv.core.containers.runtime.slurm_provider import SlurmProvider as SlurmProvider
    from openenv.core.containers.runtime.swarm_provider import (
        DockerSwarmProvider as DockerSwarmProvider,
    )
    from openenv.core.containers.runtime.uv_provider import UVProvider as UVProvider
else:
    __all__ = list(_EXPORTS)
    __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
