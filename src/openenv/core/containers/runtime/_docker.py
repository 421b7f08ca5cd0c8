"""What the Docker and Swarm providers share: reaching the engine and finding the image."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from openenv._hints import missing_extra
from openenv.core._util.addresses import is_loopback
from openenv.core._util.retries import with_retries
from openenv.core.containers.labels import GROUP_LABEL
from openenv.core.containers.runtime._managed import ManagedContainers
from openenv.core.containers.runtime._passing import may_pass
from openenv.errors import ProviderError

#: Docker and Podman mount a container's /etc/hostname from a folder that is named by its id.
_OWN_CONTAINER = re.compile(rb"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ")


def connect() -> Any:
    """Return a client of the engine that the ``docker`` command would use."""
    try:
        import docker
    except ImportError as error:
        raise ProviderError(missing_extra("Running an image with Docker", "docker")) from error
    try:
        return docker.from_env()
    except docker.errors.DockerException as error:
        where = os.environ.get("DOCKER_HOST", "the socket of the current Docker context")
        raise ProviderError(
            f"No Docker engine answers at {where}. Start Docker, set DOCKER_HOST, or use .local(), "
            f"which needs no engine. ({error})"
        ) from error


@contextmanager
def unless_gone() -> Iterator[None]:
    """Ignore the engine's answer that something does not exist or is already being removed."""
    try:
        yield
    except OSError as error:  # Docker's API errors derive from it.
        if getattr(error, "status_code", None) not in (404, 409):
            raise


class DockerEngineProvider(ManagedContainers):
    """The base of the providers that talk to a Docker engine."""

    def __init__(self, *, container_port: int = 8000, **options: Any) -> None:
        super().__init__(**options)
        self._container_port = container_port
        self._docker: Any = None

    @property
    def _in_group(self) -> dict[str, str]:
        return {"label": f"{GROUP_LABEL}={self._group}"}

    def _remote_host(self) -> str | None:
        """Return the engine's host if that is another machine."""
        api = self._docker.api
        if api.base_url == "http+docker://ssh":
            return urlsplit(f"//{api.get_adapter(api.base_url).ssh_host}").hostname
        url = urlsplit(api.base_url)
        return None if url.scheme == "http+docker" or is_loopback(url.hostname) else url.hostname

    def _own_network(self) -> tuple[str, dict[str, Any]] | None:
        """If this program is in one of the engine's containers, return a network that it is on."""
        with suppress(FileNotFoundError), unless_gone():
            if own := _OWN_CONTAINER.search(Path("/proc/self/mountinfo").read_bytes()):
                facts = self._docker.api.inspect_container(own[1].decode())
                networks = facts["NetworkSettings"]["Networks"].items()
                # On the host's network it has no address, and the host's loopback is its own.
                return next(((name, one) for name, one in networks if one["IPAddress"]), None)
        return None

    def _image_id(self, image: str) -> str:
        """Return the id of ``image``, pulling it if the engine lacks it."""
        with unless_gone():
            return str(self._docker.images.get(image).id)
        return self._pull(image)

    def _pull(self, image: str, platform: str | None = None) -> str:
        try:
            pulled = with_retries(
                lambda: self._docker.images.pull(image, platform=platform),
                lambda error: may_pass(self._explain(error)),
            )
            return str(pulled.id)
        except OSError as error:
            raise ProviderError(
                f"The image {image!r}{f' for {platform}' if platform else ''} is not in Docker and "
                f"could not be pulled. Build it with `openenv build TARGET --tag {image}`, or run "
                f"`docker login` if its registry is private. ({self._explain(error)})"
            ) from error

    def _explain(self, error: Exception) -> str:
        return str(getattr(error, "explanation", None) or error)

    def _disconnect(self) -> None:
        self._docker.close()
        self._docker = None
