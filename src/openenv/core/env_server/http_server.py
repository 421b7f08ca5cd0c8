"""``create_app``, at OpenEnv's import path, and its two other ways to make an app."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI

from openenv.core.env_server.app import create_app
from openenv.core.env_server.types import ConcurrencyConfig

__all__ = ["HTTPEnvServer", "create_app", "create_fastapi_app"]


class HTTPEnvServer:
    """``create_app`` in two steps, for an app that the author has already made."""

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
        self._arguments = (env, action_cls, observation_cls, env_name, max_concurrent_envs)
        self._options = {"concurrency_config": concurrency_config, "state_cls": state_cls} | options

    def register_routes(self, app: FastAPI, mode: str | None = None) -> None:
        self._create(app=app, mode=mode or self._options.get("mode"))

    def _create(self, **options: Any) -> FastAPI:
        return create_app(*self._arguments, **(self._options | options))


def create_fastapi_app(*args: Any, **kwargs: Any) -> FastAPI:
    """``create_app``, with its arguments in the order of ``HTTPEnvServer``."""
    return HTTPEnvServer(*args, **kwargs)._create()
