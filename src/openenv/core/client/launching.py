"""Starts the server of the environment to which a client class belongs."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from openenv.core._util.threads import in_thread
from openenv.core.client.flow import Flow, Offload
from openenv.core.client.lease import Lease
from openenv.core.containers.launch import release
from openenv.core.containers.runtime.base import ContainerProvider, Provider
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.targets import is_bridge, is_reference


def home_folder(client_cls: type) -> Path | None:
    """Return the folder with the manifest beside the class's module, or beside a base's."""
    for base in client_cls.__mro__:
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file and Path(file).with_name(MANIFEST_NAME).is_file():
            return Path(file).resolve().parent
    return None


def _image_of(target: str, provider: ContainerProvider) -> str | None:
    """Name a target's image. A bridge's has no project, so it is built for Docker if need be."""
    from openenv.core.containers.images.build import build_if_missing, default_image
    from openenv.core.containers.runtime import DockerSwarmProvider, LocalDockerProvider

    if not target or (is_reference(target) and not is_bridge(target)):
        return None
    image = default_image(target)
    if is_bridge(target) and isinstance(provider, LocalDockerProvider | DockerSwarmProvider):
        build_if_missing(target, image)
    return image


def start_server(
    client_cls: type, provider: Provider | None, token: str | None, options: dict[str, Any]
) -> Flow[tuple[Provider, Lease, str]]:
    """Start a server, and return its provider, the lease that stops it, and its URL.

    The provider defaults to Docker, the target to that of ``client_cls``, and the image to its.
    ``options`` go to ``launch``, and what it raises is passed on.
    """
    if provider is None:
        from openenv.core.containers.runtime.docker_provider import LocalDockerProvider

        provider = LocalDockerProvider()
    image, target = options.get("image"), options.get("target") or home_folder(client_cls)
    if image is None and isinstance(provider, ContainerProvider):
        image = yield Offload(lambda: _image_of(os.fspath(target or ""), provider))
    options = options | {"image": image, "target": target}
    if token:
        options["env_vars"] = {"OPENENV_TOKEN": token, **(options.get("env_vars") or {})}
    lease = Lease(provider, started=False, arguments=options)
    try:
        url = yield Offload(lease.start)
    except BaseException as error:
        if not isinstance(error, Exception):  # Cancelled, with the start still in its thread.
            in_thread(lambda: release(provider))
        raise
    return provider, lease, url
