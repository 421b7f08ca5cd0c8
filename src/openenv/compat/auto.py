"""``AutoEnv`` and ``AutoAction``: an environment's classes, found by its name."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from openenv.core.client import flow
from openenv.core.client.from_source import locate, start_folder
from openenv.core.client.pending import finish
from openenv.core.client_flows import declared_action
from openenv.core.env.models import Action
from openenv.core.env.tool_models import CallToolAction, ListToolsAction
from openenv.core.env_client import EnvClient
from openenv.core.generic_client import GenericAction, GenericEnvClient
from openenv.core.loading.hub import SpaceNotRunning, running_space
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.core.loading.sources import find_remote, is_trusted
from openenv.core.loading.targets import import_folder, installed_environments, installed_folder
from openenv.core.mcp_client import MCPClientBase, MCPToolClient
from openenv.errors import InvalidRequest

__all__ = ["AutoAction", "AutoEnv"]

_Name = str | os.PathLike[str]
_WAKING_SECONDS = 300
#: The runtime's own clients and actions, which a project may import beside its own.
_BASES = (
    EnvClient,
    GenericEnvClient,
    MCPClientBase,
    MCPToolClient,
    Action,
    CallToolAction,
    ListToolsAction,
)


def _find(
    name: _Name, revision: str | None = None, trust_remote_code: bool = False
) -> tuple[Path, str | None]:
    """Like ``locate``, and ``chess``, ``chess-env`` and ``Chess`` all name ``chess_env``."""
    if isinstance(name, str) and not os.path.isfile(os.path.join(name, MANIFEST_NAME)):
        package = name.strip().lower().replace("-", "_").removesuffix("_env") + "_env"
        if folder := installed_folder(package):
            return folder, None
    return locate(name, revision, trust_remote_code)


def _defined_in(folder: Path, base: type[Any], module_name: str) -> type[Any]:
    """Return the project's one subclass of ``base``, from its package or else ``module_name``."""
    package = import_folder(folder)
    places = [package] + [f"{package}.{module_name}"] * (folder / f"{module_name}.py").is_file()
    for place in places:
        found = {
            member
            for member in vars(importlib.import_module(place)).values()
            if isinstance(member, type) and issubclass(member, base) and member not in _BASES
        }
        leaves = [one for one in found if not any(one in other.__mro__[1:] for other in found)]
        if len(leaves) == 1:
            return leaves[0]
        if leaves:
            names = " and ".join(sorted(one.__name__ for one in leaves))
            raise InvalidRequest(f"{place} has both {names}. Import the one that you want.")
    raise InvalidRequest(
        f"{folder} exports no subclass of {base.__name__}. skip_install=True gives the generic one."
    )


def _action_of(folder: Path) -> type[Any]:
    """Return the project's action, as its client declares it if it does."""
    client = _defined_in(folder, EnvClient, "client")
    if declared := declared_action(client):
        return declared
    if issubclass(client, MCPClientBase):
        return CallToolAction
    return _defined_in(folder, Action, "models")


class AutoEnv:
    """Finds a client by an installed name, a folder, a git URL or a Space id."""

    @classmethod
    def from_env(
        cls,
        name: _Name,
        base_url: str | None = None,
        docker_image: str | None = None,
        container_provider: Any = None,
        wait_timeout: float | None = None,
        env_vars: dict[str, str] | None = None,
        trust_remote_code: bool = False,
        skip_install: bool = False,
        *,
        revision: str | None = None,
        **keywords: Any,
    ) -> Any:
        """Return a client of ``base_url``, of a running Space, or of a server started for it.

        Args:
            name: An installed name, a folder, a git URL or a Space id.
            base_url: A running server to use.
            docker_image: An image to start.
            container_provider: What starts the server.
            wait_timeout: How many seconds the start may take.
            env_vars: Variables for a server that is started.
            trust_remote_code: Allow downloaded code to run.
            skip_install: Give a ``GenericEnvClient``, which imports none of the project's code.
            revision: The branch, tag or commit to download.
            **keywords: The client's keywords.

        Raises:
            InvalidRequest: The project exports no client class, or several.
        """
        remote = find_remote(name, revision)
        own_server = docker_image or container_provider or env_vars
        trusted = is_trusted(trust_remote_code)
        space_id = remote.space_id if remote and not remote.revision else None
        if space_id and not (base_url or own_server) and (trusted or skip_install):
            try:
                base_url, headers = running_space(space_id, wait_timeout or _WAKING_SECONDS)
                if headers:
                    keywords["headers"] = headers | dict(keywords.get("headers") or {})
            except SpaceNotRunning as error:
                if not trusted:
                    raise InvalidRequest(
                        f"{error} To download it and run a copy, pass trust_remote_code=True."
                    ) from None
        client_cls: Any = GenericEnvClient
        if not (skip_install and (base_url or docker_image)):
            folder, commit = _find(name, revision, trust_remote_code)
            if not skip_install:
                client_cls = _defined_in(folder, EnvClient, "client")
        if base_url:
            return client_cls(base_url=base_url, **keywords)

        keywords |= {
            "provider": container_provider,
            "env_vars": env_vars,
            "timeout_s": wait_timeout,
        }
        if docker_image:
            return finish(client_cls.from_docker_image(docker_image, **keywords))
        if container_provider is None and folder in installed_environments().values():
            return finish(client_cls.local(folder, **keywords))
        return flow.run(start_folder(client_cls, folder, commit, use_docker=False, **keywords))

    from_hub = from_env

    @classmethod
    def get_env_class(cls, name: _Name, *, trust_remote_code: bool = False) -> type[Any]:
        """Return the client class of ``name``. The arguments are as for ``from_env``."""
        return _defined_in(_find(name, None, trust_remote_code)[0], EnvClient, "client")

    @classmethod
    def list_environments(cls) -> None:
        """Print the name and the folder of each installed environment."""
        for name, folder in installed_environments().items():
            print(f"{name:24} {folder}")


class AutoAction:
    """Finds an environment's action class, by the names that ``AutoEnv`` takes."""

    @classmethod
    def from_env(
        cls,
        name: _Name,
        skip_install: bool = False,
        *,
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> type[Any]:
        """Return the action class of ``name``, or ``GenericAction`` with ``skip_install``.

        The arguments are as for ``AutoEnv.from_env``.

        Raises:
            InvalidRequest: The project exports no action class, or several.
        """
        if skip_install:
            return GenericAction
        return _action_of(_find(name, revision, trust_remote_code)[0])

    from_hub = from_env
