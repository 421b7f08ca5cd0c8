"""``EnvClient.from_env``: from an environment's source to a running server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from openenv.core.client.flow import Flow, Offload
from openenv.core.containers.images.build import build_image, default_image
from openenv.core.containers.runtime.base import ContainerProvider, Provider
from openenv.core.containers.runtime.uv_provider import UVProvider
from openenv.core.loading.sources import fetch, find_remote
from openenv.core.loading.targets import find_folder

_UV_KEYWORDS = ("app", "host", "reload", "context_timeout_s")


def locate(
    name: str | os.PathLike[str], revision: str | None, trust_remote_code: bool
) -> tuple[Path, str | None]:
    """Return an environment's folder, and its commit if it had to be downloaded."""
    remote = find_remote(name, revision)
    return (find_folder(name), None) if remote is None else fetch(remote, trust_remote_code)


def start_from(
    client_cls: Any,
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
    **options: Any,
) -> Flow[Any]:
    source = options.pop("project_path", None) or name
    folder, commit = yield Offload(lambda: locate(source, revision, trust_remote_code))
    return (yield from start_folder(client_cls, folder, commit, **options))


def start_folder(
    client_cls: Any,
    folder: Path,
    commit: str | None,
    *,
    use_docker: bool = True,
    provider: Provider | None = None,
    **options: Any,
) -> Flow[Any]:
    """Serve a folder on this runtime: from an image that is built for it, or else under uv."""
    if isinstance(provider, ContainerProvider) or (provider is None and use_docker):
        # It is not screened, and may be a stranger's, so it must not take a tag that gets pushed.
        tag = default_image(folder).replace(":latest", f":{commit[:12] if commit else 'local'}")
        image = yield Offload(lambda: build_image(folder, tag=tag, allow=None))
        return (yield from client_cls._launch(provider, image=image, **options))
    if provider is None:
        provider = UVProvider(**{key: options.pop(key) for key in _UV_KEYWORDS if key in options})
    return (yield from client_cls._launch(provider, image=None, target=folder, **options))
