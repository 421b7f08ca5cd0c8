"""Starts a server whose Gymnasium environment comes from this program."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from openenv.bridges.gym_handoff import pack
from openenv.core.client.pending import finish
from openenv.core.connecting import connect
from openenv.core.containers.runtime.local_process import PipedProcessProvider
from openenv.core.generic_client import GenericEnvClient
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import PIPED_TARGET, is_reference
from openenv.errors import InvalidRequest, Unsupported

Target: TypeAlias = str | os.PathLike[str] | Callable[..., Any]
Wrappers: TypeAlias = Sequence[Callable[[Any], Any]]

#: These are the bridge's own reset options, not arguments of a constructor.
_RESET_OPTIONS = ("episode_id", "options", "max_episode_steps")


def open_client(
    target: Target,
    settings: Sequence[Mapping[str, Any]],
    options: Mapping[str, Any],
    wrappers: Wrappers = (),
) -> tuple[GenericEnvClient, list[dict[str, Any]]]:
    """Connect to a target, starting its server if it needs one.

    A function or ``gym:ID`` gets a private server, which is handed the wrappers, and the arguments
    that all sessions share, as Python objects.

    Args:
        target: As for ``openenv.make``.
        settings: Those of each session that the server is to have.
        options: The keywords of ``connect``.
        wrappers: As for ``openenv.make``.

    Returns:
        The client, and each session's settings that remain to be sent with a reset.

    Raises:
        InvalidRequest: The target or the wrappers are not of a kind that can be served.
        Unsupported: There are wrappers, and the target is not Gymnasium's or not private.
    """
    if not isinstance(wrappers, Sequence) or not all(map(callable, wrappers)):
        raise InvalidRequest("wrappers must be a list of classes or functions, each given the env.")
    bare, own = split_python(target) if isinstance(target, str) else (target, None)
    source = _gymnasium_source(bare if own else target)
    if source is None or options.get("provider") is not None:
        if wrappers or callable(target):
            raise Unsupported(
                "Only a server that is started here, for gym:ID or a function, runs this "
                "program's code. Wrap what make returns, or serve gym:MODULE:FUNCTION."
            )
        return connect(target, **options), [dict(one) for one in settings]
    shared = {
        name: value
        for name, value in settings[0].items()
        if name not in _RESET_OPTIONS and all(one.get(name, one) is value for one in settings)
    }
    # Other users of this machine can reach its port, and it exposes every attribute.
    token = options.get("token") or secrets.token_urlsafe(24)
    if own:
        interpreter_of(own)  # Here, where its progress shows.
    provider = PipedProcessProvider(pack(source, shared, wrappers, token, own))
    keywords = {"arrays": True, **options, "token": token, "provider": provider}
    client = finish(GenericEnvClient.local(PIPED_TARGET, **keywords))
    return client, [{k: v for k, v in one.items() if k not in shared} for one in settings]


def _gymnasium_source(target: Target) -> str | Callable[..., Any] | None:
    if callable(target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise InvalidRequest(
            "A target is a name, a folder, a URL or a function that returns a gymnasium.Env, not "
            f"{type(target).__name__}. For an environment, pass a function that makes it."
        )
    prefix, _, env_id = (name := os.fspath(target)).partition(":")
    return env_id if prefix in ("gym", "dm_env") and env_id and is_reference(name) else None
