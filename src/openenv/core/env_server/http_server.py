"""``create_app``, and OpenEnv's two other ways to make an app."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from fastapi import FastAPI

from openenv.core.env_server._openenv_arguments import AppOptions, takes_openenv_arguments
from openenv.core.env_server.app import build_app, check_arguments, declared_state, default_name
from openenv.core.env_server.types import ConcurrencyConfig
from openenv.core.env_server.web_interface import add_playground

__all__ = ["HTTPEnvServer", "create_app", "create_fastapi_app"]


@takes_openenv_arguments
def create_app(
    factory: Callable[[], Any],
    action_cls: type[Any],
    observation_cls: type[Any],
    env_name: str | None = None,
    max_concurrent_envs: int | None = None,
    *,
    concurrency_config: ConcurrencyConfig | None = None,
    state_cls: type[Any] | None = None,
    reset_observation_cls: type[Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    isolation: str | None = None,
    session_timeout: float | None = None,
    mode: str | None = None,
    app: FastAPI | None = None,
) -> FastAPI:
    """Return a FastAPI app that gives each session its own ``factory()``, in its own process.

    Call it while a module is being imported: workers get the factory by importing that module.
    The server's flags and ``OPENENV_*`` variables override the capacity, ``settings``,
    ``isolation`` and ``session_timeout``. ``ENABLE_WEB_INTERFACE=true`` adds the playground.
    OpenEnv's arguments work too: its order, and ``env=`` for ``factory``.

    Args:
        factory: An ``Environment`` subclass, or a function that returns a new environment.
        action_cls: The model against which each action is validated.
        observation_cls: The model that ``reset`` and ``step`` return.
        env_name: The name that clients see. By default, the factory's.
        max_concurrent_envs: How many sessions may be open at once, forks included.
        concurrency_config: OpenEnv's way to give the capacity and ``session_timeout``.
        state_cls: The model of ``state``. By default, the one that the class declares.
        reset_observation_cls: The model that ``reset`` returns, if it has one of its own.
        settings: Defaults for reset options.
        isolation: ``"auto"``, ``"fork"``, ``"spawn"``, or ``"none"`` to run sessions in the
            server's process.
        session_timeout: Seconds until a vanished client's session is reclaimed.
        mode: ``"simulation"``, or ``"production"`` to take away ``/reset``, ``/step``,
            ``/state`` and MCP's ``reset`` and ``state``. By default, ``OPENENV_MODE``.
        app: An app of your own, to add the routes to.

    Returns:
        The app, for ``serve``, ``openenv serve`` or any ASGI server.

    Raises:
        TypeError: ``factory`` is an instance, not a class or a function.
        ValueError: Both ``max_concurrent_envs`` and ``concurrency_config`` are given.
        InvalidRequest: The mode is unknown.
    """
    app = build_app(
        factory,
        action_cls,
        observation_cls,
        env_name,
        max_concurrent_envs,
        concurrency_config=concurrency_config,
        state_cls=state_cls,
        reset_observation_cls=reset_observation_cls,
        settings=settings,
        isolation=isolation,
        session_timeout=session_timeout,
        mode=mode,
        app=app,
    )
    if os.environ.get("ENABLE_WEB_INTERFACE", "").strip().lower() in ("true", "1", "yes"):
        add_playground(app)
    return app


def create_fastapi_app(
    env: Callable[[], Any],
    action_cls: type[Any],
    observation_cls: type[Any],
    max_concurrent_envs: int | None = None,
    concurrency_config: ConcurrencyConfig | None = None,
    env_name: str | None = None,
    state_cls: type[Any] | None = None,
    **options: Unpack[AppOptions],
) -> FastAPI:
    """Call ``create_app``, with the arguments in the order of ``HTTPEnvServer``.

    ``env`` is the factory. The other arguments, the result and the errors are ``create_app``'s.
    """
    return create_app(
        env,
        action_cls,
        observation_cls,
        env_name,
        max_concurrent_envs,
        concurrency_config=concurrency_config,
        state_cls=state_cls,
        **options,
    )


class HTTPEnvServer:
    """``create_app`` in two steps, for an app that the author has already made.

    ``env`` is the factory. The other arguments are ``create_app``'s, and a subclass that writes
    routes of its own finds them as attributes.
    """

    def __init__(
        self,
        env: Callable[[], Any],
        action_cls: type[Any],
        observation_cls: type[Any],
        max_concurrent_envs: int | None = None,
        concurrency_config: ConcurrencyConfig | None = None,
        env_name: str | None = None,
        state_cls: type[Any] | None = None,
        **options: Any,
    ) -> None:
        check_arguments(env, max_concurrent_envs, concurrency_config)
        self._env_factory, self.env_name = env, env_name or default_name(env)
        self.action_cls, self.observation_cls = action_cls, observation_cls
        self.state_cls = state_cls or declared_state(env)
        self.reset_observation_cls = options.get("reset_observation_cls") or observation_cls
        self._options: dict[str, Any] = {
            "max_concurrent_envs": max_concurrent_envs,
            "concurrency_config": concurrency_config,
            **options,
        }

    def register_routes(self, app: FastAPI, mode: str | None = None) -> None:
        """Add the environment's routes to ``app``. It raises what ``create_app`` raises.

        Args:
            app: The author's app.
            mode: ``"simulation"`` or ``"production"``, in place of the constructor's.
        """
        chosen = {"app": app, "mode": mode or self._options.get("mode")}
        models = (self.action_cls, self.observation_cls)
        options: dict[str, Any] = self._options | chosen | {"state_cls": self.state_cls}
        create_app(self._env_factory, *models, self.env_name, **options)
