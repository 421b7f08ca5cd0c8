"""Translates the arguments of OpenEnv's ``create_app`` into ours."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, Protocol, TypedDict, Unpack, overload

from fastapi import FastAPI

from openenv.core.env_server.types import ConcurrencyConfig

P = ParamSpec("P")

_OURS = ("factory", "action_cls", "observation_cls", "env_name", "max_concurrent_envs")
_GRADIO = (
    "gradio_builder",
    "custom_tab_name",
    "custom_tab_primary",
    "show_default_tab",
    "title_override",
)
_POSITIONS = (*_OURS, "concurrency_config", *_GRADIO, "state_cls")


class AppOptions(TypedDict, total=False):
    """The keyword arguments of ``create_app`` that every way to make an app passes on."""

    reset_observation_cls: type[Any] | None
    settings: Mapping[str, Any] | None
    isolation: str | None
    session_timeout: float | None
    mode: str | None
    app: FastAPI | None


class AppCreator(Protocol[P]):
    """A function that takes either its own arguments or those of OpenEnv's ``create_app``."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> FastAPI: ...

    @overload
    def __call__(
        self,
        env: Callable[[], Any],
        action_cls: type[Any],
        observation_cls: type[Any],
        env_name: str | None = None,
        max_concurrent_envs: int | None = None,
        concurrency_config: ConcurrencyConfig | None = None,
        gradio_builder: Callable[..., Any] | None = None,
        custom_tab_name: str = ...,
        custom_tab_primary: bool = ...,
        show_default_tab: bool = ...,
        title_override: str | None = None,
        state_cls: type[Any] | None = None,
        **options: Unpack[AppOptions],
    ) -> FastAPI: ...


def _translate(args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(_POSITIONS):
        raise TypeError(f"create_app takes at most {len(_POSITIONS)} positional arguments.")
    named = dict(zip(_POSITIONS, args, strict=False))
    for given, value in keywords.items():
        name = "factory" if given == "env" else given
        if name in named:
            raise TypeError(f"create_app got more than one value for {given!r}.")
        named[name] = value

    if named.get("gradio_builder") is not None:
        warnings.warn(
            "gradio_builder is ignored, as this runtime has no Gradio. The playground plays any "
            "environment, and create_web_interface_app(view=...) gives it a view of its own.",
            stacklevel=3,
        )
    for name in _GRADIO:
        named.pop(name, None)
    return named


def takes_openenv_arguments(create: Callable[P, FastAPI]) -> AppCreator[P]:
    """Let ``create`` also take OpenEnv's order, its ``env=`` and its Gradio options."""
    by_keyword: Callable[..., FastAPI] = create

    @functools.wraps(create)
    def translating(*args: Any, **keywords: Any) -> FastAPI:
        return by_keyword(**_translate(args, keywords))

    return translating
