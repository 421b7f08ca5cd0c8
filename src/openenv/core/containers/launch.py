"""Starts and stops a provider of either kind, so that no failure leaves a server behind."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from openenv.core.containers.runtime.base import (
    ContainerProvider,
    Provider,
    RuntimeProvider,
    set_launched_url,
)
from openenv.errors import ProviderError


def launch(
    provider: Provider,
    *,
    image: str | None = None,
    target: str | Path | None = None,
    env_vars: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
    **kwargs: Any,
) -> str:
    """Start ``provider``, wait until it is ready, and return its first URL.

    A container provider runs ``image``. A runtime provider runs its own target, or else
    ``target``. Without ``timeout_s``, the provider decides how long to wait.

    Raises:
        TypeError: ``provider`` is of neither kind.
        ProviderError: It is already running, lacks an image, or did not start.
    """
    if not isinstance(provider, ContainerProvider | RuntimeProvider):
        raise TypeError(
            f"provider must be a ContainerProvider or RuntimeProvider instance, not {provider!r}."
        )
    if provider.endpoints():
        # Checked before the cleanup below is armed: those servers are another client's.
        raise ProviderError(
            f"This {type(provider).__name__} is already running. Call new_session() on its "
            "client to share the servers, or make another provider."
        )
    if env_vars is not None:
        kwargs["env_vars"] = dict(env_vars)
    timeout = {} if timeout_s is None else {"timeout_s": timeout_s}
    try:
        if isinstance(provider, RuntimeProvider):
            provider.default_target = target
            url = provider.start(**kwargs)
            provider.wait_for_ready(**timeout)
        elif image is None:
            raise ProviderError(f"{type(provider).__name__} needs the name of an image to run.")
        else:
            url = provider.start_container(image, **kwargs)
            provider.wait_for_ready(url, **timeout)
        set_launched_url(provider, url)
    except BaseException as failure:
        try:
            release(provider)
        except Exception as cleanup_failure:
            failure.add_note(f"Stopping the provider failed too: {cleanup_failure}")
        raise
    return url


def release(provider: Provider) -> None:
    """Stop ``provider``. Safe to repeat."""
    set_launched_url(provider, None)
    # A provider written for OpenEnv may override close() to release only its SDK's client.
    try:
        if isinstance(provider, ContainerProvider):
            provider.stop_container()
        elif isinstance(provider, RuntimeProvider):
            provider.stop()
    finally:
        if type(provider).close not in (ContainerProvider.close, RuntimeProvider.close):
            provider.close()
