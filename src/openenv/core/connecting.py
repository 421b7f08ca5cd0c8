"""Turns any TARGET into a client, starting its server if it needs one."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from openenv.core.client.pending import finish
from openenv.core.containers.runtime.base import Provider
from openenv.core.generic_client import GenericEnvClient
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import find_folder, is_reference
from openenv.errors import InvalidRequest

_FUNCTION = re.compile(r"(gym|dm_env):[\w.]+:[\w.]+")
#: Linux starts no program that has a variable of 128 KiB.
_LONGEST_VARIABLE = 100_000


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


def built_with(target: object, options: Mapping[str, Any]) -> dict[str, str]:
    """Return the variable with which a function's server gets these arguments from its start."""
    if not isinstance(target, str) or not _FUNCTION.fullmatch(split_python(target)[0]):
        return {}
    words = []
    for name, value in options.items():
        with contextlib.suppress(TypeError, ValueError):
            text = json.dumps(value)
            if name not in ("seed", "episode_id", "options") and repr(json.loads(text)) == repr(
                value
            ):
                words.append(f"{name}={text}")
    variable = f"{os.environ.get('OPENENV_SET', '')} {shlex.join(words)}"
    return {"OPENENV_SET": variable} if words and len(variable) < _LONGEST_VARIABLE else {}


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
