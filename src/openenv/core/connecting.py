"""Turns any TARGET into a client, starting its server if it needs one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from openenv.core.client.pending import finish
from openenv.core.containers.runtime.base import Provider
from openenv.core.generic_client import GenericEnvClient
from openenv.core.loading.targets import find_folder, is_reference
from openenv.errors import InvalidRequest


def add_provider(
    provider: Provider | str | None,
    targets: Sequence[object],
    client_options: Mapping[str, Any] | None,
    settings: dict[str, Any],
) -> Mapping[str, Any] | None:
    """Return the client's keywords with a provider. Text is none, and goes into ``settings``."""
    if isinstance(provider, str):
        settings["provider"] = provider
    elif provider is not None:
        if len(targets) > 1 or "://" in str(targets[0]):
            raise InvalidRequest("A provider starts one target, not a URL. Give it replicas=.")
        return {**(client_options or {}), "provider": provider}
    return client_options


def connect(
    target: str | os.PathLike[str], *, env_vars: dict[str, str] | None = None, **keywords: Any
) -> GenericEnvClient:
    """Return a connected client that keeps arrays. Closing it stops what was started for it.

    ``env_vars`` go to a server that is started, and ``keywords`` to the client.
    """
    name = os.fspath(target)
    keywords.setdefault("arrays", True)
    if "://" in name:
        keywords["token"] = keywords.get("token") or os.environ.get("OPENENV_TOKEN")
        return finish(GenericEnvClient(name, **keywords).connect())
    if name.startswith("docker:"):
        image = name.removeprefix("docker:")
        return finish(GenericEnvClient.from_docker_image(image, env_vars=env_vars, **keywords))
    if not is_reference(name):
        name = str(find_folder(name))  # Refuses an unknown name before anything is started.
    return finish(GenericEnvClient.local(name, env_vars=env_vars, **keywords))
